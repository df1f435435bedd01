"""Gives the script's state the changes that skipped iterations would have made."""

import ctypes
import math
import sys
from collections.abc import Collection, Mapping
from itertools import cycle, islice
from types import FrameType
from typing import Any, Final

import numpy as np
import torch

from shapesafe.dryrun.script.loops.growth import Forecast
from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.loops.state import Slot, SlotKind, key_stride
from shapesafe.dryrun.script.made_up import made_up
from shapesafe.dryrun.script.source.dataflow import Update
from shapesafe.dryrun.script.uncertainty import SKIPPED

_MOST_ITEMS: Final = 50_000_000


def change_of(slot: Slot, before: Any, progress: LoopProgress) -> Any:
    """Over one iteration. A counter that has wrapped round has still gone forward."""
    change = slot.measure - before
    update, limit = _update_of(slot, progress) if slot.kind is SlotKind.NUMBER else (None, 0)
    return change % limit if update is Update.WRAP else change if math.isfinite(change) else 0


def is_exact(slot: Slot, change: Any, is_regular: bool, progress: LoopProgress) -> bool:
    """Whether `advance` gives this slot what the real run would."""
    if slot.is_frameworks:  # A failure in a framework's own bookkeeping is never an error.
        return True
    if slot.kind is SlotKind.AXIS and isinstance(slot.holder, tuple):
        return False
    if slot.kind is SlotKind.NUMBER:
        return is_regular and _update_of(slot, progress)[0] is not Update.OTHER
    return is_regular and slot.kind is not SlotKind.OPAQUE and 0 <= change <= _MOST_ITEMS


def advance(
    slots: Mapping[int, Slot],
    forecast: Forecast,
    iterations: int,
    held: Collection[str],
    progress: LoopProgress,
) -> None:
    """`held` names what is reset by tests that the skip passes over, and so must not run on."""
    for key, slot in slots.items():
        change = forecast.changes.get(key, 0)
        if not (change or key in forecast.irregular):
            continue
        if slot.kind is SlotKind.LIBRARY_COUNTS:
            progress.uncertainty.contents.add(slot.name)
        elif not is_exact(slot, change, key not in forecast.irregular, progress):
            progress.uncertainty.add([slot.name], SKIPPED)
        if slot.name in held:
            continue
        if (
            slot.name in progress.program.dataflow.uneven and not slot.is_frameworks
        ):  # Two equal changes may be luck.
            progress.uncertainty.contents.add(slot.name)
        if slot.kind is SlotKind.NUMBER:
            _advance_number(slot, change, progress)
        elif slot.kind is SlotKind.SEQUENCE and 0 < change <= _MOST_ITEMS:
            _lengthen_sequence(slot, round(change), iterations, progress)
        elif slot.kind is SlotKind.NUMBERED and 0 < change <= _MOST_ITEMS:
            last, stride = next(reversed(slot.value)), key_stride(slot.value)
            keys = range(last + stride, last + stride * (round(change) + 1), stride)
            dict.update(slot.value, dict.fromkeys(keys, slot.value[last]))
            progress.uncertainty.contents.add(slot.name)
        elif slot.kind is SlotKind.AXIS and change > 0:
            _lengthen_axis(slot, round(change), progress)


def forget_contents(slot: Slot, progress: LoopProgress) -> None:
    """Skipped iterations would have written to it."""
    progress.uncertainty.contents.add(slot.name)
    if isinstance(slot.value, torch.Tensor):
        progress.tensors.make_up(slot.value)
    elif isinstance(slot.value, np.ndarray):
        made_up(slot.value)
    elif slot.kind is SlotKind.FILLED and any(item is None for item in slot.value):
        progress.uncertainty.add([slot.name], SKIPPED)


def _update_of(slot: Slot, progress: LoopProgress) -> tuple[Update, int]:
    """How the running loop updates the number, and with what limit."""
    kind, limit, tick = progress.updates.get(slot.name, ("ADD", None, 0))
    if slot.is_scheduler or tick <= progress.loops[-1].first_tick:
        return Update.ADD, 0
    return (Update[kind], limit) if limit else (Update.OTHER, 0)


def _advance_number(slot: Slot, change: Any, progress: LoopProgress) -> None:
    update, limit = _update_of(slot, progress)
    number = slot.value + (change if isinstance(slot.value, float) else round(change))
    if update is Update.ADD:
        _store(slot, number)
    elif update is not Update.OTHER:
        _store(slot, number % limit if update is Update.WRAP else min(number, limit))


def _lengthen_sequence(slot: Slot, count: int, iterations: int, progress: LoopProgress) -> None:
    if not (count and (sequence := slot.value)):
        return
    latest = list(islice(reversed(sequence), -(-count // iterations)))[::-1]
    count = min(count, getattr(sequence, "maxlen", None) or count)
    sequence.extend(islice(cycle(latest), count))
    progress.uncertainty.contents.add(slot.name)


def _lengthen_axis(slot: Slot, count: int, progress: LoopProgress) -> None:
    array, size = slot.value, slot.value.shape[slot.axis]
    if not size or (size + count) * np.prod(array.shape) // size > _MOST_ITEMS:
        progress.uncertainty.add([slot.name], SKIPPED)
        return
    if isinstance(array, np.ndarray):
        longer = made_up(array.take(np.arange(size + count) % size, slot.axis))
    else:
        longer = array.index_select(slot.axis, (torch.arange(size + count) % size).to(array.device))
        progress.tensors.make_up(longer)
    _store(slot, longer)


def _store(slot: Slot, value: Any) -> None:
    holder, key = slot.holder, slot.key
    if isinstance(holder, FrameType):
        holder.f_locals[key] = value
        if sys.version_info < (3, 13):  # From then on `f_locals` writes through.
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(holder), 0)
    elif isinstance(holder, type):
        setattr(holder, key, value)
    elif hasattr(holder, "__setitem__") and not _has_attribute(holder, key):
        holder[key] = value
    elif not isinstance(holder, tuple):
        setattr(holder, key, value)


def _has_attribute(holder: object, key: object) -> bool:
    return not isinstance(holder, dict) and isinstance(key, str) and hasattr(holder, key)
