"""torch's caching allocator for CUDA, with its default settings, on one stream."""

from bisect import bisect_left, insort
from typing import Any, Final

GRANULE: Final = 512
_MIB: Final = 1 << 20
_MOST_SMALL: Final = _MIB
"""Requests up to this size have a pool of their own."""
_SMALL_SEGMENT: Final = 2 * _MIB
_SHARED_SEGMENT: Final = 20 * _MIB
_LEAST_UNSHARED: Final = 10 * _MIB
_SEGMENT_GRANULE: Final = 2 * _MIB


class Chunk:
    """A part of a segment, linked to its neighbours there."""

    __slots__ = ("address", "after", "before", "is_free", "pool", "size")

    def __init__(self, size: int, address: int, pool: list[Any]) -> None:
        self.size, self.address, self.pool = size, address, pool
        self.before: Chunk | None = None
        self.after: Chunk | None = None
        self.is_free = False


class CachingAllocator:
    """Where the real one fails, this one sets `has_overflowed` and goes past its limit."""

    def __init__(self) -> None:
        self.limit: int | None = None
        self.reserved = self.peak = self.recent_peak = 0
        self.has_overflowed = False
        # The free chunks, in the order of a best fit.
        self._small: list[tuple[int, int, Chunk]] = []
        self._large: list[tuple[int, int, Chunk]] = []
        self._end = 0

    def allocate(self, size: int) -> Chunk:
        """`size` is a multiple of `GRANULE`."""
        is_small = size <= _MOST_SMALL
        pool = self._small if is_small else self._large
        index = bisect_left(pool, (size,))
        chunk = pool.pop(index)[2] if index < len(pool) else self._new_segment(size, pool)
        chunk.is_free = False
        if (spare := chunk.size - size) > (0 if is_small else _MOST_SMALL):
            rest = Chunk(spare, chunk.address + size, pool)
            rest.before, rest.after, rest.is_free = chunk, chunk.after, True
            if chunk.after is not None:
                chunk.after.before = rest
            chunk.size, chunk.after = size, rest
            insort(pool, (spare, rest.address, rest))
        return chunk

    def free(self, chunk: Chunk) -> None:
        pool = chunk.pool
        if (before := chunk.before) is not None and before.is_free:
            del pool[bisect_left(pool, (before.size, before.address))]
            chunk = _joined(before, chunk)
        if (after := chunk.after) is not None and after.is_free:
            del pool[bisect_left(pool, (after.size, after.address))]
            chunk = _joined(chunk, after)
        chunk.is_free = True
        insort(pool, (chunk.size, chunk.address, chunk))

    def empty_cache(self) -> None:
        """Give back each segment that is wholly free."""
        for pool in (self._small, self._large):
            split = [entry for entry in pool if entry[2].before or entry[2].after]
            self.reserved -= sum(entry[0] for entry in pool) - sum(entry[0] for entry in split)
            pool[:] = split

    def reserve(self, size: int) -> None:
        """Take this much more from the device, after emptying the cache if it is full."""
        if self.limit is not None and self.reserved + size > self.limit:
            self.empty_cache()
            self.has_overflowed |= self.reserved + size > self.limit
        self.reserved += size
        self.peak = max(self.peak, self.reserved)
        self.recent_peak = max(self.recent_peak, self.reserved)

    def _new_segment(self, request: int, pool: list[Any]) -> Chunk:
        if request < _LEAST_UNSHARED:
            size = _SMALL_SEGMENT if request <= _MOST_SMALL else _SHARED_SEGMENT
        else:
            size = -(-request // _SEGMENT_GRANULE) * _SEGMENT_GRANULE
        self.reserve(size)
        self._end += size
        return Chunk(size, self._end - size, pool)


def _joined(first: Chunk, second: Chunk) -> Chunk:
    first.size += second.size
    first.after = second.after
    if second.after is not None:
        second.after.before = first
    return first
