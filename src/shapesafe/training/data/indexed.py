"""Data that can be read by index. A resume skips, and a process shares, without loading a row."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from shapesafe.training.data.batches import Batch
from shapesafe.training.data.columns import Columns
from shapesafe.training.data.randomness import (
    PrivateRandom,
    derive_seed,
    globals_preserved,
    seed_globals,
)
from shapesafe.training.data.source import Piece, Source, extremes

Indices: TypeAlias = Tensor | list[Any]
Request: TypeAlias = tuple[int, Indices]
"""The seed under which to load one batch, and its rows."""


class IndexedSource(Source):
    @abstractmethod
    def _plan(self, epoch: int) -> Sequence[Indices]:
        """The rows of each batch of one pass."""

    @abstractmethod
    def _load(self, epoch: int, place: int, rows: Indices) -> Batch: ...

    def _load_all(self, epoch: int, batches: Iterable[tuple[int, Indices]]) -> Iterable[Batch]:
        return (self._load(epoch, place, rows) for place, rows in batches)

    def preview(self, epoch: int, start: int, limit: int | None) -> list[Batch]:
        before = self.state_dict()
        with globals_preserved(torch.device("cpu")):
            plan = self._open(epoch, start)
            places = extremes(plan, start, limit, len)
            batches = [self._load(epoch, place, self._own(plan[place])) for place in places]
        self.load_state_dict(before)
        return batches

    def read(self, epoch: int, start: int) -> Iterator[Piece]:
        plan = self._open(epoch, start)
        places = range(start, len(plan))
        batches = self._load_all(epoch, ((place, self._own(plan[place])) for place in places))
        for place, batch in zip(places, batches, strict=True):
            rows = plan[place]
            yield Piece(batch, self.share.is_idle(len(rows)), self._drawn(rows))

    def _drawn(self, rows: Indices) -> int | None:
        """How many examples go into this process's batch, where its first axis may not tell."""
        return None

    def _open(self, epoch: int, start: int) -> Sequence[Indices]:
        now = self._generator_states()
        self._begin_pass(epoch, start)
        plan = self._plan(epoch)
        if start:
            self._restore(now)
        if not plan:
            raise self._empty(epoch)
        return plan

    def _own(self, rows: Indices) -> Indices:
        return rows if self.share.count == 1 else rows[self.share.rows(len(rows))]


class TensorSource(IndexedSource):
    """Tensors in memory. A batch is one gather from each, not a stack of single rows."""

    def __init__(self, columns: Columns, name: str, seed: int, size: int, shuffle: bool) -> None:
        super().__init__(None, name, seed)
        self._columns, self._size, self._shuffle = columns, size, shuffle

    def length(self) -> int:
        return -(-len(self._columns) // self._size)

    def _plan(self, epoch: int) -> Sequence[Indices]:
        count = len(self._columns)
        generator = torch.Generator().manual_seed(derive_seed(self.seed, "order", epoch))
        if self._shuffle:
            order = torch.randperm(count, generator=generator, device="cpu")
        else:
            order = torch.arange(count, device="cpu")
        return _Chunks(order, self._size)

    def _load(self, epoch: int, place: int, rows: Indices) -> Batch:
        assert isinstance(rows, Tensor)
        return self._columns.rows(rows)


class LoaderSource(IndexedSource):
    """A DataLoader over an indexed dataset: its sampler, collation and workers, under our seeds.

    Each batch is loaded under a seed of its own, so that random augmentation does not depend on
    the worker that happens to do it, nor on what that worker loaded before.
    """

    def __init__(self, loader: DataLoader[Any], name: str, seed: int) -> None:
        super().__init__(loader, name, seed)
        assert loader.batch_sampler is not None
        self._loader, self._sampler = loader, loader.batch_sampler
        self._private = PrivateRandom(seed)
        self._batches = _SeededBatches(loader)
        self._requests: list[Request] = []
        self._workers = self._with_workers() if loader.num_workers or loader.pin_memory else None

    def length(self) -> int:
        return len(self._loader)

    def _plan(self, epoch: int) -> Sequence[Indices]:
        with globals_preserved(torch.device("cpu")):
            seed_globals(derive_seed(self.seed, "order", epoch))
            return [list(rows) for rows in self._sampler]

    def _drawn(self, rows: Indices) -> int:
        return len(self._own(rows))

    def _request(self, epoch: int, place: int, rows: Indices) -> Request:
        return derive_seed(self.seed, epoch, place, self.share.index), rows

    def _load(self, epoch: int, place: int, rows: Indices) -> Batch:
        with self._private:
            return self._batches[self._request(epoch, place, rows)]

    def _load_all(self, epoch: int, batches: Iterable[tuple[int, Indices]]) -> Iterable[Batch]:
        if self._workers is None:
            yield from super()._load_all(epoch, batches)
            return
        self._requests[:] = [self._request(epoch, place, rows) for place, rows in batches]
        loaded = iter(self._workers)
        for _ in self._requests:
            with self._private:
                batch = next(loaded)
            yield batch

    def _with_workers(self) -> DataLoader[Any]:
        loader = self._loader
        return DataLoader(
            self._batches,
            batch_size=None,
            sampler=self._requests,
            collate_fn=_unchanged,
            generator=torch.Generator(),  # or it would draw from the global one
            num_workers=loader.num_workers,
            pin_memory=loader.pin_memory,
            timeout=loader.timeout,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
            prefetch_factor=loader.prefetch_factor,
            persistent_workers=loader.persistent_workers,
        )


class _Chunks(Sequence[Indices]):
    """`order.split(size)`, without a tensor for every batch at once."""

    def __init__(self, order: Tensor, size: int) -> None:
        self._order, self._starts = order, range(0, len(order), size)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, place: Any) -> Any:
        start = self._starts[place]
        return self._order[start : start + self._starts.step]


class _SeededBatches(Dataset[Batch]):
    """A loader's collated batches, by request.

    Attributes are the dataset's own, for code that reaches it by `get_worker_info().dataset`.
    """

    def __init__(self, loader: DataLoader[Any]) -> None:
        vars(self).update(_dataset=loader.dataset, _collate=loader.collate_fn)

    def __getitem__(self, request: Request) -> Batch:
        seed, rows = request
        seed_globals(seed)
        if load_many := getattr(self._dataset, "__getitems__", None):
            return self._collate(load_many(rows))
        return self._collate([self._dataset[row] for row in rows])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # pickle asks before there is a dataset
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._dataset, name, value)


def _unchanged(batch: Batch) -> Batch:
    return batch
