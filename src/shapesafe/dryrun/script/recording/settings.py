"""The numbers and flags on which a call's shapes may depend, and how to change one."""

import copy
import re
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType, FunctionType, ModuleType
from typing import Any, Final

import torch
from torch import nn

from shapesafe.dryrun.script.recording.reach import Reach, is_users
from shapesafe.dryrun.script.recording.values import SeenTensor

_SIZE_WORD: Final = re.compile(
    r"batch|^bs$|size|dim|width|hidden|emb|channel|class|feat|vocab|head|d_model|units", re.I
)
_INERT: Final = (type(None), torch.device, torch.dtype, SeenTensor, ModuleType)
_DEPTH: Final = 3
_MOST_ITEMS: Final = 16


@dataclass(frozen=True)
class Setting:
    name: str
    value: bool | int | float
    variables: MutableMapping[str, Any]
    path: tuple[Any, ...]
    """A variable's name, and then attributes, keys and indexes."""

    @contextmanager
    def changed_to(self, value: object) -> Iterator[None]:
        variable, *steps = self.path
        before = self.variables[variable]
        self.variables[variable] = _with_value(before, steps, value)
        try:
            yield
        finally:
            self.variables[variable] = before


class NamedSizes:
    """Collects them from arguments and globals."""

    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self.found: list[Setting] = []
        self.is_complete = True
        """False if a size may also come from what cannot be changed, such as a name or a model."""

    def add_arguments(self, arguments: dict[str, Any]) -> None:
        for name, value in arguments.items():
            self._add(name, value, arguments, (name,))

    def add_globals(self) -> None:
        for variables, name in self._reach.globals():
            if not name.startswith("__"):
                self._add(name, variables[name], variables, (name,))

    def numbers(self) -> dict[str, int]:
        """The whole ones, each under a name of its own."""
        return {one.name: one.value for one in self.found if type(one.value) is int}

    def _add(self, name: str, value: Any, variables: dict[str, Any], path: tuple[Any, ...]) -> None:
        if type(value) in (bool, int, float):
            is_new = all(other.name != name for other in self.found)
            self.found.append(Setting(name if is_new else str(path), value, variables, path))
        elif issubclass(type(value), _INERT) or (type(value) is str and "device" in name.lower()):
            pass
        elif (parts := self._parts(value)) is None or len(path) > _DEPTH:
            self.is_complete = False
        else:
            for key, part in parts.items():
                inner = key if isinstance(key, str) else f"{name}[{key}]"
                self._add(inner, part, variables, (*path, key))

    def _parts(self, value: Any) -> dict[Any, Any] | None:
        """Those that the code may read; None if it is no container and no namespace."""
        if type(value) in (tuple, list):
            return dict(enumerate(value)) if len(value) <= _MOST_ITEMS else None
        if issubclass(kind := type(value), dict):  # It may be `**kwargs`, or indexed with any key.
            return dict(dict.items(value)) if dict.__len__(value) <= 4 * _MOST_ITEMS else None
        if issubclass(kind, nn.Module | torch.Tensor | str) or hasattr(kind, "__array__"):
            return None
        if issubclass(kind, type):
            is_namespace = not (issubclass(value, nn.Module) or "__init__" in vars(value))
            fields = (vars(value) if is_namespace else {}).items()
            return {n: v for n, v in fields if n in self._reach.names and not callable(v)}
        if callable(value):
            return {} if kind is FunctionType or not kind.__dictoffset__ else None
        parts = {}
        for name in self._reach.names:
            with suppress(Exception):  # It may compute its attributes.
                if not (name.startswith("__") or callable(part := getattr(value, name))):
                    parts[name] = part
        return parts or None


def sizes_of_callers(frame: FrameType | None) -> dict[str, int]:
    """The variables that are named like sizes, also within arguments, configs and loaders."""
    sizes: dict[str, int] = {}
    while frame is not None:
        if is_users(frame.f_code.co_filename):
            variables = [*frame.f_locals.items(), *frame.f_globals.items()]
            for _, value in list(variables):
                if type(value) is dict and len(value) <= 4 * _MOST_ITEMS:
                    variables += value.items()
                elif not (callable(value) or issubclass(type(value), ModuleType | torch.Tensor)):
                    with suppress(AttributeError):
                        variables += object.__getattribute__(value, "__dict__").items()
            for name, value in variables:
                if type(value) is int and type(name) is str and _SIZE_WORD.search(name):
                    sizes.setdefault(name, value)
        frame = frame.f_back
    return sizes


def _with_value(holder: Any, path: list[Any], value: object) -> Any:
    """A copy of the holder with one part replaced."""
    if not path:
        return value
    key, *rest = path
    if type(holder) in (tuple, list):
        items = list(holder)
        items[key] = _with_value(items[key], rest, value)
        return type(holder)(items)
    if isinstance(holder, dict):
        changed = copy.copy(holder)
        changed[key] = _with_value(holder[key], rest, value)
        return changed
    part = _with_value(getattr(holder, key), rest, value)
    if isinstance(holder, type):
        return type(holder.__name__, (holder,), {key: part})
    if hasattr(type(holder), "_replace"):
        return holder._replace(**{key: part})
    object.__setattr__(changed := copy.copy(holder), key, part)
    return changed
