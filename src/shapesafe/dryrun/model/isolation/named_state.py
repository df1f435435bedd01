"""The state that the user's code names, for a preflight that has no child to run in."""

import argparse
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from io import IOBase
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Final

from torch import Tensor, nn

from shapesafe.dryrun.model.isolation.closures import (
    defaults_of,
    is_filled,
    named_globals,
    names_in,
)
from shapesafe.dryrun.model.isolation.snapshot import Snapshot
from shapesafe.dryrun.objects import attributes_of, is_users
from shapesafe.dryrun.sites import Owner, owner_of

_ATOMS: Final = (bool, int, float, str, bytes, type(None), Tensor)
_MOST_VALUES: Final = 100_000
_MOST_ITEMS: Final = 1000
"""A longer container is data: it is restored but not searched."""


class NamedState:
    """All that the roots lead to by the globals, closures, methods and attributes in their code.

    What no code names is left alone, since another thread may be changing it.
    """

    def __init__(self, roots: Iterable[object]) -> None:
        self._found: dict[int, object] = {}
        self._words = {"forward", "backward", "__call__"}
        self._tables: list[Mapping[str, object]] = []
        pending = deque(roots)
        while pending and len(self._found) < _MOST_VALUES:
            if self._is_new(value := pending.popleft()):
                self._found[id(value)] = value
                pending.extend(self._parts(value))
            if not pending:  # code that was found later may name more of the earlier objects
                named = (table[word] for table in self._tables for word in self._words & {*table})
                pending.extend(filter(self._is_new, named))

    def iterator(self) -> object:
        """Return an iterator among it, if there is one: what that yields is gone."""
        kinds = ((value, type(value)) for value in self._found.values())
        found = (v for v, cls in kinds if issubclass(cls, Iterator) and not issubclass(cls, IOBase))
        return next(found, None)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Put it back, unless the user's code was imported meanwhile: that cannot be done again."""
        snapshot, imported = Snapshot(), set(sys.modules)
        for value in self._found.values():
            if not issubclass(type(value), nn.Module | type | FunctionType):
                snapshot.add_alone(value, has_attributes=_is_searched(value))
        try:
            yield
        finally:
            new = (module for name, module in list(sys.modules.items()) if name not in imported)
            if not any(map(_is_users_module, new)):
                snapshot.restore()

    def _is_new(self, value: object) -> bool:
        return not issubclass(type(value), _ATOMS) and id(value) not in self._found

    def _parts(self, value: Any) -> Iterable[object]:
        cls = type(value)
        if cls is FunctionType:
            return self._parts_of_function(value)
        if cls is MethodType:
            return [value.__func__, value.__self__]
        if issubclass(cls, partial):
            return [value.func, *value.args, *value.keywords.values()]
        if cls in (staticmethod, classmethod, property):
            return [value.fget if cls is property else value.__func__]
        if issubclass(cls, list | tuple | dict):
            items = dict.values(value) if issubclass(cls, dict) else value
            return list(items) if len(items) <= _MOST_ITEMS else []
        if issubclass(cls, type):
            self._tables += [vars(base) for base in value.__mro__ if is_users(base)]
        elif issubclass(cls, nn.Module):
            self._tables.append(vars(value))
            return [cls, *value.children()]
        elif _is_searched(value):
            self._tables.append(attributes_of(value))
            return [cls]
        return []

    def _parts_of_function(self, function: FunctionType) -> Iterator[object]:
        owner = owner_of(function.__code__.co_filename)
        yield getattr(function, "__wrapped__", None)
        if owner is not Owner.LIBRARY:
            yield from (
                cell.cell_contents for cell in function.__closure__ or () if is_filled(cell)
            )
        if owner is Owner.USER:
            self._words.update(names_in(function.__code__))
            for table in defaults_of(function), vars(function), named_globals(function):
                yield from table.values()


def _is_searched(value: object) -> bool:
    cls = type(value)
    is_namespace = issubclass(cls, SimpleNamespace | argparse.Namespace)
    return is_namespace or is_users(cls) or _is_users_module(value)


def _is_users_module(value: object) -> bool:
    file = vars(value).get("__file__") if type(value) is ModuleType else None
    return isinstance(file, str) and owner_of(file) is Owner.USER
