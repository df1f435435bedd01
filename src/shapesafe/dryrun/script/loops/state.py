"""Finds the state that a loop carries from one iteration to the next."""

import inspect
import sys
from collections import Counter, deque
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from itertools import islice
from types import FrameType, FunctionType, GeneratorType, ModuleType, SimpleNamespace
from typing import Any, Final

import numpy as np
import torch
from torch import nn

from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.made_up import MadeUpNumber

_DEEPEST: Final = 9
_WIDEST: Final = 200
_LONGEST_SEARCHED: Final = 32
_NUMBERS: Final = (int, float, np.int64, np.float64)
_PLAIN_HOLDERS: Final = ("argparse", "types", "omegaconf")
# Their counters have no bearing on the script's.
_IGNORED_PACKAGES: Final = ("torch", "tqdm", "logging", "rich", "matplotlib", "numpy", "shapesafe")


class SlotKind(Enum):
    NUMBER = auto()
    SEQUENCE = auto()
    """The length of a list or a deque."""
    AXIS = auto()
    """One size of an array or a tensor that is built from its former self."""
    NUMBERED = auto()
    """The size of a dict whose keys count up, as `history[epoch]` does."""
    ITERATOR = auto()
    """One that `next` is called on. A skip leaves it where it is."""
    FILLED = auto()
    """A container that is written item by item."""
    OPAQUE = auto()
    """A measure that cannot be advanced: the size of a set, or of a library's containers."""
    LIBRARY_COUNTS = auto()
    """The sum of the counters of a library's object."""


@dataclass(frozen=True, eq=False)
class Slot:
    """One number that describes the script's state."""

    kind: SlotKind
    measure: Any
    name: str
    """The user's name for it, or for the library's object that holds it."""
    holder: Any
    key: Any
    value: Any
    axis: int = 0
    is_scheduler: bool = False
    is_frameworks: bool = False


def find_state(frame: FrameType, progress: LoopProgress) -> dict[int, Slot]:
    """By a hash of the path to each slot, which is the same in every iteration."""
    search = _Search(progress)
    current: FrameType | None = frame
    while current is not None:
        if progress.is_instrumented(current.f_code.co_filename):
            search.frame(current, hash(current.f_code))
        current = current.f_back
    return search.slots


def key_stride(mapping: object) -> int:
    """By how much a dict's keys go up, or 0 if they are not evenly spaced integers."""
    keys = list(islice(reversed(dict.keys(mapping)), 3)) if isinstance(mapping, dict) else []
    if len(keys) < 2 or any(type(key) is not int for key in keys):
        return 0
    return keys[0] - keys[1] if keys[0] - keys[1] == keys[-2] - keys[-1] > 0 else 0


def is_keyed_by_data(slot: Slot) -> bool:
    """Whether a later batch may bring it a new key, as to a dict by label."""
    if slot.kind is not SlotKind.OPAQUE or not isinstance(slot.value, dict | set):
        return False
    is_record = not isinstance(slot.value, set | Counter) and all(
        type(k) is str for k in slot.value
    )
    return not is_record


def _file_of(cls: type) -> str:
    return getattr(sys.modules.get(cls.__module__), "__dict__", {}).get("__file__") or "<frozen>"


def _package_of(cls: type) -> str:
    return (cls.__module__ or "").partition(".")[0]


