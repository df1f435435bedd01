"""The type of each assigned or returned tensor: the checker's, or else the last run's."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from shapesafe.editor.last_run import MARK
from shapesafe.editor.syntax import FunctionNode, TypedFile, statements_in
from shapesafe.static.reporting.types import InferredType

_NOTHING_KNOWN = re.compile(r"\w+\[(\?, )*\.\.\.(, \?)*\]( on \S+)?")


@dataclass(frozen=True)
class Hint:
    node: ast.Name | ast.Attribute | ast.Return
    statement: ast.stmt
    text: str
    is_from_run: bool

    @property
    def label(self) -> str:
        return f"{self.text} {MARK}" if self.is_from_run else self.text


def hints_of(file: TypedFile) -> Iterator[Hint]:
    for statement in statements_in(file.source.tree, nested=True):
        for node in _targets(statement):
            inferred = file.type_of(node if isinstance(node, ast.Name) else statement)
            seen = file.seen.get((node.lineno, node.col_offset))
            if seen and not (inferred and knows_shape(inferred)):
                yield Hint(node, statement, seen, is_from_run=True)
            elif inferred and not _NOTHING_KNOWN.fullmatch(inferred.text):
                yield Hint(node, statement, _merged(inferred.text), is_from_run=False)


def inlay_hints(file: TypedFile) -> list[Hint]:
    """Those that do not repeat a function's return annotation."""
    definitions = statements_in(file.source.tree, nested=True)
    annotated = (node for node in definitions if isinstance(node, FunctionNode) and node.returns)
    promised = {
        statement
        for function in annotated
        if any(isinstance(part, ast.Subscript) for part in ast.walk(function.returns or function))
        for statement in statements_in(function, nested=False)
    }
    return [hint for hint in hints_of(file) if hint.node not in promised]


def knows_shape(inferred: InferredType) -> bool:
    return not any(sign in inferred.text for sign in ("?", "...", "unknown"))


def _merged(text: str) -> str:
    """`float[32|4, 8]` for `float[32, 8] | float[4, 8]`, if just one axis differs."""
    columns = [re.split(r"(\[|\]|, )", option) for option in text.split(" | ")]
    if len(set(map(len, columns))) > 1:
        return text
    parts = [list(dict.fromkeys(column)) for column in zip(*columns, strict=True)]
    varying = [part for part in parts if len(part) > 1]
    is_one_axis = len(varying) == 1 and all(size.isdigit() for size in varying[0])
    return "".join(map("|".join, parts)) if is_one_axis else text


def _targets(statement: ast.stmt) -> Iterator[ast.Name | ast.Attribute | ast.Return]:
    match statement:
        case ast.Return():
            yield statement
        case ast.Assign([ast.Attribute() as target]):
            yield target
        case ast.Assign(targets):
            yield from (name for target in targets for name in _names(target))
        case ast.AugAssign(target) | ast.For(target):
            yield from _names(target)
        case ast.AnnAssign(target, annotation) if not isinstance(annotation, ast.Subscript):
            yield from _names(target)


def _names(target: ast.expr) -> Iterator[ast.Name]:
    if isinstance(target, ast.Name):
        yield target
    elif isinstance(target, ast.Tuple | ast.List):
        yield from (name for part in target.elts for name in _names(part))
