"""Variables: reading them, and the statements that bind them to imports."""

import ast
from functools import partial
from typing import Final

from shapesafe.static.language.modules import lookup, module_member
from shapesafe.static.language.recording import record_type
from shapesafe.static.loader import Namespace
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import AnnotationValue, External, Lazy
from shapesafe.static.objects.definitions import ClassValue, FunctionValue, Module, VariableScope
from shapesafe.static.objects.heap import MISSING, Conditional
from shapesafe.static.values import UNKNOWN, TensorValue, Value

_UNSETTLED: Final = frozenset({TensorValue, Conditional, Lazy})
_CODE: Final = frozenset({External, FunctionValue, ClassValue, Module, AnnotationValue})


def load(m: AbstractMachine, node: ast.Name) -> Value:
    name, scope = node.id, m.frame.scope
    while (value := scope.slots.get(name, MISSING)) is MISSING:
        if scope.parent is None:
            value = _global(m, scope, name)
            break
        scope = scope.parent
    if type(value) in _UNSETTLED:
        value = m.settle(value)
    if m.observations.with_types:
        record_type(m, node, "expression", value)
    if scope.parent is None and type(value) not in _CODE and not _is_constant(scope, name, value):
        m.variable_reads += 1
    return UNKNOWN if value is MISSING else value


def _is_constant(scope: VariableScope, name: str, value: Value) -> bool:
    is_plain = isinstance(value, int | float | str)
    return is_plain and scope.module.is_set_once(name)


def _global(m: AbstractMachine, scope: VariableScope, name: str) -> Value:
    module = scope.module
    if name == "__name__":
        return "__main__" if module.is_main else module.name
    if name == "__file__":
        return str(module.source.path)
    value = lookup(m, module, name, scope.position)
    if value is not MISSING:
        return value
    return UNKNOWN if name in module.index.writers else m.resolve(f"builtins.{name}")


def store(m: AbstractMachine, name: str, value: Value) -> None:
    frame = m.frame
    scope = frame.outer_names.get(name, frame.scope) if frame.outer_names else frame.scope
    m.store.write(scope, name, value)


def declare_outer(m: AbstractMachine, node: ast.Global | ast.Nonlocal) -> None:
    frame = m.frame
    for name in node.names if frame.function else ():
        scope = frame.scope.parent
        while scope and scope.parent and (isinstance(node, ast.Global) or name not in scope.slots):
            scope = scope.parent
        frame.outer_names = {**(frame.outer_names or {}), name: scope or frame.scope}


def import_modules(m: AbstractMachine, node: ast.Import) -> None:
    for alias in node.names:
        name = alias.name if alias.asname else alias.name.partition(".")[0]
        store(
            m, alias.asname or name, _imported(m, Lazy(partial(_module, name, m.frame.module, m)))
        )


def import_names(m: AbstractMachine, node: ast.ImportFrom) -> None:
    for alias in node.names:
        if alias.name != "*":
            lazy = Lazy(partial(_member, node, alias.name, m.frame.module, m))
            store(m, alias.asname or alias.name, _imported(m, lazy))


def _imported(m: AbstractMachine, lazy: Lazy) -> Value:
    """Return the lazy import, or within a `try` its value, as it then matters if it fails."""
    if not m.frame.in_try:
        return lazy
    value = m.settle(lazy)
    is_own = isinstance(value, External) and value.name.partition(".")[0] in ("torch", "typing")
    if value is UNKNOWN or (isinstance(value, External) and not (value.definite or is_own)):
        m.possible_raises += 1
    return value


def _module(name: str, importer: Module, m: AbstractMachine) -> Value:
    module = m.loader.absolute(name, importer)
    return m.resolve(module.name) if isinstance(module, External) else module


def _member(node: ast.ImportFrom, name: str, importer: Module, m: AbstractMachine) -> Value:
    module = m.loader.source_of(node, importer)
    if isinstance(module, External):
        return m.resolve(f"{module.name}.{name}")
    value = module_member(m, module, name) if isinstance(module, Module | Namespace) else MISSING
    return UNKNOWN if value is MISSING else value