class _Search:
    def __init__(self, progress: LoopProgress) -> None:
        self.slots: dict[int, Slot] = {}
        self._progress, self._dataflow = progress, progress.program.dataflow
        self._seen: set[int] = set()

    def frame(self, frame: FrameType, path: int) -> None:
        file = frame.f_code.co_filename
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            self._members(frame, frame.f_locals, file, path, 0)
        self._namespace(frame.f_globals, hash(file), 0)

    def _members(self, holder: Any, members: Any, file: str, path: int, depth: int) -> None:
        """`file` holds the code that names them."""
        is_frameworks = file in self._progress.program.frameworks
        for name, value in list(members.items()):
            self._visit(holder, name, value, name, path, depth)
            if is_frameworks and (slot := self.slots.get(key := hash((path, name)))) is not None:
                self.slots[key] = replace(slot, is_frameworks=True)

    def _namespace(self, names: dict[str, Any], path: int, depth: int) -> None:
        if names.get("__file__") not in self._progress.program.frameworks and self._is_new(names):
            for name, value in list(names.items()):
                if isinstance(name, str) and not name.startswith("__"):
                    self._visit(names, name, value, name, path, depth)

    def _is_new(self, value: object) -> bool:
        is_new = id(value) not in self._seen
        self._seen.add(id(value))
        return is_new

    def _visit(self, holder: Any, key: Any, value: Any, name: str, path: int, depth: int) -> None:
        kind = type(value)
        if value is None or issubclass(kind, MadeUpNumber):
            return
        path = hash((path, key))
        is_carried = name in self._dataflow.carried
        if name in self._dataflow.drawn:
            self.slots[hash((path, "next"))] = Slot(SlotKind.ITERATOR, 0, name, holder, key, value)
        if kind is str or kind is bool or kind is bytes:
            if is_carried:
                self.slots[path] = Slot(SlotKind.OPAQUE, hash(value), name, holder, key, value)
            return
        if kind in _NUMBERS:
            if is_carried:
                self.slots[path] = Slot(SlotKind.NUMBER, value, name, holder, key, value)
        elif issubclass(kind, np.ndarray | torch.Tensor):
            if is_carried or name in self._dataflow.filled:
                self.slots[path] = Slot(SlotKind.FILLED, 0, name, holder, key, value)
            for axis, size in enumerate(value.shape if is_carried else ()):
                self.slots[hash((path, axis))] = Slot(
                    SlotKind.AXIS, size, name, holder, key, value, axis
                )
        elif depth < _DEEPEST and self._is_new(value):
            self._container(holder, key, value, name, path, depth + 1)

    def _container(
        self, holder: Any, key: Any, value: Any, name: str, path: int, depth: int
    ) -> None:
        kind = type(value)
        if issubclass(kind, list | deque | tuple):
            if not issubclass(kind, tuple):
                self.slots[path] = Slot(SlotKind.SEQUENCE, len(value), name, holder, key, value)
            elif name in self._dataflow.carried:
                self.slots[path] = Slot(SlotKind.OPAQUE, len(value), name, holder, key, value)
            if name in self._dataflow.filled:
                self.slots[hash((path, ""))] = Slot(SlotKind.FILLED, 0, name, holder, key, value)
            for index, item in enumerate(value if len(value) <= _LONGEST_SEARCHED else ()):
                self._visit(value, index, item, name, path, depth)
        elif issubclass(kind, dict | set):
            measured = SlotKind.NUMBERED if key_stride(value) else SlotKind.OPAQUE
            self.slots[path] = Slot(measured, len(value), name, holder, key, value)
            if isinstance(value, dict):
                self._mapping(value, name, path, depth)
        elif kind is FunctionType:
            if self._progress.is_instrumented(value.__code__.co_filename):
                self._closure(value, path, depth)
        elif kind is GeneratorType:
            frame = value.gi_frame
            if frame is not None and self._progress.is_instrumented(frame.f_code.co_filename):
                self.frame(frame, path)
        elif issubclass(kind, ModuleType):
            if self._progress.is_instrumented(vars(value).get("__file__") or "<frozen>"):
                self._namespace(vars(value), hash(value.__file__), depth)
        elif issubclass(kind, type):
            if self._is_instrumented(value):
                for attribute, item in list(vars(value).items()):
                    self._visit(value, attribute, item, attribute, path, depth)
        else:
            self._instance(value, name, path, depth)

    def _mapping(self, mapping: dict[Any, Any], name: str, path: int, depth: int) -> None:
        for key, item in list(islice(dict.items(mapping), _WIDEST)):
            # `totals["loss"] += x` names the key, and `totals[phase] += x` the dict.
            is_named = isinstance(key, str) and key in self._dataflow.carried
            self._visit(mapping, key, item, key if is_named else name, path, depth)

    def _closure(self, function: FunctionType, path: int, depth: int) -> None:
        self._namespace(function.__globals__, hash(function.__code__.co_filename), depth)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            try:
                self._visit(
                    cell, "cell_contents", cell.cell_contents, name, hash((path, name)), depth
                )
            except ValueError:  # It is not bound yet.
                continue

    def _is_instrumented(self, cls: type) -> bool:
        return self._progress.is_instrumented(_file_of(cls))

    def _instance(self, value: Any, name: str, path: int, depth: int) -> None:
        kind = type(value)
        attributes = _attributes(value)
        if isinstance(value, nn.ModuleList | nn.Sequential | nn.ParameterList):
            self.slots[hash((path, len))] = Slot(
                SlotKind.OPAQUE, len(value), name, None, None, None
            )
        if isinstance(value, nn.Module):
            for child_name, child in value.named_children():
                self._visit(
                    None,
                    child_name,
                    child,
                    name if child_name.isdigit() else child_name,
                    path,
                    min(depth, _DEEPEST - 4),
                )
            attributes = {k: v for k, v in attributes.items() if k not in _module_attributes()}
            for buffer_name, buffer in value.named_buffers(recurse=False):
                self._visit(value, buffer_name, buffer, buffer_name, path, depth)
        if _is_scheduler(value):
            self._scheduler(value, name, path)
        elif (
            self._is_instrumented(kind)
            or _package_of(kind) in _PLAIN_HOLDERS
            or kind is SimpleNamespace
        ):
            self._members(value, attributes, _file_of(kind), path, depth)
        elif _package_of(kind) not in _IGNORED_PACKAGES:
            items = list(attributes.values())
            counts = sum(item for item in items if type(item) is int)
            lengths = sum(len(item) for item in items if type(item) in (list, dict, deque))
            self.slots[path] = Slot(SlotKind.OPAQUE, lengths, name, None, None, None)
            self.slots[hash((path, int))] = Slot(
                SlotKind.LIBRARY_COUNTS, counts, name, None, None, None
            )

    def _scheduler(self, scheduler: Any, name: str, path: int) -> None:
        for attribute, item in vars(scheduler).items():
            inner = hash((path, attribute))
            if type(item) is int:
                self.slots[inner] = Slot(
                    SlotKind.NUMBER, item, name, scheduler, attribute, item, is_scheduler=True
                )
            for index, part in enumerate(item if isinstance(item, list | tuple) else [item]):
                if _is_scheduler(part) and self._is_new(part):
                    self._scheduler(part, name, hash((inner, index)))


def _is_scheduler(value: object) -> bool:
    return issubclass(type(value), torch.optim.lr_scheduler.LRScheduler)


@cache
def _module_attributes() -> frozenset[str]:
    return frozenset(vars(nn.Module()))


def _attributes(value: object) -> dict[str, Any]:
    try:
        attributes: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        names = getattr(type(value), "__slots__", ())
        return {name: getattr(value, name, None) for name in names}
    return attributes
