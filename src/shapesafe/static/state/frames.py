"""One activation of a function, or of a module's body."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

from shapesafe.static.hints.bindings import AxisBindings
from shapesafe.static.objects.definitions import FunctionValue, Instance, VariableScope
from shapesafe.static.objects.heap import ListValue, Location
from shapesafe.static.state.paths import PathCondition
from shapesafe.static.state.store import Changes, Savepoint
from shapesafe.static.values import Value


class Signal(Enum):
    """How a block was left early. Falling off its end is None."""

    RETURN = "return"
    BREAK = "break"
    CONTINUE = "continue"


class Raised(Exception):
    """The program raises on this path. `kind` is the exception's name, if known."""

    def __init__(self, kind: str | None = None) -> None:
        self.kind = kind


@dataclass(slots=True)
class Exits:
    """The paths that left by one kind of signal while another path went on."""

    paths: list[PathCondition] = field(default_factory=list)
    changes: list[Changes] = field(default_factory=list)
    since: Savepoint | None = None


class Frame:
    __slots__ = (
        "assigned",
        "bindings",
        "depth",
        "entered",
        "exits",
        "function",
        "in_model",
        "in_try",
        "layers",
        "loops",
        "module",
        "node",
        "operands",
        "outer_names",
        "parent",
        "reads_shapes",
        "receiver",
        "results",
        "scope",
        "statement",
        "yielded",
        "yields_within_context",
    )

    def __init__(
        self,
        parent: "Frame | None",
        scope: VariableScope,
        function: FunctionValue | None,
        entered: PathCondition,
    ) -> None:
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.scope = scope
        self.module = scope.module
        self.function = function
        self.entered = entered
        self.receiver: Value = None
        """The first argument."""
        self.node: ast.expr | ast.stmt | None = None
        """The operation in progress, and the values of its parts."""
        self.operands: Sequence[Value] = ()
        self.layers: tuple[Instance, ...] = ()
        """The modules that this operation has called into, outermost first."""
        self.assigned: dict[str, int] = {}
        """The line on which each variable got its tensor."""
        self.exits: dict[Signal, Exits] = {}
        self.results: list[tuple[Value, PathCondition]] = []
        self.yielded: ListValue | None = None
        self.yields_within_context = False
        self.statement: ast.expr | None = None
        """The latest expression that stood as a statement, and so was run for its effect."""
        self.bindings: AxisBindings | None = None
        self.outer_names: dict[str, VariableScope] | None = None
        """Where `global` and `nonlocal` names live."""
        self.reads_shapes = False
        self.in_model: bool = parent.in_model if parent else False
        """Whether a method of an `nn.Module` is running, here or in a caller."""
        self.in_try = False
        self.loops = 0

    def callers(self) -> tuple[Location, ...]:
        """The calls within the checked files that led here, innermost first."""
        found = []
        caller = self.parent
        while caller:
            if caller.module.is_checked and caller.node:
                found.append(Location(caller.module.source, caller.node))
            caller = caller.parent
        return tuple(found)
