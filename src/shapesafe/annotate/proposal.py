"""From a run's recorded calls to the new text of each file."""

import ast
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final

from shapesafe.annotate.compilers import compiled_names, scripting_line
from shapesafe.annotate.editing import UneditableError, UsersFile
from shapesafe.annotate.names import Vocabulary
from shapesafe.annotate.signatures import NewSignature, signature_of
from shapesafe.annotate.spelling import Spelling
from shapesafe.annotate.verification import Verified, Verifier
from shapesafe.dryrun.script.recording.records import FunctionCalls, RecordedCalls
from shapesafe.static.project.discovery import discover
from shapesafe.static.project.index import Index
from shapesafe.static.project.last_run import checksums
from shapesafe.static.project.sources import SourceFile, read_source

_PLAIN_TENSOR: Final = re.compile(r"\bTensor\b(?!, ')")


@dataclass
class Proposal:
    texts: list[tuple[UsersFile, bytes]] = field(default_factory=list)
    """The files that change."""
    verdict: Verified = field(default_factory=Verified)
    skipped: dict[str, str] = field(default_factory=dict)
    """The files that cannot be changed, each with the reason."""
    plain_tensors: int = 0
    """How many annotations of the functions that ran name a tensor and no shape."""


class Proposer:
    def __init__(self, recorded: RecordedCalls) -> None:
        self._recorded = recorded
        sources = {file: read_source(Path(os.path.realpath(file))) for file in recorded.checksums}
        self._indexes = {f: Index(s) for f, s in sources.items() if isinstance(s, SourceFile)}

    def scripting_place(self) -> tuple[str, int] | None:
        """Where the files that ran give a model to TorchScript, if they do."""
        places = ((file, scripting_line(index)) for file, index in self._indexes.items())
        return next(((file, line) for file, line in places if line), None)

    def propose(self, is_wanted: Callable[[Path], bool], root: Path) -> Proposal:
        """`root` is the project's folder, whose files must still pass `check`."""
        proposal, files = Proposal(), {}
        signatures = [one for one in self._signatures() if is_wanted(self._path(one.file))]
        proposal.plain_tensors = sum(_plain_tensors(signature.node) for signature in signatures)
        signatures = [signature for signature in signatures if signature.hints]
        for name in dict.fromkeys(signature.file for signature in signatures):
            try:
                files[name] = self._open(name)
            except (UneditableError, OSError) as error:
                proposal.skipped[name] = getattr(error, "strerror", None) or str(error)
        if files:
            others = dict.fromkeys([*map(self._path, self._indexes), *discover([root])])
            editable = [signature for signature in signatures if signature.file in files]
            proposal.verdict = Verifier(files, others).verify(editable)
        for name, file in files.items():
            kept = [signature for signature in proposal.verdict.kept if signature.file == name]
            proposal.texts += [(file, file.annotated(kept).bytes)] if kept else []
        return proposal

    def _path(self, file: str) -> Path:
        return self._indexes[file].source.path

    def _open(self, file: str) -> UsersFile:
        source = self._indexes[file].source
        if checksums(source.text.split("\n")) != self._recorded.checksums[file]:
            raise UneditableError("it was edited during the run; annotate again")
        return UsersFile.parse(source.path, source.path.read_bytes(), source.tree)

    def _signatures(self) -> Iterator[NewSignature]:
        """Those of modules come first, as other functions borrow their axes' names."""
        vocabulary, compiled = Vocabulary(), compiled_names(self._indexes.values())
        trees = {file: index.source.tree for file, index in self._indexes.items()}
        nodes = {file: _functions(tree) for file, tree in trees.items()}
        spellings = {file: Spelling(tree) for file, tree in trees.items()}
        for function in sorted(self._functions(), key=lambda one: not one.is_of_module):
            node = nodes[function.file].get(function.line)
            if node is not None and node.name not in compiled and _is_annotatable(node):
                signature = signature_of(function, node, trees[function.file], vocabulary)
                can_be_spelt = bool(signature.spelt(spellings[function.file]))
                yield signature if can_be_spelt else replace(signature, hints={})

    def _functions(self) -> list[FunctionCalls]:
        """A file that was imported under two names has each of its functions twice."""
        found: dict[tuple[Path, int], FunctionCalls] = {}
        for function in self._recorded.functions:
            if function.file in self._indexes and function.calls:
                first = found.setdefault((self._path(function.file), function.line), function)
                if first is not function:
                    first.calls += function.calls
                    first.fixed = [size for size in first.fixed if size in function.fixed]
        return list(found.values())


def _functions(tree: ast.Module) -> Mapping[int, ast.FunctionDef]:
    return {node.lineno: node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}


def _plain_tensors(node: ast.FunctionDef) -> int:
    parameters = (part for part in ast.walk(node.args) if isinstance(part, ast.arg))
    hints = filter(None, [node.returns, *(parameter.annotation for parameter in parameters)])
    return sum(bool(_PLAIN_TENSOR.search(ast.unparse(hint))) for hint in hints)


def _is_annotatable(node: ast.FunctionDef) -> bool:
    """An operator takes many kinds of operand; `singledispatch` and `custom_op` read the hints."""
    is_special = node.name.startswith("__") and node.name not in ("__init__", "__call__")
    words = (
        word
        for one in node.decorator_list
        for word in ("register", "custom_op")
        if word in ast.unparse(one)
    )
    return not (is_special or any(words))
