"""What a function or an object of the user's can reach without being given it."""

import argparse
import gc
import inspect
import sys
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType, GeneratorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor, nn

from shapesafe.dryrun.model.isolation.closures import named_variables, names_in

_MOST_STEPS = 6  # from a root: through functions that call functions, attributes and items
_MOST_ITEMS = 100  # a longer container is data
_MOST_VALUES = 10_000
_ATOMS = (bool, int, float, str, bytes, type(None), type, ModuleType)
_ENTRIES = ("__call__", "forward", "__getitem__", "__getitems__", "__iter__")
_TORCHS = frozenset(vars(nn.Module()))


def reachable(
    roots: Iterable[tuple[str, object]], apart_from: Iterable[object] = ()
) -> dict[str, Any]:
    """The roots and what they refer to, nearest first, each by the path that leads to it.

    Functions are followed but not listed. A module stands for its submodules and parameters.
    Test a value by its `type`: a proxy's `__class__` may run code.
    """
    found: dict[str, Any] = {}
    seen = {id(each) for each in apart_from}
    pending: deque[tuple[str, Any, int]] = deque((name, value, 0) for name, value in roots)
    while pending and len(found) < _MOST_VALUES:
        name, value, steps = pending.popleft()
        if issubclass(type(value), _ATOMS) or id(value) in seen:
            continue
        seen.add(id(value))
        is_module = issubclass(type(value), nn.Module)
        if is_module:
            seen.update(map(id, [*value.modules(), *value.parameters()]))
        if steps < _MOST_STEPS:
            parts = _parts_of_module(value) if is_module else _parts(value)
            pending += [(name + suffix, each, steps + bool(suffix)) for suffix, each in parts]
        if not issubclass(type(value), FunctionType | MethodType | partial):
            found[name if name not in found else f"{name}#{len(found)}"] = value
    return found


def _parts(value: Any) -> list[tuple[str, object]]:
    """What a value refers to, each with what its path adds."""
    cls = type(value)
    if issubclass(cls, list | tuple | dict):
        pairs = dict.items(value) if issubclass(cls, dict) else enumerate(value)
        items = list(islice(pairs, _MOST_ITEMS + 1))
        return [] if len(items) > _MOST_ITEMS else [(_index(key), each) for key, each in items]
    if issubclass(cls, partial):
        given = {str(at): each for at, each in enumerate(value.args)} | value.keywords
        return [("", value.func), *_dotted(given)]
    if cls is MethodType:
        return [("", value.__self__), ("", value.__func__)]
    if cls is FunctionType:
        is_ours = _package(value.__globals__.get("__name__")) in ("torch", "shapesafe")
        variables = {} if is_ours else named_variables(value)
        return [("", getattr(value, "__wrapped__", None)), *_dotted(variables)]
    if cls is GeneratorType and (frame := value.gi_frame) is not None:
        named = {name: frame.f_globals.get(name) for name in names_in(frame.f_code)}
        return _dotted(named | dict(frame.f_locals))
    if cls in (map, zip, filter, enumerate) or cls.__module__ == "itertools":
        return [("", each) for each in gc.get_referents(value)]
    is_pythons = _package(cls.__module__) in sys.stdlib_module_names
    is_namespace = issubclass(cls, SimpleNamespace | argparse.Namespace)
    if issubclass(cls, Tensor) or (is_pythons and not is_namespace):
        return []
    attributes: dict[str, Any] = {}
    with suppress(AttributeError):
        attributes = object.__getattribute__(value, "__dict__")
    return [*_dotted(attributes), *_entries(cls)]


def _parts_of_module(module: nn.Module) -> list[tuple[str, object]]:
    return [
        (f".{path}".rstrip(".") + suffix, each)
        for path, inner in module.named_modules()
        for suffix, each in [
            *_dotted({key: each for key, each in vars(inner).items() if key not in _TORCHS}),
            *_entries(type(inner)),
        ]
    ]


def _entries(cls: type) -> list[tuple[str, object]]:
    methods = (inspect.getattr_static(cls, name, None) for name in _ENTRIES)
    return [("", method) for method in methods if inspect.isfunction(method)]


def _dotted(table: dict[str, Any]) -> list[tuple[str, object]]:
    return [(f".{key}", each) for key, each in list(table.items())]


def _index(key: object) -> str:
    return f"[{key!r}]" if isinstance(key, int | str) else "[...]"


def _package(module: object) -> str:
    return str(module).partition(".")[0]
