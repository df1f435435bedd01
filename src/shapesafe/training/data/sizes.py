"""The sizes of a DataLoader's batches, worked out without loading one."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
)

from shapesafe.training.data.components import attributes_preserved, components
from shapesafe.training.data.isolated import read_isolated
from shapesafe.training.data.randomness import PrivateRandom
from shapesafe.training.data.source import count_of, extremes

_SCAN = 100_000  # batches of a sampler that has to be run


@dataclass(frozen=True)
class BatchSizes:
    length: int = 0
    """The number of batches in a pass, or 0 if their sizes are not known."""
    size_at: Callable[[int], int] = int

    def among(self, start: int, limit: int | None) -> list[int]:
        """Those of the first, last, smallest and largest of `limit` batches from `start` on."""
        places = extremes(self.length, start, limit, self.size_at) if self.length else []
        return list(map(self.size_at, places))


def batch_sizes(loader: DataLoader[Any], seed: int) -> BatchSizes:
    """Call this before the pass is opened, with the seed under which its sampler will run."""
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    if isinstance(loader.dataset, IterableDataset):
        count = count_of(loader.dataset) if loader.num_workers <= 1 else None
        return _in_chunks(count, loader)
    if type(sampler) is BatchSampler:
        return _in_chunks(count_of(sampler.sampler), sampler)
    if (count_of(sampler) or _SCAN + 1) > _SCAN:
        return BatchSizes()
    if isinstance(sampler, list | tuple):
        sizes = _listed(sampler, seed)
    elif loader.batch_sampler is None and type(sampler) in (SequentialSampler, RandomSampler):
        sizes = []  # single indices
    else:
        sizes = read_isolated(
            lambda: _listed(sampler, seed), lambda: _listed_by_copy(sampler, loader.dataset, seed)
        )
    return BatchSizes(len(sizes), sizes.__getitem__)


def likely_last_sizes(loader: DataLoader[Any], start: int, limit: int | None) -> list[int]:
    """Each worker ends on a short batch. These are their sizes if they share a stream evenly."""
    count, size, workers = count_of(loader.dataset), loader.batch_size, loader.num_workers
    if not isinstance(loader.dataset, IterableDataset) or workers <= 1 or not count or not size:
        return []
    if loader.drop_last or (limit is not None and (start + limit) * size < count):
        return []
    return sorted({count // workers % size, -(-count // workers) % size} - {0})


def _in_chunks(count: int | None, batching: Any) -> BatchSizes:
    size = batching.batch_size
    if not count or not size:
        return BatchSizes()
    length = count // size if batching.drop_last else -(-count // size)
    return BatchSizes(length, lambda place: min(size, count - place * size))


def _listed(sampler: Any, seed: int) -> list[int]:
    with PrivateRandom.as_seeded(seed):
        return [
            len(rows)
            for rows in islice(sampler, _SCAN)
            if isinstance(rows, list) or getattr(rows, "ndim", 0) == 1
        ]


def _listed_by_copy(sampler: Any, dataset: object, seed: int) -> list[int]:
    """Runs a copy of the sampler, as the sampler itself may have state."""
    datasets = components(dataset)
    try:
        with attributes_preserved([sampler, *datasets]):
            return _listed(copy.deepcopy(sampler, {id(each): each for each in datasets}), seed)
    except Exception:  # it cannot be copied, or cannot run before its turn
        return []
