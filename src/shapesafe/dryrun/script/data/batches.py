"""The iterator that a `DataLoader` gives in a dry run, whose batches can be skipped."""

from collections import deque
from collections.abc import Callable, Iterator, Sized
from contextlib import suppress
from itertools import chain, islice
from typing import Any, Final, Self

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from shapesafe.dryrun.script.data.lookahead import Lookahead, SeenTypes
from shapesafe.dryrun.script.data.workers import Worker
from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.dryrun.sites import Site, current_site
from shapesafe.torch_compat import scripts
from shapesafe.torch_compat.containers import map_nested

_RECENT_ITERATORS: Final = 4
_MOST_BATCHES_PASSED: Final = 10_000_000
_MOST_BATCH_SIZES: Final = 8
_STREAM_SAMPLES_READ: Final = 20_000


class LoaderCoverage:
    """How much of one loader's data the run has read."""

    def __init__(self, loader: DataLoader[Any], fetched: set[int]) -> None:
        self.loader = loader
        self.site: Site | None = current_site()
        self.passes = 0
        self.has_ended = False
        self.read = 0
        self.skipped: deque[Any] = deque()
        """The indices of each batch that the first pass skipped."""
        self.first_indices: Any = None
        self.latest_indices: Any = None
        self.latest_batch: Any = None
        self.sizes: set[int] = set()
        self.drawn = 0
        """The samples in `skipped`."""
        self.fetched = fetched
        """The indices that workers have read of its dataset, for any loader."""
        self.types = SeenTypes()

    @property
    def has_unread(self) -> bool:
        """False once a sampler that draws with replacement has given the dataset's worth."""
        dataset = self.loader.dataset
        return not isinstance(dataset, Sized) or self.read + self.drawn < len(dataset)


class Batches:
    def __init__(
        self,
        coverage: LoaderCoverage,
        progress: LoopProgress,
        session: ScriptSession,
        look_ahead: Callable[[LoaderCoverage, Worker, Iterator[Any]], Lookahead],
    ) -> None:
        loader = coverage.loader
        self._look_ahead = look_ahead
        self._lookahead: Lookahead | None = None
        self._lookahead_from = 0
        self.position = self.tick = 0
        self.coverage, self._progress = coverage, progress
        self._is_first_pass, coverage.passes = not coverage.passes, coverage.passes + 1
        self._is_stream = isinstance(loader.dataset, IterableDataset)
        self._indices = iter(scripts.index_sampler(loader))
        # As torch draws the workers' seed, so that the shuffle is the real run's.
        torch.empty((), dtype=torch.int64, device="cpu").random_(generator=loader.generator)
        self._length = None
        if not self._is_stream:
            with suppress(TypeError):
                self._length = len(loader)
        count = max(loader.num_workers, 1) if self._is_stream else 1
        self._workers = deque(
            Worker(loader, number, session, coverage.fetched) for number in range(count)
        )
        self._size = self._streamed = 0
        self._batch: Any = None

    @property
    def remaining(self) -> int | None:
        return None if self._length is None else self._length - self.position

    @property
    def has_ended_before(self) -> bool:
        return self.coverage.has_ended

    def __len__(self) -> int:
        return len(self.coverage.loader)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        indices, progress = next(self._indices), self._progress
        self.position += 1
        self.tick = progress.tick
        if not progress.batches or progress.batches[-1] is not self:
            others = [batches for batches in progress.batches if batches is not self]
            progress.batches[:] = [*others[-_RECENT_ITERATORS:], self]
        if progress.is_skipping and self._can_skip(indices):
            self._note_skipped(indices, self._is_looked_at)
            progress.has_repeated = True
            return _shallow_copy(self._batch)
        was_loading, progress.is_loading = progress.is_loading, True
        try:
            batch = self._read(indices)
            self._batch = self.coverage.latest_batch = _shallow_copy(batch)
        finally:
            progress.is_loading = was_loading
        return batch

    def pass_over(self, count: int) -> None:
        """Drop so many batches, but not the last."""
        if self.remaining is not None and (count := min(count, self.remaining - 1)) > 0:
            # Where an all but endless loader stands does not matter.
            is_endless = self.remaining > _MOST_BATCHES_PASSED
            for indices in islice(self._indices, count):
                self.position += 1
                self._note_skipped(indices)
                if is_endless and not self.coverage.has_unread:
                    break

    @property
    def _is_looked_at(self) -> bool:
        return (
            self._lookahead is not None
            and self.position - self._lookahead_from < self._lookahead.read
        )

    def _is_odd(self, indices: Any) -> bool:
        if not self._is_first_pass:
            return False
        if self._lookahead is None:
            ahead = chain([indices], self._indices)
            self._lookahead = self._look_ahead(self.coverage, self._workers[0], ahead)
            self._lookahead_from = self.position
        return self.position - self._lookahead_from in self._lookahead.odd

    def _note_skipped(self, indices: Any, is_read: bool = False) -> None:
        if is_read:
            self.coverage.read += batch_size(indices) * self.coverage.has_unread
        elif self._is_first_pass and not self._is_stream and self.coverage.has_unread:
            self.coverage.skipped.append(indices)
            self.coverage.drawn += batch_size(indices)

    def _can_skip(self, indices: Any) -> bool:
        if self._batch is None:
            return False
        if self._is_stream:  # Only reading finds its end.
            return self._progress.may_repeat_streams and self._streamed > _STREAM_SAMPLES_READ
        sizes = self.coverage.sizes
        is_new_size = batch_size(indices) not in sizes and len(sizes) < _MOST_BATCH_SIZES
        is_new = is_new_size or (self.remaining != 0 and self._is_odd(indices))
        if is_new or (self.remaining == 0 and not self.coverage.has_ended):
            self._progress.met_last_batch = True
        return not (is_new or self.remaining == 0)

    def _read(self, indices: Any) -> Any:
        coverage, self._size = self.coverage, batch_size(indices)
        coverage.sizes.add(self._size)
        coverage.latest_indices = indices
        coverage.has_ended |= self.remaining == 0
        if coverage.first_indices is None:
            coverage.first_indices = indices
        while self._workers:
            try:
                batch = self._workers[0].read(indices)
            except StopIteration:
                self._workers.popleft()
            else:
                self._workers.rotate(-1)
                self._streamed += self._size
                self._progress.samples += self._size
                if self._is_first_pass:
                    coverage.read += self._size
                    coverage.types.add(batch)
                return batch
        raise StopIteration

    def __str__(self) -> str:
        if self.remaining == 0:
            return f"last batch of {self._size}"
        return f"batch {self.position}" + (f" of {self._length}" if self._length else "")


def _shallow_copy(batch: Any) -> Any:
    """Return one that keeps its keys and shapes, whatever the script does to the original."""
    with suppress(Exception):  # A container of the user's may not be possible to rebuild.
        return map_nested(lambda leaf: leaf.detach() if _is_plain(leaf) else leaf, batch)
    return batch


def _is_plain(leaf: object) -> bool:
    return type(leaf) is Tensor and not leaf.requires_grad


def batch_size(indices: Any) -> int:
    return len(indices) if isinstance(indices, list) else 1
