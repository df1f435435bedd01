"""Applies decorators. Another module's are often dear to follow, so they wait until needed."""

import ast
from collections.abc import Sequence
from typing import Final

from shapesafe.static.language.modules import at_import_time
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import Lazy
from shapesafe.static.objects.definitions import ClassValue, FunctionValue
from shapesafe.static.state.frames import Frame, Raised
from shapesafe.static.values import UNKNOWN, Value

_FUEL: Final = 200


def decorate_function(
    m: AbstractMachine, function: FunctionValue, decorators: Sequence[ast.expr]
) -> tuple[FunctionValue, Value]:
    """The function with the modes, such as `no_grad`, that its decorators set; and their result."""
    value: Value = function
    for node in reversed(decorators):
        if function.home.is_class and _is_foreign(m, node):
            value = _later(m, node, value)
            continue
        value = _apply(m, node, m.settle(value))
        if isinstance(value, FunctionValue) and value.node is function.node:
            function = value
    return function, value


def decorate_class(m: AbstractMachine, cls: ClassValue, decorators: Sequence[ast.expr]) -> Value:
    """Apply a class's decorators. One that is not followed is taken to return the class."""
    value: Value = cls
    for node in reversed(decorators):
        if m.frame.module.index.uses_shapes or not _is_foreign(m, node):
            result = _apply(m, node, value)
            value = value if result is UNKNOWN else result
    return value


def _is_foreign(m: AbstractMachine, node: ast.expr) -> bool:
    name = node.func if isinstance(node, ast.Call) else node
    decorator = m.evaluate(name) if isinstance(name, ast.Name) else None
    return isinstance(decorator, FunctionValue) and decorator.home.module is not m.frame.module


def _later(m: AbstractMachine, node: ast.expr, value: Value) -> Lazy:
    scope = m.frame.scope

    def load() -> Value:
        with at_import_time(m):
            m.frame = Frame(None, scope, None, m.path)
            return _apply(m, node, m.settle(value))

    return Lazy(load)


def _apply(m: AbstractMachine, node: ast.expr, value: Value) -> Value:
    fuel, m.fuel, modes = m.fuel, _FUEL, m.modes
    try:
        decorator = m.evaluate(node)
        if isinstance(decorator, FunctionValue) and decorator.only_registers:
            return value
        result = m.call(decorator, (value,), {})
    except Raised:
        return UNKNOWN
    finally:
        m.fuel, m.modes = fuel, modes
    if isinstance(decorator, FunctionValue) and isinstance(value, FunctionValue):
        decorator.only_registers = result is value and not decorator.home.module.is_main
    return result
