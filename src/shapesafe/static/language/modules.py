"""A module's globals, each computed when it is first needed."""

import ast
import builtins
import typing
from collections.abc import Container, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Final

from shapesafe.spec.dtypes import DTYPE_CLASSES
from shapesafe.static.loader import Namespace
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import External, is_code
from shapesafe.static.objects.definitions import Module, VariableScope
from shapesafe.static.objects.heap import MISSING, REST
from shapesafe.static.objects.registries import open_empty, open_filled
from shapesafe.static.state.frames import Frame, Raised
from shapesafe.static.state.state import RunLog, TorchModes
from shapesafe.static.state.store import Store
from shapesafe.static.values import UNKNOWN, Value

_STATEMENT_FUEL: Final = 3_000
_MAX_STARS: Final = 150
_CLOCK_SPAN: Final = 1_000_000
_AT_IMPORT: Final = TorchModes(muted=True)


_ANNOTATIONS: Final[dict[str, Container[str]]] = {
    "typing": typing.__all__,
    "jaxtyping": DTYPE_CLASSES,
    "shapesafe": {*DTYPE_CLASSES, "Dim"},
}
"""What `import *` brings from these, beyond their functions."""


def lookup(m: AbstractMachine, module: Module, name: str, before: int | None = None) -> Value:
    """A global's value at the end, or before a top-level statement; or else MISSING."""
    module.asked.add(name)
    slots, index = module.scope.slots, module.index
    if name in slots:
        return slots[name]
    if index.default_setters and not module.is_main:  # importing it may have called them
        m.modes = m.modes.without_defaults(index.default_setters)
    is_computed = before is None and name in module.final_values
    value = module.final_values[name] if is_computed else _compute(m, module, name, before)
    is_dynamic = REST in slots or index.has_dynamic_globals
    return UNKNOWN if is_dynamic and value is not MISSING and not is_code(value) else value


def _compute(m: AbstractMachine, module: Module, name: str, before: int | None) -> Value:
    value = _search(m, module, name, before)
    if value is not MISSING and not module.is_stub:
        open_filled(module, name, value)
        value = _loosened(module, name, value) if before is None else value
    if before is None and None not in module.statement_scopes.values():
        module.final_values[name] = value
    return value


def _search(m: AbstractMachine, module: Module, name: str, before: int | None) -> Value:
    own = [] if module.is_main else module.index.writers.get(name, [])
    if not (own or module.index.stars):
        return MISSING
    candidates: list[tuple[int, ast.ImportFrom | None]] = [(p, None) for p in own]
    if len(module.index.stars) > _MAX_STARS and not own:
        return MISSING if hasattr(builtins, name) else UNKNOWN
    if not name.startswith("__") and len(module.index.stars) <= _MAX_STARS:
        candidates += module.index.stars
    for position, star in sorted(candidates, key=itemgetter(0), reverse=True):
        if before is not None and position >= before:
            continue
        if star is not None:
            value = _star_import(m, module, star, name)
        elif (scope := _execute(m, module, position)) is not None:
            value = scope.slots.get(name, MISSING)
        else:
            continue
        if value is not MISSING:
            return value
    return MISSING


def _loosened(module: Module, name: str, value: Value) -> Value:
    """Forget what the module's functions may have done to this global."""
    if name in module.index.rebound:
        return value if isinstance(value, bool) else UNKNOWN  # a switch, at its default
    open_empty(value)
    return value


def _execute(m: AbstractMachine, module: Module, position: int) -> VariableScope | None:
    """The variables that a statement sets; None while it is still running."""
    if position not in module.statement_scopes:
        module.statement_scopes[position] = None
        with at_import_time(m):
            scope = VariableScope(m.store.clock, {}, None, module)
            scope.position = position
            m.frame = Frame(None, scope, None, m.path)
            try:
                m.run([module.source.tree.body[position]])
            except Raised:
                scope.slots = dict.fromkeys(scope.slots, UNKNOWN)
        module.statement_scopes[position] = scope
    return module.statement_scopes[position]


def module_member(m: AbstractMachine, module: Module | Namespace, name: str) -> Value:
    """`module.name`: from the user's stub, from its source, or a submodule."""
    value = from_stubs(m, module.name, name) if m.loader.is_stubbed(module) else MISSING
    if value is MISSING and isinstance(module, Module):
        if not module.may_shadow(name):
            value = m.loader.submodule(module, name)
        if value is MISSING:
            value = _lookup_unless_cyclic(m, module, name)
    elif value is not MISSING:
        return value
    if value is UNKNOWN and m.loader.is_stubbed(module):  # as for a package that imports lazily
        value = (
            m.call(finder, (name,), {})
            if (finder := from_stubs(m, module.name, "__getattr__")) is not MISSING
            else value
        )
    if value is MISSING or value is UNKNOWN:
        below = m.loader.submodule(module, name)
        is_rebound = isinstance(module, Module) and name in module.index.writers
        return value if below is MISSING or (is_rebound and value is UNKNOWN) else below
    return value


def from_stubs(m: AbstractMachine, module: str, name: str) -> Value:
    """The name as the first stub of the module defines it, or MISSING."""
    for stub in m.loader.stubs_of(module):
        if (value := _lookup_unless_cyclic(m, stub, name)) is not MISSING:
            return value
    return MISSING


def _star_import(m: AbstractMachine, importer: Module, node: ast.ImportFrom, name: str) -> Value:
    """What `from ... import *` gives this name, or MISSING."""
    if not m.loader.may_export(importer, node, name):
        return MISSING
    module = m.loader.source_of(node, importer)
    if module is UNKNOWN:
        return MISSING if hasattr(builtins, name) else UNKNOWN
    if isinstance(module, External):
        value = m.resolve(f"{module.name}.{name}")
        is_there = not isinstance(value, External) or value.definite
        return value if is_there or name in _ANNOTATIONS.get(module.name, ()) else MISSING
    if isinstance(module, Module) and module.exports(name):
        return _lookup_unless_cyclic(m, module, name)
    return MISSING


def _lookup_unless_cyclic(m: AbstractMachine, module: Module, name: str) -> Value:
    if name in module.searching:
        return MISSING
    module.searching.add(name)
    try:
        return m.settle(lookup(m, module, name))
    finally:
        module.searching.remove(name)


@contextmanager
def at_import_time(m: AbstractMachine) -> Iterator[None]:
    """Run code as if at import time: on no branch, and as older than everything else."""
    saved = m.frame, m.store, m.path, m.modes, m.log, m.fuel, m.possible_raises
    m.loader.statements_run += 1
    m.store = Store(-_CLOCK_SPAN * m.loader.statements_run)
    m.path, m.modes, m.log, m.fuel = m.empty_path, _AT_IMPORT, RunLog(), _STATEMENT_FUEL
    try:
        yield
    finally:
        m.frame, m.store, m.path, m.modes, m.log, m.fuel, m.possible_raises = saved
