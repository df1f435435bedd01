"""Reads the batches that a loop is about to skip, to find those that are unlike the others.

It reads in a fork, so that how far it gets in its time changes nothing in the script's state.
"""

import os
import random
import select
import signal
import struct
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np
import torch

_MOST_ODD: Final = 8
_MOST_EXTREMES: Final = 4
_WIDEST: Final = 256
_MOST_FIELDS: Final = 32
_GRACE_SECONDS: Final = 1.0
_RESULT: Final = struct.Struct(f"{_MOST_ODD + _MOST_EXTREMES + 1}q")

IsOdd: TypeAlias = Callable[[Any, int], bool]
"""It takes a batch's indices, and its position."""


class SeenTypes:
    """The dtypes, ranks and sizes that each field of a loader's batches has had."""

    def __init__(self) -> None:
        self._seen: defaultdict[object, set[Any]] = defaultdict(set)
        self.extremes: dict[object, int] = {}
        """For each axis, the position of the batch with its greatest size, and with its least."""

    def add(self, batch: object, position: int | None = None) -> bool:
        """Returns whether it has a new type, a new size of 0 or 1, or a second size for an axis."""
        is_new = False
        for path, value in _fields(batch, ()):
            shape = tuple(value.shape) if isinstance(value, torch.Tensor | np.ndarray) else ()
            kind = type(value), str(getattr(value, "dtype", "")), len(shape)
            is_new |= kind not in self._seen[path]
            self._seen[path].add(kind)
            for axis, size in enumerate(shape):
                if size not in (sizes := self._seen[path, len(shape), axis]):
                    is_new |= size <= 1 or len(sizes) < 2
                    sizes.add(size)
                    for end in max, min:
                        if position is not None and size == end(sizes):
                            self.extremes[path, axis, end] = position
        return is_new


def _fields(value: object, path: tuple[object, ...]) -> Iterator[tuple[object, Any]]:
    """Below the top, the items of a list are samples, and count as one field."""
    if isinstance(value, Mapping) and len(value) <= _MOST_FIELDS and len(path) < 4:
        for key, item in value.items():
            yield from _fields(item, (*path, key))
    elif isinstance(value, list | tuple) and len(path) < 4:
        is_record = not path and len(value) <= _MOST_FIELDS
        for position, item in enumerate(islice(value, _WIDEST)):
            yield from _fields(item, (*path, position if is_record else ...))
    else:
        yield path, value


class Lookahead(NamedTuple):
    read: int = 0
    """How many of the batches were read."""
    odd: frozenset[int] = frozenset()
    """Their positions, from 0."""


def look_ahead(
    batches: Iterable[Any], is_odd: IsOdd, types: SeenTypes, seconds: float
) -> Lookahead:
    """Call `is_odd` on each for so long. The extremes are odd too, as is one that raises."""
    if sys.platform != "linux" or seconds <= 0:
        return Lookahead()
    offsets, (source, sink), draws = _file_offsets(), os.pipe(), random.getstate()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            _prepare_fork()
            random.setstate(draws)  # A fork reseeds it, and a sampler may draw from it.
            os.write(sink, _search(batches, is_odd, types, time.time() + seconds))
        finally:
            os._exit(0)
    os.close(sink)
    try:
        is_ready = select.select([source], [], [], seconds + _GRACE_SECONDS)[0]
        result = os.read(source, _RESULT.size) if is_ready else b""
    finally:
        os.close(source)
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        for descriptor, offset in offsets.items():
            with suppress(OSError):
                os.lseek(descriptor, offset, os.SEEK_SET)
    read, *odd = _RESULT.unpack(result) if result else (0,)
    return Lookahead(read, frozenset(position for position in odd if position >= 0))


def _search(batches: Iterable[Any], is_odd: IsOdd, types: SeenTypes, deadline: float) -> bytes:
    read, odd = 0, list[int]()
    for position, batch in enumerate(batches):
        if time.time() > deadline or len(odd) == _MOST_ODD:
            break
        read += 1
        try:
            odd += [position] * is_odd(batch, position)
        except Exception:
            odd.append(position)
    odd += list(dict.fromkeys(types.extremes.values()))[:_MOST_EXTREMES]
    return _RESULT.pack(read, *odd, *[-1] * (_MOST_ODD + _MOST_EXTREMES - len(odd)))


def _prepare_fork() -> None:
    torch.set_num_threads(1)  # OpenMP's threads were not forked.
    for descriptor in 1, 2:
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _file_offsets() -> dict[int, int]:
    """A fork shares them, and a dataset may keep its file open."""
    offsets = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if descriptor > 2:
                offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return offsets
