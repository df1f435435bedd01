"""The iterator that a `DataLoader` gives in a dry run.

Workers run in this process, one after another, so a fault in a dataset has its own traceback and a
skipped batch is never read.
"""

import copy
import multiprocessing
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import Any, Final, Self

import torch
from torch.utils.data import DataLoader, IterableDataset

from shapesafe.dryrun.fake.errors import Refusal
from shapesafe.dryrun.fake.tensor import fakes_in
from shapesafe.dryrun.script.data.lookahead import Forms, Outlook
from shapesafe.dryrun.script.loops.progress import Progress
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.dryrun.sites import Site, current_site
from shapesafe.torch_compat import scripts

_RECENT_ITERATORS: Final = 4
_MOST_BATCHES_PASSED: Final = 10_000_000
_MOST_BATCH_SIZES: Final = 8
_STREAM_SAMPLES_READ: Final = 20_000


class Worker:
    """Reads batches as one of a loader's workers would, or as the main process if it has none."""

    def __init__(self, loader: DataLoader[Any], number: int, session: ScriptSession) -> None:
        self._loader, self._session = loader, session
        self._info = None
        dataset = loader.dataset
        if loader.num_workers:
            needs_own = loader.worker_init_fn is not None or isinstance(dataset, IterableDataset)
            dataset = copy.copy(dataset) if needs_own else dataset
            self._info = scripts.worker_info(number, loader.num_workers, dataset)
        with self._working():
            if self._info is not None and loader.worker_init_fn is not None:
                loader.worker_init_fn(number)
            self._fetcher = scripts.fetcher(loader, dataset, lambda samples: samples)

    @contextmanager
    def _working(self) -> Iterator[None]:
        if self._info is None:
            yield
            return
        context = self._loader.multiprocessing_context or multiprocessing
        method = context.get_start_method(allow_none=True)
        forks = method == "fork" or (method is None and sys.version_info < (3, 14))
        self._session.is_in_forked_worker = forks and sys.platform == "linux"
        try:
            with scripts.as_worker(self._info):
                yield
        finally:
            self._session.is_in_forked_worker = False

    def read(self, indices: Any) -> Any:
        with self._working():
            samples = self._fetcher.fetch(indices)
            try:
                with scripts.as_worker(None):  # or it would collate into shared memory
                    batch = self._loader.collate_fn(samples)
            except Exception as error:
                _explain_collation(error, samples, indices)
                raise
        if self._loader.pin_memory and any(t.spec.on_accelerator for t in fakes_in(batch)):
            raise Refusal("cannot pin a batch that is on the GPU. Set pin_memory=False", "device")
        return batch


def _explain_collation(error: Exception, samples: Any, indices: Any) -> None:
    """Name the sample that differs from the others."""
    if not isinstance(indices, list) or not isinstance(samples, list) or None in indices:
        return
    forms = [str(_form(sample)) for sample in samples]
    odd, usual = min(forms, key=forms.count), max(forms, key=forms.count)
    if odd == usual:
        odd = next((form for form in forms if form != usual), usual)
    if odd != usual:
        error.add_note(f"dataset[{indices[forms.index(odd)]}] is {odd}")
        error.add_note(f"dataset[{indices[forms.index(usual)]}] is {usual}")


def _form(sample: Any) -> str:
    if isinstance(sample, tuple | list) and len(sample) <= _MOST_BATCH_SIZES:
        return f"({', '.join(map(_form, sample))})"
    if isinstance(sample, dict):
        return "{" + ", ".join(f"{key!r}: {_form(value)}" for key, value in sample.items()) + "}"
    if getattr(sample, "ndim", 0):
        return f"{str(sample.dtype).removeprefix('torch.')}{list(sample.shape)}"
    return f"list[{len(sample)}]" if isinstance(sample, list) else type(sample).__name__


class Coverage:
    """How much of one loader's data the run has read."""

    def __init__(self, loader: DataLoader[Any]) -> None:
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
        self.forms = Forms()

    @property
    def has_unread(self) -> bool:
        """False once a sampler that draws with replacement has given the dataset's worth."""
        dataset = self.loader.dataset
        return not isinstance(dataset, Sized) or self.read + self.drawn < len(dataset)


class Batches:
    def __init__(
        self,
        coverage: Coverage,
        progress: Progress,
        session: ScriptSession,
        look_ahead: Callable[[Coverage, Worker, Iterator[Any]], Outlook],
    ) -> None:
        loader = coverage.loader
        self._look_ahead = look_ahead
        self._outlook: Outlook | None = None
        self._outlook_from = 0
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
        self._workers = deque(Worker(loader, number, session) for number in range(count))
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
            return self._batch
        was_loading, progress.is_loading = progress.is_loading, True
        try:
            self._batch = self.coverage.latest_batch = self._read(indices)
        finally:
            progress.is_loading = was_loading
        return self._batch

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
        return self._outlook is not None and self.position - self._outlook_from < self._outlook.read

    def _is_odd(self, indices: Any) -> bool:
        if not self._is_first_pass:
            return False
        if self._outlook is None:
            ahead = chain([indices], self._indices)
            self._outlook = self._look_ahead(self.coverage, self._workers[0], ahead)
            self._outlook_from = self.position
        return self.position - self._outlook_from in self._outlook.odd

    def _note_skipped(self, indices: Any, is_read: bool = False) -> None:
        if is_read:
            self.coverage.read += size_of(indices) * self.coverage.has_unread
        elif self._is_first_pass and not self._is_stream and self.coverage.has_unread:
            self.coverage.skipped.append(indices)
            self.coverage.drawn += size_of(indices)

    def _can_skip(self, indices: Any) -> bool:
        if self._batch is None:
            return False
        if self._is_stream:  # Only reading finds its end.
            return self._progress.may_repeat_streams and self._streamed > _STREAM_SAMPLES_READ
        sizes = self.coverage.sizes
        is_new_size = size_of(indices) not in sizes and len(sizes) < _MOST_BATCH_SIZES
        is_new = is_new_size or (self.remaining != 0 and self._is_odd(indices))
        if is_new or (self.remaining == 0 and not self.coverage.has_ended):
            self._progress.met_last_batch = True
        return not (is_new or self.remaining == 0)

    def _read(self, indices: Any) -> Any:
        coverage, self._size = self.coverage, size_of(indices)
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
                    coverage.forms.add(batch)
                return batch
        raise StopIteration

    def __str__(self) -> str:
        if self.remaining == 0:
            return f"last batch of {self._size}"
        return f"batch {self.position}" + (f" of {self._length}" if self._length else "")


def size_of(indices: Any) -> int:
    return len(indices) if isinstance(indices, list) else 1
