"""Puts annotations into a file's text, and changes nothing else in it."""

import ast
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from shapesafe.annotate.signatures import NewSignature
from shapesafe.annotate.spelling import Spelling
from shapesafe.dryrun.script.recording.records import RESULT

_SPACE = cst.SimpleWhitespace(" ")


class UneditableError(ValueError):
    """The file cannot be changed without harm. The message says why."""


@dataclass(frozen=True)
class UsersFile:
    path: Path
    data: bytes
    tree: ast.Module
    module: cst.Module
    functions: Mapping[int, cst.FunctionDef]
    """By the line of the `def`."""

    @classmethod
    def parse(cls, path: Path, data: bytes, tree: ast.Module) -> "UsersFile":
        try:
            module = cst.parse_module(data)
        except cst.ParserSyntaxError as error:
            raise UneditableError(f"libcst cannot parse line {error.editor_line}") from None
        if module.bytes != data:
            raise UneditableError("libcst would not keep its white space or line endings")
        positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
        functions = {
            p.start.line: n for n, p in positions.items() if isinstance(n, cst.FunctionDef)
        }
        return cls(path, data, tree, module, functions)

    def annotated(self, signatures: Iterable[NewSignature]) -> cst.Module:
        spelling = Spelling(self.tree)
        texts: dict[cst.FunctionDef, dict[str, str]] = {}
        for signature in signatures:
            texts.setdefault(self.functions[signature.node.lineno], {}).update(
                signature.spelt(spelling)
            )
        module = self.module.visit(_Annotator(texts))
        return _with_imports(module, spelling.position, spelling.imports())

    def write(self, data: bytes) -> None:
        """Replace the file in one step, so that it is whole whenever this is interrupted."""
        if self.path.read_bytes() != self.data:
            raise UneditableError("it was edited in the meantime; annotate again")
        handle, draft = tempfile.mkstemp(".tmp", f".{self.path.name}.", self.path.parent)
        try:
            with open(handle, "wb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(handle)
            shutil.copymode(self.path, draft)
            os.replace(draft, self.path)
        finally:
            Path(draft).unlink(missing_ok=True)


class _Annotator(cst.CSTTransformer):
    def __init__(self, texts: Mapping[cst.FunctionDef, Mapping[str, str]]) -> None:
        self._texts = texts

    def leave_FunctionDef(
        self, original_node: cst.FunctionDef, updated_node: cst.FunctionDef
    ) -> cst.FunctionDef:
        if not (texts := self._texts.get(original_node)):
            return updated_node
        spec = updated_node.params
        groups = {
            group: [_parameter(one, texts.get(one.name.value)) for one in getattr(spec, group)]
            for group in ("posonly_params", "params", "kwonly_params")
        }
        returns = _annotation(texts[RESULT]) if RESULT in texts else updated_node.returns
        return updated_node.with_changes(params=spec.with_changes(**groups), returns=returns)


def _parameter(parameter: cst.Param, text: str | None) -> cst.Param:
    if text is None:
        return parameter
    equal = parameter.equal
    if isinstance(equal, cst.AssignEqual):  # PEP 8: `mask=None`, but `mask: T = None`
        before, after = equal.whitespace_before, equal.whitespace_after
        equal = cst.AssignEqual(
            _SPACE if before.empty else before, _SPACE if after.empty else after
        )
    return parameter.with_changes(annotation=_annotation(text), equal=equal)


def _annotation(text: str) -> cst.Annotation:
    return cst.Annotation(cst.parse_expression(text))


def _with_imports(module: cst.Module, position: int, imports: list[str]) -> cst.Module:
    """`position` counts statements as `ast` does, to which `a; b` are two."""
    body, index = list(module.body), 0
    while position > 0:
        line = body[index]
        position -= len(line.body) if isinstance(line, cst.SimpleStatementLine) else 1
        index += 1
    body[index:index] = map(cst.parse_statement, imports)
    return module.with_changes(body=body)
