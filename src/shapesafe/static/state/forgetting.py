"""What is left of our knowledge after code that we did not follow."""

import ast
from collections.abc import Iterable
from functools import lru_cache
from typing import Final

from shapesafe.static.objects.callables import Bound, Partial
from shapesafe.static.objects.definitions import DictValue, Function, Instance, Scope
from shapesafe.static.objects.heap import (
    ITEMS,
    REST,
    Conditional,
    ListValue,
    Marker,
    Mutable,
    Spread,
)
from shapesafe.static.project.syntax import nodes_in
from shapesafe.static.state.state import State
from shapesafe.static.values import UNKNOWN, Many, Value

_TOUCHING: Final = frozenset({ast.Attribute, ast.Subscript, ast.Nonlocal})


def forget(m: State, values: Iterable[Value]) -> None:
    """Forget the contents of every changeable object that these values lead to."""
    waiting = list(values)
    seen: set[Mutable] = set()
    while waiting:
        value = waiting.pop()
        match value:
            case tuple():
                waiting += value
            case Many() | Spread():
                waiting.append(value.element)
            case Conditional():
                waiting += (value.yes, value.no)
            case Bound():
                waiting.append(value.receiver)
            case Partial():
                waiting += (value.function, *value.args, *value.kwargs.values())
            case Function():
                _forget_captured(m, value)
            case ListValue() | DictValue() | Instance() if value not in seen:
                seen.add(value)
                waiting += value.slots.values()
                _empty(m, value)


def _empty(m: State, target: ListValue | DictValue | Instance) -> None:
    if isinstance(target, ListValue):
        m.store.write(target, ITEMS, Many())
    elif isinstance(target, DictValue):
        for key in list(target.slots):
            m.store.write(target, key, UNKNOWN)
        m.store.write(target, REST, UNKNOWN)
    elif target.cls.record not in ("enum", "namedtuple"):
        for key, value in list(target.slots.items()):
            if value is not UNKNOWN and not isinstance(key, Marker):
                m.store.write(target, key, UNKNOWN)
        m.store.write(target, REST, UNKNOWN)


def _forget_captured(m: State, function: Function) -> None:
    """A callback, such as a hook, may fill a list or set a variable of the function around it."""
    scope = function.closure
    for node in _touching_variables(function.node):
        match node:
            case ast.Nonlocal(names=names):
                for name in names:
                    m.store.write(scope, name, UNKNOWN)
            case ast.Attribute(value=ast.Name(id=name)) | ast.Subscript(value=ast.Name(id=name)):
                captured = _variable(scope, name)
                reads = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load)
                if isinstance(captured, ListValue | DictValue) and not reads:
                    _empty(m, captured)


@lru_cache(maxsize=1024)
def _touching_variables(whole: ast.AST) -> list[ast.AST]:
    """Picked out once, as a loop is widened many times."""
    return [
        node
        for node in nodes_in(whole)
        if type(node) in _TOUCHING or (type(node) is ast.Name and type(node.ctx) is ast.Store)
    ]


def _variable(scope: Scope, name: str) -> Value:
    while name not in scope.slots and scope.parent:
        scope = scope.parent
    return scope.slots.get(name)


def forget_assigned(m: State, nodes: Iterable[ast.AST]) -> None:
    """Forget the variables that this code assigns, and the containers that it may change."""
    scope = m.frame.scope
    for node in (part for whole in nodes for part in _touching_variables(whole)):
        match node:
            case ast.Name(id=name, ctx=ast.Store()):
                m.store.write(scope, name, UNKNOWN)
            case ast.Attribute(value=ast.Name(id=name)) | ast.Subscript(value=ast.Name(id=name)):
                owner = scope.slots.get(name)
                stores = isinstance(node.ctx, ast.Store)
                if isinstance(owner, ListValue | DictValue):
                    if stores or isinstance(node, ast.Attribute):
                        _empty(m, owner)
                elif isinstance(owner, Instance) and stores and isinstance(node, ast.Attribute):
                    m.store.write(owner, node.attr, UNKNOWN)
