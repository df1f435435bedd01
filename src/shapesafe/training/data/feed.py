"""Grouping batches into steps, with all processes in step."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from shapesafe.training.data.batches import Batch, fingerprint, size_of
from shapesafe.training.data.source import Share, Source
from shapesafe.training.distributed.world import World


class Part(NamedTuple):
    """One batch of a step."""

    batch: Batch
    weight: float
    """Its fraction of the step's examples, over all processes. A filler's is 0."""
    drawn: int | None = None
    """As on `Piece`."""


class Feed:
    """A source of which this process reads its share, from `start` batches into `epoch` on."""

    def __init__(self, source: Source, world: World, epoch: int = 0, start: int = 0) -> None:
        self.source, self._world = source, world
        if world.size > 1:
            with world.together():
                self._spare = source.preview(epoch, start, 1)[0]
            # Where all processes see the same batch they divide it. Else each has its own data.
            marks = world.gather((source.length(), fingerprint(self._spare)))
            if len(set(marks)) == 1 and not source.is_presharded:
                # Batch norm cannot train on one row, so none gets one unless all usually do.
                least = 2 if size_of(self._spare) >= 2 * world.size else 1
                source.share = Share(world.rank, world.size, least)
                self._spare = source.preview(epoch, start, 1)[0]

    def length(self) -> int | None:
        """The number of batches in the longest of the processes' passes, if that is known."""
        lengths = self._world.gather(self.source.length())
        return None if None in lengths else max(length or 0 for length in lengths)

    def steps(self, epoch: int, start: int, accumulate: int) -> Iterator[list[Part]]:
        """Every process gets as many batches as any other: one that runs out gets fillers."""
        pieces = self.source.read(epoch, start)
        while True:
            own = list(islice(pieces, accumulate))
            sizes = [0 if piece.is_filler else size_of(piece.batch, piece.drawn) for piece in own]
            all_sizes = self._world.gather(sizes)
            if not (count := max(map(len, all_sizes))):
                return
            if not (total := sum(map(sum, all_sizes))):
                raise ValueError(f"{self.source.name} gave a batch with no examples in it.")
            parts = [
                Part(piece.batch, size / total, piece.drawn)
                for piece, size in zip(own, sizes, strict=True)
            ]
            yield parts + [Part(self._spare, 0.0) for _ in range(count - len(parts))]
