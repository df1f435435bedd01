"""The tables that the numbers in instrumented code refer to."""

import ast
import builtins
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto

from shapesafe.dryrun.script.source.branches import Branch
from shapesafe.dryrun.script.source.dataflow import Dataflow
from shapesafe.dryrun.script.source.names import (
    assignments,
    grown_in,
    read_names,
    size_names,
    target_names,
)


@dataclass(frozen=True, eq=False)
class Condition:
    """One operand of a test's `and`, `or` and `not`."""

    branch: Branch
    is_negated: bool
    name: str | None
    """Set if the condition is just a name."""
    reads: frozenset[str]
    is_comparison: bool
    has_call: bool
    can_steer: bool
    """False for `x in items` and `x is None`, which guard what follows, and for a test for NaN."""


class CounterOperation(Enum):
    COMPARE = auto()
    MODULO = auto()
    DIVIDE = auto()


@dataclass(frozen=True, eq=False)
class CounterTest:
    """An operation whose operands are recorded, as they may be counters."""

    operation: CounterOperation
    branch: Branch | None


@dataclass(frozen=True)
class Derivation:
    """An expression whose result is made up if one of the values that it uses is."""

    paths: tuple[tuple[str, ...], ...]
    targets: tuple[str, ...]
    is_int_call: bool
    is_constructor_call: bool
    """Whether it is one such as `torch.LongTensor(...)`, which no torch mode sees."""


@dataclass(eq=False)
class LoopSite:
    targets: tuple[str, ...]
    assigned: frozenset[str]
    grown: frozenset[str] = frozenset()
    exits: list[Condition] = field(default_factory=list)


@dataclass(eq=False)
class Program:
    """All of the user's code that has been loaded."""

    trees: dict[str, ast.Module] = field(default_factory=dict)
    frameworks: set[str] = field(default_factory=set)
    """Those of the files that are a library's, and are instrumented only for their loops."""
    dataflow: Dataflow = field(default_factory=Dataflow)
    statements: list[tuple[str, int]] = field(default_factory=list)
    ran: bytearray = field(default_factory=bytearray)
    """For each of `statements`, 1 once it has run."""
    conditions: list[Condition] = field(default_factory=list)
    probes: list[CounterTest] = field(default_factory=list)
    derivations: list[Derivation] = field(default_factory=list)
    loops: list[LoopSite] = field(default_factory=list)

    def is_users(self, file: str) -> bool:
        return file in self.trees and file not in self.frameworks

    def lines_not_run(self) -> dict[str, list[int]]:
        lines: defaultdict[str, set[int]] = defaultdict(set)
        for (file, line), ran in zip(self.statements, self.ran, strict=True):
            if not ran and file not in self.frameworks:
                lines[file].add(line)
        return {file: sorted(numbers) for file, numbers in lines.items()}

    def imported_packages(self, file: str) -> set[str]:
        nodes = list(ast.walk(self.trees[file]))
        modules = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
        return {module.partition(".")[0] for module in modules}

    def _statements_at(self, file: str, line: int) -> list[ast.stmt]:
        """Outermost first."""
        nodes = ast.walk(self.trees[file]) if file in self.trees else ()
        statements = (node for node in nodes if isinstance(node, ast.stmt))
        return [node for node in statements if node.lineno <= line <= (node.end_lineno or 0)]

    def names_at(self, file: str, line: int) -> set[str]:
        """What the innermost statement on a line reads. A `raise` reads the tests round it."""
        if not (found := self._statements_at(file, line)):
            return set()
        parts = _own_parts(found[-1])
        if isinstance(found[-1], ast.Raise):
            parts += [node.test for node in found if isinstance(node, ast.If)]
        return {name for part in parts for name in read_names(part)}

    def sizes_at(self, file: str, line: int) -> set[str]:
        return {n for s in self._statements_at(file, line)[-1:] for n in size_names(_own_parts(s))}

    def first_line(self, file: str, line: int) -> int:
        """Of the innermost statement on a line."""
        return next((s.lineno for s in self._statements_at(file, line)[-1:]), line)

    def assigned_at(self, file: str, line: int) -> set[str]:
        """What the innermost statement on a line assigns or grows, or returns from."""
        *outer, statement = self._statements_at(file, line) or [ast.Pass()]
        if isinstance(statement, ast.Return):
            return set([node.name for node in outer if isinstance(node, ast.FunctionDef)][-1:])
        parts = _own_parts(statement) if hasattr(statement, "body") else [statement]
        targets = (name for target, _ in assignments(statement) for name in target_names(target))
        withs = (name for part in parts for t, _ in assignments(part) for name in target_names(t))
        return {*targets, *withs, *grown_in(parts)}

    def results_at(self, file: str, line: int) -> set[str]:
        """What the innermost statement on a line assigns, and the functions that it calls."""
        parts = [p for s in self._statements_at(file, line)[-1:] for p in _own_parts(s)]
        calls = (node for part in parts for node in ast.walk(part) if isinstance(node, ast.Call))
        callees = {name for call in calls for name in target_names(call.func)}
        return self.assigned_at(file, line) | callees - (vars(builtins).keys() - {"open"})


def _own_parts(statement: ast.stmt) -> list[ast.AST]:
    return [part for part in ast.iter_child_nodes(statement) if not isinstance(part, ast.stmt)]
