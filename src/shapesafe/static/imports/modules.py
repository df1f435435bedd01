"""A module's globals, each computed when it is first needed."""

import ast
import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Final, final

from shapesafe.static.imports.index import Index
from shapesafe.static.imports.registries import open_empty, open_filled
from shapesafe.static.machine.frames import Frame, Raised
from shapesafe.static.machine.state import Machine, Modes, Trail
from shapesafe.static.machine.store import Store
from shapesafe.static.objects.heap import MISSING, Scope
from shapesafe.static.values import UNKNOWN, Value

_STATEMENT_FUEL: Final = 3_000
_MAX_STARS: Final = 150
_CLOCK_SPAN: Final = 1_000_000
_BEFORE_ALL: Final = -(2**62)
_AT_IMPORT: Final = Modes(muted=True)


@final
class Module:
    """The module being checked runs from top to bottom. Of any other, only what is used runs."""

    def __init__(self, index: Index, name: str, *, is_checked: bool, is_stub: bool) -> None:
        self.index = index
        self.source = index.source
        self.name = name
        self.is_checked = is_checked
        self.is_stub = is_stub
        self.is_main = False
        self.scope = Scope(_BEFORE_ALL, {}, None, self)
        self.asked: set[str] = set()
        """Each global that was looked for. Only an edit to these can matter to this analysis."""
        self._results: dict[int, Scope | None] = {}
        self._final: dict[str, Value] = {}

    @property
    def folder(self) -> Path | None:
        """Where its submodules are, if it is a package."""
        return self.source.path.parent if self.source.path.stem == "__init__" else None

    def lookup(self, m: Machine, name: str, before: int | None = None) -> Value:
        """A global's value at the end, or before a top-level statement; or else MISSING."""
        self.asked.add(name)
        if name in self.scope.slots:
            return self.scope.slots[name]
        if before is None and name in self._final:
            return self._final[name]
        value = self._search(m, name, before)
        if value is not MISSING and not self.is_stub:
            open_filled(self, name, value)
            value = self._loosened(name, value) if before is None else value
        if before is None and None not in self._results.values():
            self._final[name] = value
        return value

    def is_set_once(self, name: str) -> bool:
        self.asked.add(name)
        return len(self.index.writers.get(name, ())) == 1 and name not in self.index.rebound

    def fills(self, name: str) -> bool:
        self.asked.add(name)
        return name in self.index.filled

    def may_shadow(self, submodule: str) -> bool:
        self.asked.add(submodule)
        return self.index.may_shadow(submodule)

    def exports(self, name: str) -> bool:
        self.asked.add("__all__")
        exported = self.index.exported
        return not name.startswith("_") if exported is None else name in exported

    def _search(self, m: Machine, name: str, before: int | None) -> Value:
        own = [] if self.is_main else self.index.writers.get(name, [])
        if not (own or self.index.stars):
            return MISSING
        candidates: list[tuple[int, ast.ImportFrom | None]] = [(p, None) for p in own]
        if len(self.index.stars) > _MAX_STARS and not own:
            return MISSING if hasattr(builtins, name) else UNKNOWN
        if not name.startswith("__") and len(self.index.stars) <= _MAX_STARS:
            candidates += self.index.stars
        for position, star in sorted(candidates, key=itemgetter(0), reverse=True):
            if before is not None and position >= before:
                continue
            if star is not None:
                value = m.loader.star_import(m, self, star, name)
            elif (scope := self._execute(m, position)) is not None:
                value = scope.slots.get(name, MISSING)
            else:
                continue
            if value is not MISSING:
                return value
        return MISSING

    def _loosened(self, name: str, value: Value) -> Value:
        """Allow for the functions, run by who knows whom, that change this global."""
        if name in self.index.rebound:
            return value if isinstance(value, bool) else UNKNOWN  # a switch, at its default
        open_empty(value)
        return value

    def _execute(self, m: Machine, position: int) -> Scope | None:
        """The variables that a statement sets; None while it is still running."""
        if position not in self._results:
            self._results[position] = None
            with apart(m):
                scope = Scope(m.store.clock, {}, None, self)
                scope.position = position
                m.frame = Frame(None, scope, None, m.path)
                try:
                    m.run([self.source.tree.body[position]])
                except Raised:
                    scope.slots = dict.fromkeys(scope.slots, UNKNOWN)
            self._results[position] = scope
        return self._results[position]


@contextmanager
def apart(m: Machine) -> Iterator[None]:
    """Run code as if at import time: on no branch, and as older than everything else."""
    saved = m.frame, m.store, m.path, m.modes, m.trail, m.fuel, m.surprises
    m.loader.statements_run += 1
    m.store = Store(-_CLOCK_SPAN * m.loader.statements_run)
    m.path, m.modes, m.trail, m.fuel = m.empty_path, _AT_IMPORT, Trail(), _STATEMENT_FUEL
    try:
        yield
    finally:
        m.frame, m.store, m.path, m.modes, m.trail, m.fuel, m.surprises = saved
