"""Batches that are already in memory."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from torch import Tensor

from shapesafe.torch_compat.containers import map_instances
from shapesafe.training.data import batches
from shapesafe.training.data.batches import Batch
from shapesafe.training.data.source import Piece, Preview, ReadOptions, Source, divided, extremes


class ListSource(Source):
    divides = "batches"

    def __init__(self, data: Sequence[Batch], options: ReadOptions) -> None:
        super().__init__(data, options)
        if not data:
            raise self._empty()

    def length(self) -> int:
        return len(self._data)

    def description(self) -> dict[str, Any]:
        return super().description() | {"the size of the largest batch": self._largest}

    @cached_property
    def _largest(self) -> int:
        return max(self._piece(batch).examples.size for batch in self._data)

    def begin(self, epoch: int, start: int) -> None:
        super().begin(epoch, start)
        if not self._data:
            raise self._empty()
        self.usual_size = self._piece(self._data[0]).examples.size

    def read(self) -> Iterator[Piece]:
        place = self._start
        while place < len(self._data):  # a callback may add to it
            yield self._piece(self._handed_out(self._data[place]))
            place += 1

    def ahead(self, first: Piece, limit: int | None) -> list[Preview]:
        return self._previews(self._start, limit)

    def peek(self) -> list[Preview]:
        return self._previews(0, None)

    def _handed_out(self, batch: Batch) -> Batch:
        return batch

    def _previews(self, start: int, limit: int | None) -> list[Preview]:
        data = self._data
        places = extremes(len(data), start, limit, lambda at: batches.element_count(data[at]))
        pieces = (self._piece(data[place]) for place in places)
        own = (divided(piece, self.share) or piece for piece in pieces)
        return [Preview(piece.batch, piece.examples.size) for piece in own]


class WholeSource(ListSource):
    """The user's tensors as one batch. Each pass gets copies, since a loss may write to them."""

    def _handed_out(self, batch: Batch) -> Batch:
        return map_instances(_copied, batch, (Tensor,))


def _copied(tensor: Tensor) -> Tensor:
    """A leaf that requires grad stays one, and autograd refuses writes to it."""
    return tensor if tensor.requires_grad and tensor.is_leaf else tensor.clone()
