"""The iterator of a `for` loop, which can pass over items."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Final

import numpy as np
import torch

from shapesafe.dryrun.script.loops.progress import LoopProgress

_FEW: Final = 100
_NOTHING: Final = object()
_LISTS: Final = (list, tuple, np.ndarray, torch.Tensor)


class Items:
    def __init__(self, iterable: Iterable[Any], progress: LoopProgress) -> None:
        self._progress = progress
        self._range = iterable if type(iterable) is range else None
        self._iterator: Iterator[Any] = iter(iterable)
        self._ahead: Any = _NOTHING
        self._kind: object = None
        self.taken = 0
        self.length = _length_of(iterable)
        self.is_exhausted = False
        self.latest: Any = None
        """The latest item, if it is a number."""

    def take(self) -> Any:
        item, self._ahead = self._ahead, _NOTHING
        if item is _NOTHING:
            item = next(self._iterator)
        self.taken += 1
        self.latest = item if type(item) is int else None
        return item

    def note_kind(self, item: object) -> bool:
        """Returns whether the item is like the one before it."""
        before, self._kind = self._kind, self._kind_of(item)
        return self._kind is not None and before == self._kind

    def pass_over(self, most: int | None) -> int:
        """Drop up to so many items, but not the last or one of another kind. Returns how many."""
        if self._range is not None:
            count = min(
                len(self._range) - self.taken - 1, len(self._range) if most is None else most
            )
            self.taken += count
            self._iterator = iter(self._range[self.taken :])
            return count
        progress, count = self._progress, 0
        progress.met_last_batch, progress.may_repeat_streams = False, most is not None
        try:
            # An item is known not to be the last only once the next one has come.
            while True:
                progress.is_skipping = most is None or count + (self._ahead is not _NOTHING) < most
                progress.has_repeated = False
                item = next(self._iterator)
                count += self._ahead is not _NOTHING
                self._ahead = item
                is_last = self.length is not None and self.taken + count + 1 >= self.length
                is_other = not progress.has_repeated and self._kind_of(item) != self._kind
                if is_last or is_other or progress.met_last_batch or not progress.is_skipping:
                    break
        except StopIteration:
            self._iterator, self.is_exhausted = iter(()), True
        finally:
            progress.is_skipping = False
        self.taken += count
        return count

    def _kind_of(self, item: object, depth: int = 3) -> object:
        """Equal for items that can stand for each other. None for one that no other can."""
        if isinstance(item, torch.nn.Parameter | torch.nn.Module) or callable(item):
            return None
        if isinstance(item, torch.Tensor | np.ndarray):
            return item.dtype, item.ndim
        if isinstance(item, str | bool) and (self.length or self.taken) < _FEW and depth == 3:
            return item
        if isinstance(item, list | tuple | dict) and depth:
            parts = islice(item.values() if isinstance(item, dict) else item, 8)
            kinds = [self._kind_of(part, depth - 1) for part in parts]
            return None if None in kinds else frozenset(kinds)
        return type(item)


def _length_of(iterable: Any) -> int | None:
    """Only where asking has no effect, and the answer is exact."""
    inner = iterable.iterable if type(iterable).__module__.startswith("tqdm") else iterable
    if isinstance(inner, torch.utils.data.DataLoader):
        return None
    return len(inner) if isinstance(inner, (range, dict, *_LISTS)) else None
