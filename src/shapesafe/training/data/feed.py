"""Grouping batches into steps, with all processes in step."""

import pickle
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import nn

from shapesafe.training.data import batches
from shapesafe.training.data.axes import Count
from shapesafe.training.data.batches import Batch
from shapesafe.training.data.digest import all_equal, digest
from shapesafe.training.data.shares import Share
from shapesafe.training.data.source import Piece, Preview, Source, divided
from shapesafe.training.data.weights import WeightCheck
from shapesafe.training.distributed.world import World


class Part(NamedTuple):
    """One batch of a step."""

    batch: Batch
    weight: float
    """Its fraction of the step's examples, over all processes. A filler's is 0."""
    size: float
    """The number of examples that its metrics stand for."""


class _Summary(NamedTuple):
    """What a process tells the others about the batches that it has read for a step."""

    counts: list[Count]
    fillers: list[bool]
    mark: str | None
    """A hash of the batches or of their rows, where that has to be compared."""


class Feed:
    """A source of which this process reads its share.

    Processes that use their batches whole get the right gradient whether or not their data is the
    same. Dividing a batch only saves work, so it is done only where it is known to be right.
    """

    def __init__(
        self, source: Source, world: World, model: nn.Module, shard_data: bool | None = None
    ) -> None:
        self.source, self._world, self._shard_data = source, world, shard_data
        self._trains = source.name == "data"
        self._weights = WeightCheck(source.name, model)
        self.has_own_data = world.size > 1 and (
            shard_data is False or (shard_data is None and any(world.gather(source.is_presharded)))
        )
        self._is_new = True
        self._first: Piece | None = None
        self._last: Batch = None

    def length(self) -> int | None:
        """The number of batches in the longest of the processes' passes, if that is known."""
        lengths = self._world.gather(self.source.length())
        return None if None in lengths else max(length or 0 for length in lengths)

    def ahead(self, limit: int | None) -> list[Preview]:
        """The other sizes among `limit` batches. Call it during the first step."""
        first, self._first = self._first, None
        return [] if first is None else self.source.ahead(first, limit)

    def steps(self, epoch: int, start: int, accumulate: int) -> Iterator[list[Part]]:
        """Every process gets as many batches as any other: one that runs out gets fillers."""
        source, world = self.source, self._world
        with world.together():
            source.begin(epoch, start)
        if world.size > 1 and self._is_new and source.divides == "indices":
            self._choose_share()
        pieces = source.read()
        while True:
            own: list[Piece] = []
            summaries = world.collect(lambda: self._read(pieces, accumulate, own))  # noqa: B023
            if not any(summary.counts for summary in summaries):
                return
            if self._is_new and own and self._trains and source.options.previews:
                self._first = own[0]
            parts = self._parts(own, summaries)
            self._is_new = False
            yield parts

    def _choose_share(self) -> None:
        source, world = self.source, self._world
        if not self.has_own_data and not self._shard_data:
            marks = (world.collect(identity) for identity in source.identities())
            self.has_own_data = not all(map(all_equal, marks))
        if not self.has_own_data:
            source.share = Share.of(world.rank, world.size, source.usual_size)

    def _read(self, pieces: Iterator[Piece], count: int, own: list[Piece]) -> _Summary:
        """Reads a step's batches into `own`. Their weights depend on the sizes of all of them."""
        for piece in pieces:
            if len(own) + 1 < count and self.source.may_reuse_memory:
                piece = piece._replace(batch=batches.copied(piece.batch))
            own.append(piece)
            if len(own) == count:
                break
        mark = None
        if self._world.size > 1:
            if self.source.divides == "indices" and not self.has_own_data:
                mark = "".join(piece.rows or "" for piece in own)
            elif self._is_new or not (self.has_own_data or self._shard_data):
                mark = digest([piece.batch for piece in own])
        return _Summary([piece.examples for piece in own], [piece.is_filler for piece in own], mark)

    def _parts(self, own: list[Piece], summaries: list[_Summary]) -> list[Part]:
        copies, counts = 1, [count for summary in summaries for count in summary.counts]
        total = sum(
            count.size
            for summary in summaries
            for count, is_filler in zip(summary.counts, summary.fillers, strict=True)
            if not is_filler
        )
        if not total:
            raise ValueError(f"{self.source.name} gave a batch with no examples in it.")
        is_shared = self._world.size > 1 and self._is_shared(summaries)
        self._weights.check(summaries[0].counts if is_shared else counts)
        if is_shared:
            if shares := self._divided(own):
                own, total = shares, total // self._world.size
            else:
                copies = self._world.size
        sizes = [0 if piece.is_filler else piece.examples.size for piece in own]
        parts = [
            Part(piece.batch, size / total, size / copies)
            for piece, size in zip(own, sizes, strict=True)
        ]
        lengths = [len(summary.counts) for summary in summaries]
        if self._world.size > 1 and own:
            self._last = own[-1].batch
        if min(lengths) < max(lengths):
            filler = self._filler(lender=lengths.index(max(lengths)))
            parts += [Part(filler, 0.0, 0.0)] * (max(lengths) - len(parts))
        return parts

    def _is_shared(self, summaries: list[_Summary]) -> bool:
        """Whether every process has read the same whole batches."""
        name, is_same = self.source.name, all_equal([summary.mark for summary in summaries])
        if self.has_own_data:
            if self._is_new and is_same and self._trains and not self.source.is_presharded:
                self._warn(
                    "every process begins with the same batch, but is taken to have data of its "
                    "own. If all have the same data, pass shard_data=True to divide the work."
                )
            return False
        if self.source.divides == "batches" and not self._shard_data:
            self.has_own_data = not is_same
            return is_same
        if self.source.divides == "batches":
            is_same = all(summary.counts == summaries[0].counts for summary in summaries) and (
                len({summary.mark for summary in summaries}) == 1
            )
        if not is_same:
            raise ValueError(
                f"the processes divide each batch of {name} among them, but have drawn different "
                "batches. If each has its own share of the data, pass shard_data=False."
            )
        return self.source.divides == "batches"

    def _divided(self, own: list[Piece]) -> list[Piece] | None:
        share = Share.of(self._world.rank, self._world.size, self.source.usual_size)
        shares = [part for piece in own if (part := divided(piece, share)) is not None]
        if len(shares) == len(own):
            self.source.share = share
            return shares
        problem = (
            "its shapes leave open which axis holds the examples, or it holds something that "
            "cannot be sliced. Pass batch_dim=0 if that is the first axis, batch_dim=1 for "
            "time-first batches, or give each process its own data."
        )
        if self._shard_data:
            raise ValueError(f"shard_data=True cannot divide a batch of data: {problem}")
        if self._is_new and self._trains:
            self._warn(f"every process works on the whole of a batch of data, since {problem}")
        return None

    def _filler(self, lender: int) -> Batch:
        """A batch of the process that has most left, so that a resumed run gets the same one."""
        lent = None
        if self._world.rank == lender:
            with suppress(pickle.PicklingError, AttributeError, TypeError):
                batch = batches.copied(batches.move(self._last, torch.device("cpu")))
                pickle.dumps(batch)
                lent = batch
        lent = self._world.broadcast(lent, lender)
        return self._last if lent is None else lent

    def _warn(self, message: str) -> None:
        if self._world.is_first:
            warnings.warn(message, stacklevel=1)
