"""Puts back the globals, closure variables and attributes of classes and functions that a run
assigned, and takes fake tensors out of the caches that it filled."""

import dis
import gc
from collections.abc import Iterator
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, Final, TypeAlias

from shapesafe.dryrun.fake.tensor import FakeTensor, fakes_in
from shapesafe.dryrun.fake.values import values_of
from shapesafe.dryrun.model.isolation.closures import is_filled
from shapesafe.dryrun.sites import Owner, owner_of
from shapesafe.torch_compat import dryrun as internals

_UNSET: Final = object()
_MOST_ENTRIES: Final = 10_000
_Namespace: TypeAlias = dict[str, Any] | type | CellType


class Variables:
    def __init__(self) -> None:
        self._before: dict[tuple[int, str], tuple[_Namespace, object]] = {}
        self._assigned: set[tuple[int, str]] = set()

    def watch(self, frame: FrameType) -> None:
        """Note all that this function's code names, before it first runs."""
        code, names = frame.f_code, frame.f_globals
        words = {*code.co_names, code.co_name}
        stores = _stores(code)
        first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        named = [names.get(word) for word in words]
        named += [frame.f_locals.get(word) for word in code.co_freevars]
        classes = [first if isinstance(first, type) else type(first)]
        classes += [value for value in named if isinstance(value, type)]
        for word in words:
            if word in names or code.co_name == "<module>" or ("STORE_GLOBAL", word) in stores:
                self._note(names, word, ("STORE_GLOBAL", word) in stores)
        attributes = {word for kind, word in stores if kind == "STORE_ATTR"}
        for cls in {base for each in classes for base in each.__mro__}:
            for word in words & vars(cls).keys():
                self._note(cls, word, word in attributes)
        functions = [vars(value) for value in named if isinstance(value, FunctionType)]
        owners: list[_Namespace] = [*classes, *functions]
        for owner in owners:
            for word in attributes:
                self._note(owner, word, True)
        if nonlocals := {word for word in code.co_freevars if ("STORE_DEREF", word) in stores}:
            for word, cell in _cells(code):
                if word in nonlocals:
                    self._note(cell, word, True)

    def _note(self, owner: _Namespace, name: str, is_assigned: bool) -> None:
        self._before.setdefault((id(owner), name), (owner, _get(owner, name)))
        if is_assigned:
            self._assigned.add((id(owner), name))

    def restore(self) -> None:
        for (identity, name), (owner, before) in self._before.items():
            now = _get(owner, name)
            if now is before:
                drop_fakes(getattr(now, "__func__", now) if isinstance(owner, type) else now)
            elif (identity, name) in self._assigned:
                _put(owner, name, before)
            elif holds_fakes(now):
                _put(owner, name, _materialised(now) if before is _UNSET else before)


def _stores(code: CodeType) -> set[tuple[str, str]]:
    """What a function of the user's assigns. A library may set a flag that must stay set."""
    if owner_of(code.co_filename) is not Owner.USER or code.co_name == "<module>":
        return set()
    steps = dis.get_instructions(code)
    return {(step.opname, step.argval) for step in steps if step.opname.startswith("STORE_")}


def _cells(code: CodeType) -> Iterator[tuple[str, CellType]]:
    """A frame does not give its cells, so look for the functions that have its code."""
    for function in gc.get_referrers(code):
        if isinstance(function, FunctionType) and function.__closure__:
            yield from zip(code.co_freevars, function.__closure__, strict=True)


def holds_fakes(value: object) -> bool:
    return next(fakes_in(value, 2), None) is not None


def drop_fakes(cache: Any) -> None:
    """Of a dict, a list or an `lru_cache`. Anything else is left as it is."""
    if isinstance(cache, dict) and len(cache) <= _MOST_ENTRIES:
        for key in [key for key, value in list(dict.items(cache)) if _is_fake_entry(value)]:
            del cache[key]
    elif isinstance(cache, list) and _has_fake_entry(cache):
        cache[:] = [entry for entry in cache if not _is_fake_entry(entry)]
    elif hasattr(type(cache), "cache_clear") and any(map(_is_fake_entry, _entries(cache))):
        cache.cache_clear()


def _has_fake_entry(cache: list[Any]) -> bool:
    return len(cache) <= _MOST_ENTRIES and any(map(_is_fake_entry, cache))


def _entries(cache: object) -> Iterator[object]:
    for part in gc.get_referents(cache):
        yield from part.values() if isinstance(part, dict) else [part]


def _is_fake_entry(value: object) -> bool:
    return isinstance(value, FakeTensor | tuple | list | dict) and holds_fakes(value)


def _materialised(value: object) -> object:
    """A constant of a module that was first imported during the run."""
    with internals.really():
        real = values_of(value) if isinstance(value, FakeTensor) else None
        return value if real is None else real.clone()


def _get(owner: _Namespace, name: str) -> object:
    if isinstance(owner, CellType):
        return owner.cell_contents if is_filled(owner) else _UNSET
    return (owner if isinstance(owner, dict) else vars(owner)).get(name, _UNSET)


def _put(owner: _Namespace, name: str, value: object) -> None:
    name = "cell_contents" if isinstance(owner, CellType) else name
    if isinstance(owner, dict):
        owner.pop(name) if value is _UNSET else owner.update({name: value})
    else:
        delattr(owner, name) if value is _UNSET else setattr(owner, name, value)
