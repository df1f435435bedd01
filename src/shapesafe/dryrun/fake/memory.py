"""Fake storage, and the ledger of how much of it is alive."""

import torch
from torch import UntypedStorage

from shapesafe.dryrun.fake.devices import is_accelerator
from shapesafe.dryrun.sites import Site

_CUDA_GRANULE = 512


class Ledger:
    """Bytes in use on one device. `clock` counts allocations, on any device."""

    def __init__(self, place: torch.device) -> None:
        self.place = place
        self._granule = _CUDA_GRANULE if is_accelerator(place) else 1
        self.used = self.peak = self.peak_time = self.clock = 0

    def allocate(self, nbytes: int, place: torch.device) -> int:
        """Return the bytes charged."""
        self.clock += 1
        if place != self.place:
            return 0
        charged = -(-nbytes // self._granule) * self._granule
        self.used += charged
        if self.used > self.peak:
            self.peak, self.peak_time = self.used, self.clock
        return charged

    def reset_peak(self) -> None:
        self.peak, self.peak_time = self.used, self.clock


class Block:
    """The storage that a tensor and its views share."""

    values: UntypedStorage | None = None
    """Real bytes, for small tensors that follow from constants or from the batch's integers."""
    is_made_up: bool = False
    """Whether `values` are only plausible ones."""
    bounds: tuple[int, int] | None = None
    """The least and the greatest value that integers without `values` can have."""
    sums_to_one: bool = False
    """Whether it holds probabilities."""
    has_made_up_size: bool = False
    """Whether the size of an axis follows from values that the run does not have."""
    repeats: "Block | None" = None
    """The memory of the copies that skipped iterations would have kept."""
    layout: torch.layout = torch.strided
    sent_to_cpu: Site | None = None
    """Where a device variable, which might name a GPU on another machine, put it on the CPU."""

    def __init__(
        self, nbytes: int, place: torch.device, ledger: Ledger, origin: Site | None
    ) -> None:
        self.nbytes = nbytes
        self.origin = origin
        self.ledger = ledger
        self.charged = ledger.allocate(nbytes, place)
        self.born = ledger.clock

    def address(self) -> int:
        """Its own, and beyond all real memory."""
        return (1 << 62) + id(self)

    def __del__(self) -> None:
        # An interrupt can arrive before the block was charged.
        if charged := vars(self).get("charged"):
            self.ledger.used -= charged
