"""What each side of an `if`, a `while` or an `assert` leads to."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Final

from shapesafe.dryrun.script.source.names import assigned_in, grown_in, name_of

_STOPPERS: Final = frozenset({"exit", "_exit", "quit", "abort", "breakpoint", "set_trace"})
_SCOPES: Final = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class Ending(Enum):
    GOES_ON = auto()
    CONTINUES = auto()
    LEAVES_LOOP = auto()
    STOPS = auto()
    """It raises, exits or opens a debugger."""


@dataclass(eq=False)
class Side:
    ending: Ending = Ending.GOES_ON
    assigned: frozenset[str] = frozenset()
    grown: frozenset[str] = frozenset()
    counts: bool = False
    """Whether it adds to a counter, as the losing side of early stopping does."""
    calls: frozenset[str] = frozenset()
    """What it calls besides `print`, and so may write a file with."""
    taken: bool = False


@dataclass(eq=False)
class Branch:
    true: Side = field(default_factory=Side)
    false: Side = field(default_factory=Side)
    loop: int | None = None
    """The innermost loop round it, in its own function."""
    is_steered: bool = False
    is_users: bool = True
    grown_after: frozenset[str] = frozenset()
    """By the statements that follow it in its block."""

    def side(self, outcome: bool) -> Side:
        return self.true if outcome else self.false

    @property
    def is_exit(self) -> bool:
        return Ending.LEAVES_LOOP in (self.true.ending, self.false.ending)

    @property
    def assigned(self) -> frozenset[str]:
        return self.true.assigned | self.false.assigned

    @property
    def grown(self) -> frozenset[str]:
        return self.true.grown | self.false.grown


def branch_of_if(node: ast.If, following: Sequence[ast.stmt], loop: int | None) -> Branch:
    """`following` are the statements after it, which a side that jumps away passes over."""

    def side(block: list[ast.stmt], other: list[ast.stmt]) -> Side:
        jumps_away = bool(other) and isinstance(other[-1], ast.Return | ast.Continue)
        return _side([*block, *following] if jumps_away else block, loop is not None)

    sides = side(node.body, node.orelse), side(node.orelse, node.body)
    return Branch(
        *sides, loop, grown_after=grown_in(following) if loop is not None else frozenset()
    )


def _side(block: Sequence[ast.stmt], in_loop: bool) -> Side:
    endings = (_ending(statement, in_loop) for statement in block)
    nodes = [node for statement in block for node in ast.walk(statement)]
    grown = grown_in(block)
    return Side(
        ending=next((e for e in endings if e is not Ending.GOES_ON), Ending.GOES_ON),
        assigned=assigned_in(block),
        grown=grown,
        counts=any(_adds_one(node) for node in nodes),
        calls=frozenset(name_of(n.func) or "" for n in nodes if isinstance(n, ast.Call))
        - {"print"},
    )


def _adds_one(node: ast.AST) -> bool:
    match node:
        case ast.AugAssign(value=ast.Constant(value=1)):
            return True
        case ast.Assign(value=ast.BinOp(right=ast.Constant(value=1))) | ast.NamedExpr():
            return bool(grown_in([node]))
    return False


def _ending(statement: ast.stmt, in_loop: bool) -> Ending:
    match statement:
        case ast.Raise() | ast.Assert(test=ast.Constant(value=False | 0)):
            return Ending.STOPS
        case ast.Expr(value=ast.Call(func=callee)) if name_of(callee) in _STOPPERS:
            return Ending.STOPS
        case ast.Break():
            return Ending.LEAVES_LOOP
        case ast.Return() if in_loop:
            return Ending.LEAVES_LOOP
        case ast.Continue():
            return Ending.CONTINUES
    return Ending.GOES_ON


def in_same_scope(statements: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """All nodes but those of nested functions and classes."""
    for node in statements:
        yield node
        if not isinstance(node, _SCOPES):
            yield from in_same_scope(list(ast.iter_child_nodes(node)))
