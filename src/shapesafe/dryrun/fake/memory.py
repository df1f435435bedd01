"""Fake storage, and the ledger of how much of it is alive."""

import threading
import weakref

import torch
from torch import UntypedStorage

from shapesafe.dryrun.fake.allocator import GRANULE, CachingAllocator, Chunk
from shapesafe.dryrun.fake.devices import is_accelerator
from shapesafe.dryrun.sites import Site


class Ledger:
    """Bytes in use on one device. `clock` counts allocations, on any device."""

    def __init__(self, place: torch.device) -> None:
        self.place = place
        self.used = self.peak = self.peak_time = self.clock = 0
        self.recent_peak = 0
        """Since the script last reset torch's statistics."""
        self.unchecked_peak = 0
        """Since it was last held against the GPU's size."""
        self.is_paused = False
        """While it is, new blocks take nothing."""
        self.allocator = CachingAllocator()
        self._is_gpu = is_accelerator(place)
        self._live: dict[int, weakref.ref[Block]] = {}
        # A block can die in any thread, or in the middle of an allocation.
        self._freed: list[Chunk | int] = []
        self._lock = threading.RLock()

    def charge(self, block: "Block", place: torch.device) -> None:
        block.born = self.clock = self.clock + 1
        if place != self.place or self.is_paused or not (size := block.nbytes):
            return
        if self._is_gpu:
            size = -(-size // GRANULE) * GRANULE
            with self._lock:
                self._collect()
                if isinstance(block, Repeats):
                    self.allocator.reserve(size)
                else:
                    block.chunk = self.allocator.allocate(size)
                    size = block.chunk.size  # torch counts a rest that it does not split off.
            self._live[id(block)] = weakref.ref(block)
        block.charged = size
        used = self.used = self.used + size
        if used > self.unchecked_peak:
            self.unchecked_peak = used
        if used > self.recent_peak:
            self.recent_peak = used
            if used > self.peak:
                self.peak, self.peak_time = used, self.clock

    def release(self, block: "Block") -> None:
        size, block.charged = block.charged, 0
        self.used -= size
        if self._live.pop(id(block), None) is not None:
            self._freed.append(block.chunk or size)

    def _collect(self) -> None:
        while self._freed:
            if isinstance(freed := self._freed.pop(), int):
                self.allocator.reserved -= freed
            else:
                self.allocator.free(freed)

    def empty_cache(self) -> None:
        with self._lock:
            self._collect()
            self.allocator.empty_cache()

    def blocks(self) -> list["Block"]:
        """Return those that take memory on a GPU."""
        return [block for ref in self._live.copy().values() if (block := ref()) is not None]

    def reset_peak(self) -> None:
        self.peak, self.recent_peak, self.peak_time = self.used, self.used, self.clock


class Block:
    """The storage that a tensor and its views share."""

    values: UntypedStorage | None = None
    """Real bytes, for small tensors that follow from constants or from the batch's integers."""
    is_made_up: bool = False
    """Whether `values` are only plausible ones."""
    bounds: tuple[int, int] | None = None
    """The least and the greatest value that integers without `values` can have."""
    extremes: tuple[float, float] | None = None
    """The least and the greatest value that floats without `values` do have."""
    sums_to_one: bool = False
    """Whether it holds probabilities."""
    is_log_softmax: bool = False
    has_made_up_size: bool = False
    """Whether the size of an axis follows from values that the run does not have."""
    repeats: "Repeats | None" = None
    """The memory of the copies that skipped iterations would have kept."""
    layout: torch.layout = torch.strided
    sent_to_cpu: Site | None = None
    """Where a device variable, which might name a GPU on another machine, put it on the CPU."""

    charged = born = 0
    chunk: Chunk | None = None

    def __init__(
        self, nbytes: int, place: torch.device, ledger: Ledger, origin: Site | None
    ) -> None:
        self.nbytes = nbytes
        self.origin = origin
        self.ledger = ledger
        ledger.charge(self, place)

    def address(self) -> int:
        """Its own, and beyond all real memory."""
        return (1 << 62) + id(self)

    def __del__(self) -> None:
        if self.charged:
            self.ledger.release(self)


class Repeats(Block):
    """Stands for many copies of a block, for as long as that lives. It lies in no segment."""

    doubt: str | None = None
    """Why the real run may keep fewer."""

    def __init__(self, original: Block, nbytes: int, earlier: Block | None = None) -> None:
        super().__init__(nbytes, original.ledger.place, original.ledger, original.origin)
        self.copies = max(round(nbytes / original.charged), 1)
        self.born, self.layout = original.born, original.layout
        self.has_made_up_size = original.has_made_up_size
        self._earlier = None if earlier is None else weakref.ref(earlier)
        self.repeats, original.repeats = original.repeats, self

    @property
    def is_being_replaced(self) -> bool:
        """Whether their container has dropped an older item, as a queue does."""
        return self._earlier is not None and self._earlier() is None
