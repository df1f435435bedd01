"""Tensors in memory, in batches. A batch is one gather from each, not a stack of single rows."""

from collections.abc import Callable, Iterator, Sequence

import torch

from shapesafe.training.data.axes import Count
from shapesafe.training.data.columns import Columns
from shapesafe.training.data.digest import digest
from shapesafe.training.data.randomness import derive_seed
from shapesafe.training.data.source import Piece, Preview, ReadOptions, Source, extremes


class TensorSource(Source):
    divides = "indices"

    def __init__(self, columns: Columns, options: ReadOptions, size: int, shuffle: bool) -> None:
        super().__init__(None, options)
        self._columns, self._size, self._shuffle = columns, size, shuffle
        self.usual_size = min(size, len(columns))

    def length(self) -> int:
        return -(-len(self._columns) // self._size)

    def description(self) -> dict[str, object]:
        return super().description() | {"the number of examples": len(self._columns)}

    def identities(self) -> Sequence[Callable[[], str | None]]:
        return [lambda: digest(len(self._columns)), lambda: digest(self._columns.whole())]

    def read(self) -> Iterator[Piece]:
        count = len(self._columns)
        if self._shuffle:
            generator = torch.Generator().manual_seed(derive_seed(self.seed, "order", self._epoch))
            order = torch.randperm(count, generator=generator, device="cpu")
        else:
            order = torch.arange(count, device="cpu")
        for first in range(self._start * self._size, count, self._size):
            rows = order[first : first + self._size]
            own = rows if self.share.count == 1 else rows[self.share.rows(len(rows))]
            size, is_idle = len(own), self.share.is_idle(len(rows))
            yield Piece(self._columns.rows(own), Count(size, size), is_filler=is_idle)

    def ahead(self, first: Piece, limit: int | None) -> list[Preview]:
        return self._previews(self._start, limit)

    def peek(self) -> list[Preview]:
        return self._previews(0, None)

    def _previews(self, start: int, limit: int | None) -> list[Preview]:
        def rows(place: int) -> range:
            whole = range(len(self._columns))[place * self._size : (place + 1) * self._size]
            return whole[self.share.rows(len(whole))]

        chosen = map(rows, extremes(self.length(), start, limit, lambda place: len(rows(place))))
        return [
            Preview(self._columns.rows(torch.tensor(each, device="cpu")), len(each))
            for each in chosen
        ]
