"""Data that can only be iterated. A resume replays the pass up to where it stopped."""

import warnings
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from shapesafe.params.structures import map_tensors
from shapesafe.training.data import batches
from shapesafe.training.data.batches import Batch
from shapesafe.training.data.randomness import PrivateRandom, derive_seed, globals_preserved
from shapesafe.training.data.source import Piece, Source, count_of, extremes

_END = object()


class StreamSource(Source):
    def __init__(self, data: Iterable[Batch], name: str, seed: int) -> None:
        super().__init__(data, name, seed)
        self._data = data
        self.is_reusable = not isinstance(data, Iterator)
        # A preview opens the real pass and keeps it, since a second opening might give less.
        self._previewed: tuple[Batch, Iterator[Batch]] | None = None
        self._private = PrivateRandom(seed)

    def length(self) -> int | None:
        # The length of a loader over a stream is a guess: each worker ends on a short batch.
        return len(self._data) if isinstance(self._data, list | tuple) else None

    def estimate(self) -> int | None:
        return count_of(self._data)

    def preview(self, epoch: int, start: int, limit: int | None) -> list[Batch]:
        if isinstance(self._data, list | tuple) and self._data:
            places = extremes(self._data, start, limit, batches.element_count)
            return [self._own(self._data[place]).batch for place in places]
        first, _ = self._previewed = self._previewed or self._open(epoch, start)
        ahead = [first, *self._short_batch(first, start, limit)]
        return [self._own(batch).batch for batch in ahead]

    def read(self, epoch: int, start: int) -> Iterator[Piece]:
        _, remaining = self._previewed or self._open(epoch, start)
        self._previewed = None
        while True:
            with self._private:
                batch = next(remaining, _END)
            if batch is _END:
                return
            yield self._own(batch)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        return state | {"now": state["at_pass_start"]} if self._previewed else state

    @globals_preserved(torch.device("cpu"))
    def _open(self, epoch: int, start: int) -> tuple[Batch, Iterator[Batch]]:
        """The first batch of a pass, and its batches from `start` on."""
        self._begin_pass(epoch, start)
        self._private = PrivateRandom(derive_seed(self.seed, epoch))
        with self._private:
            rest = iter(self._data)
            first = next(rest, _END)
        if first is _END:
            raise self._empty(epoch)
        remaining = chain([first], rest)
        for _ in range(start):
            with self._private:
                next(remaining, None)
        return first, remaining

    def _short_batch(self, first: Batch, start: int, limit: int | None) -> list[Batch]:
        """A stand-in for the last batch of a loader that knows how many examples it has."""
        loader = self._data
        if not isinstance(loader, DataLoader) or not loader.batch_size or loader.drop_last:
            return []
        if not isinstance(loader.dataset, IterableDataset):
            count = count_of(loader.sampler)
        else:  # each worker ends on a short batch of its own
            count = count_of(loader.dataset) if loader.num_workers <= 1 else None
        if count is None or batches.size_of(first) != loader.batch_size:
            return []
        full, rest = divmod(count, loader.batch_size)
        is_reached = limit is None or start + limit > full
        if rest and is_reached and batches.is_divisible(first):
            return [batches.take(first, slice(rest))]
        return []

    def _own(self, batch: Batch) -> Piece:
        if self.share.count == 1:
            return Piece(batch)
        if not batches.is_divisible(batch):
            warnings.warn(
                f"every process works on whole batches of {self.name}, since their tensors have no "
                "common first axis to divide. Give each process its own data to go faster.",
                stacklevel=1,
            )
            return Piece(batch)
        size = batches.size_of(batch)
        return Piece(batches.take(batch, self.share.rows(size)), self.share.is_idle(size))


class WholeSource(StreamSource):
    """The user's tensors as one batch. Each pass gets copies, since a loss may write to them."""

    def read(self, epoch: int, start: int) -> Iterator[Piece]:
        for piece in super().read(epoch, start):
            yield piece._replace(batch=map_tensors(_copied, piece.batch))


def _copied(tensor: Tensor) -> Tensor:
    """A leaf that requires grad stays one, and autograd refuses writes to it."""
    return tensor if tensor.requires_grad and tensor.is_leaf else tensor.clone()
