"""Adds the recorder's calls to a module that has been instrumented."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final, TypeVar

from shapesafe.dryrun.script.source.branches import in_same_scope

RECORDER: Final = "__shapesafe_recorder__"
"""The builtin under which the added code finds it."""

_Node = TypeVar("_Node", bound=ast.AST)
_NO_TENSOR: Final = (ast.Constant, ast.JoinedStr, ast.Lambda, ast.Dict, ast.DictComp)


@dataclass
class Rewriter:
    add_place: Callable[[ast.expr | ast.stmt, int, int], int]
    """Numbers a target or a `return`, given the first and the last line that compute it."""
    add_function: Callable[[ast.FunctionDef], int] | None
    """Numbers a function, if calls are recorded."""

    def rewrite(self, node: ast.AST, function: int | None = None) -> None:
        """Change the tree in place. `function` is the number of the one that it is part of."""
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            function = self._number(node)
        for name in ("body", "orelse", "finalbody"):
            if block := getattr(node, name, None):
                block[:] = [new for old in block for new in self._statement(old, function)]
        for part in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            self.rewrite(part, function)
        if isinstance(node, ast.FunctionDef) and function is not None:
            entering = _call("calls.enter", node, function)
            node.body.insert(ast.get_docstring(node) is not None, _expression(entering))
            node.body.append(_expression(_call("calls.leave", node, function, ast.Constant(None))))

    def _number(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> int | None:
        if self.add_function is None or isinstance(node, ast.AsyncFunctionDef):
            return None
        yields = any(isinstance(p, ast.Yield | ast.YieldFrom) for p in in_same_scope(node.body))
        return None if yields else self.add_function(node)

    def _statement(self, node: ast.stmt, function: int | None) -> Iterator[ast.stmt]:
        self.rewrite(node, function)
        yield node
        lines = node.lineno, node.end_lineno or node.lineno
        match node:
            case ast.Return(value):
                if value and not isinstance(value, _NO_TENSOR):
                    value = _call("lines.see", node, self.add_place(node, *lines), value)
                if function is not None:
                    value = _call("calls.leave", node, function, value or ast.Constant(None))
                node.value = value
            case ast.Assign(value=value) | ast.AnnAssign(value=value) if value is None or (
                isinstance(value, _NO_TENSOR)
            ):
                pass
            case ast.Assign([ast.Attribute() as target]):  # Reading it back could run a property.
                node.value = _call("lines.see", node, self.add_place(target, *lines), node.value)
            case ast.Assign(targets):
                yield from (look for target in targets for look in self._looks(target, *lines))
            case ast.AnnAssign(target) | ast.AugAssign(target):
                yield from self._looks(target, *lines)
            case ast.For(target, items):
                node.body[:0] = self._looks(target, node.lineno, items.end_lineno or node.lineno)

    def _looks(self, target: ast.expr, first: int, last: int) -> Iterator[ast.stmt]:
        if isinstance(target, ast.Tuple | ast.List):
            yield from (look for part in target.elts for look in self._looks(part, first, last))
        elif isinstance(target, ast.Name):
            number = self.add_place(target, first, last)
            is_open = ast.Subscript(_member("lines.left"), ast.Constant(number), ast.Load())
            look = _call("lines.see", target, number, ast.Name(target.id, ast.Load()))
            yield _placed(ast.If(is_open, [_expression(look)], []), target)


def _member(dotted: str) -> ast.expr:
    node: ast.expr = ast.Name(RECORDER, ast.Load())
    for name in dotted.split("."):
        node = ast.Attribute(node, name, ast.Load())
    return node


def _call(dotted: str, at: ast.AST, number: int, *arguments: ast.expr) -> ast.expr:
    call = _placed(ast.Call(_member(dotted), [ast.Constant(number)], []), at)
    call.args += [one if hasattr(one, "lineno") else _placed(one, at) for one in arguments]
    return call


def _placed(node: _Node, at: ast.AST) -> _Node:
    return ast.fix_missing_locations(ast.copy_location(node, at))


def _expression(call: ast.expr) -> ast.stmt:
    return ast.copy_location(ast.Expr(call), call)
