"""A DataLoader over an indexed dataset. A resume skips, and a process shares, without loading."""

import copy
import inspect
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate, get_worker_info

from shapesafe.dryrun.model.isolation.closures import named_variables
from shapesafe.dryrun.model.isolation.generators import generator_state, set_generator_state
from shapesafe.torch_compat.loading import set_worker_dataset
from shapesafe.training.data import axes, components
from shapesafe.training.data.batches import Batch
from shapesafe.training.data.digest import digest
from shapesafe.training.data.isolated import read_isolated
from shapesafe.training.data.own_state import has_state, load_state, state_of
from shapesafe.training.data.randomness import PrivateRandom, derive_seed, seed_globals
from shapesafe.training.data.sizes import BatchSizes, batch_sizes
from shapesafe.training.data.source import Piece, Preview, ReadOptions, Source, count_of, resized

Rows: TypeAlias = Any
"""A batch's indices: a list, or the tensor or array that the sampler gave."""


class BatchRequest(NamedTuple):
    """One batch to load."""

    rows: Rows
    seed: int
    epoch: int | None
    epoch_seed: int


class LoaderSource(Source):
    """The loader's sampler, collation and workers, under our seeds.

    Each batch is loaded under a seed of its own, so that random augmentation does not depend on
    the worker that happens to do it, nor on what that worker loaded before.
    """

    divides = "indices"

    def __init__(self, loader: DataLoader[Any], options: ReadOptions) -> None:
        super().__init__(loader, options)
        self._loader = loader
        self._datasets = components.components(loader.dataset)
        self._stateful = [each for each in self._datasets if options.saves and has_state(each)]
        self._private = PrivateRandom(self.seed)
        self._batches = _SeededBatches(loader)
        self._take_collation()
        self._requests = _Requests()
        self._base_seeds = torch.Generator()
        self._workers = None
        if loader.num_workers or loader.pin_memory:
            self._workers = self._with_workers(self._requests, loader.num_workers, keep=True)
        self._plan: Iterator[Rows] = iter(())
        self._first_rows: Rows = []
        self._sizes: BatchSizes | None = None
        self._saved: dict[str, Any] | None = None
        self._has_drawn_seed = True

    def length(self) -> int:
        return len(self._loader)

    def description(self) -> dict[str, object]:
        loader = self._loader
        sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler)
        return super().description() | {
            "the loader's batch size": getattr(loader.batch_sampler, "batch_size", None),
            "the number of examples": count_of(loader.dataset),
            "the sampler": type(sampler).__name__,
        }

    @property
    def is_inert(self) -> bool:
        return self._stacks and not any(map(components.is_users, self.components))

    def gives_batches_like(self, other: Source) -> bool:
        """Whether both read the same datasets, as the two sides of a split do."""
        if not isinstance(other, LoaderSource):
            return False
        ours, theirs = (
            {id(each) for each in source._datasets if components.is_users(each)}
            for source in (self, other)
        )
        return ours == theirs and self._loader.collate_fn is other._loader.collate_fn

    def begin(self, epoch: int, start: int) -> None:
        saved, self._saved = self._saved, None
        self._take_collation()
        if saved is not None and not start:
            self._load_datasets(saved)
        # The sampler runs again from the start of the pass, but the datasets go on from here.
        loading = [*self._datasets, self._loader.collate_fn] if start else []
        own = [(each, generator_state(each)) for each in components.generators_of(loading)]
        super().begin(epoch, start)
        self._has_drawn_seed = saved is None or not start or saved.get("has_drawn_seed", False)
        self._seed_workers()
        self._batches.epoch = self._request_epoch()
        if self.options.previews and self._sizes is None:
            self._sizes = batch_sizes(self._loader, self._order_seed())
        plan = _sampled(self._loader.batch_sampler, self._order_seed())
        with self._private:
            first = list(islice(plan, 1))
            self._plan = chain(first, plan)
            deque(islice(self._plan, start), maxlen=0)
        if not first:
            raise self._empty()
        self._first_rows, self.usual_size = first[0], len(first[0])
        if start:
            for generator, state in own:
                set_generator_state(generator, state)
            if saved is not None:
                self._load_datasets(saved)

    def identities(self) -> Sequence[Callable[[], str | None]]:
        loader = self._loader
        return [
            lambda: digest((len(loader), self._first_rows)),
            lambda: digest((loader.dataset, loader.collate_fn, self._outer_values())),
            # What it reads may still depend on the rank, through a function that it calls.
            lambda: digest(self._load_isolated(self._first_rows)),
        ]

    def read(self) -> Iterator[Piece]:
        planned: deque[tuple[Rows, BatchRequest]] = deque()

        def requests() -> Iterator[BatchRequest]:
            for place, rows in enumerate(self._plan, self._start):
                seed = derive_seed(self.seed, self._epoch, place, self.options.rank)
                request = self._request(rows[self.share.rows(len(rows))], seed)
                planned.append((rows, request))
                yield request

        loaded: Iterator[Batch]
        if self._workers is None:
            loaded = (self._batches[request] for request in requests())
        else:
            pending = requests()
            self._requests.pending = weakref.ref(pending)
            with self._private:
                loaded = iter(self._workers)
        while True:
            with self._private:
                batches = list(islice(loaded, 1))
            if not batches:
                return
            rows, request = planned.popleft()
            yield self._piece(batches[0], drawn=len(request.rows))._replace(
                is_filler=self.share.is_idle(len(rows)),
                rows=digest(rows) if self.share.count > 1 else None,
            )

    def ahead(self, first: Piece, limit: int | None) -> list[Preview]:
        known = first.axes or axes.evident_axes(first.batch, first.examples.size)
        if self._stacks:  # torch's collation stacks along the first axis
            known = known or axes.first_axes(first.batch)
        previews = []
        sizes = self._sizes.among(self._start, limit) if self._sizes else []
        for size in map(self.share.size, sizes):
            rows = _repeated(self._first_rows, size)
            if (batch := resized(first, size, known)) is not None:
                previews.append(Preview(batch, size, partial(self._load_isolated, rows)))
        return previews

    def peek(self) -> list[Preview]:
        with components.attributes_preserved(self.components):
            self.begin(0, 0)
            rows = self._first_rows
            first = self._piece(self._load_isolated(rows), drawn=len(rows))
        return [Preview(first.batch, first.examples.size), *self.ahead(first, None)]

    def state_dict(self, batches: int) -> dict[str, Any]:
        if self._saved is not None:
            return self._saved
        return super().state_dict(batches) | {
            "datasets": [state_of(each) for each in self._stateful],
            "has_drawn_seed": self._has_drawn_seed,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._saved = state

    def _take_collation(self) -> None:
        """As torch does for each pass: a callback may have given the loader another one."""
        loader = self._loader
        self._batches.collate = loader.collate_fn
        self._stacks = loader.collate_fn is default_collate
        self.may_reuse_memory = not self._stacks and not loader.num_workers

    def _outer_values(self) -> list[object]:
        """The global and closure variables that the code which loads a batch names."""
        methods = [
            getattr(type(each), name, None)
            for each in filter(components.is_users, self._datasets)
            for name in ("__getitem__", "__getitems__")
        ]
        return [
            value
            for function in filter(inspect.isfunction, [*methods, self._loader.collate_fn])
            for value in named_variables(function).values()
            if not callable(value)
        ]

    def _load_datasets(self, saved: dict[str, Any]) -> None:
        if len(states := saved.get("datasets", ())) == len(self._stateful):
            for dataset, state in zip(self._stateful, states, strict=True):
                load_state(dataset, state)

    def _order_seed(self) -> int:
        return derive_seed(self.seed, "order", self._epoch)

    def _request(self, rows: Rows, seed: int) -> BatchRequest:
        return BatchRequest(rows, seed, self._request_epoch(), self._epoch_seed)

    def _request_epoch(self) -> int | None:
        return self._epoch if self.options.sets_epoch else None

    def _seed_workers(self) -> None:
        """torch draws the workers' base seed from the loader's generator, before the shuffle."""
        loader, rank = self._loader, self.options.rank
        self._base_seeds.manual_seed(derive_seed(self.seed, "workers", self._epoch, rank))
        is_new = not (loader.persistent_workers and self._epoch)
        if loader.generator is not None and is_new and self._has_drawn_seed:
            if loader.generator.device.type == "cpu" and not rank:
                self._base_seeds.set_state(loader.generator.get_state())
            seed = torch.empty((), dtype=torch.int64, device=loader.generator.device)
            seed.random_(generator=loader.generator)

    def _load_isolated(self, rows: Rows) -> Batch:
        """Load out of turn: in a process that then ends, or putting back what the load assigns."""
        request = self._request(rows, derive_seed(self.seed, "aside"))
        if self._loader.num_workers or self.is_inert:
            return self._load_and_undo(request)
        return read_isolated(lambda: self._batches[request], lambda: self._load_and_undo(request))

    def _load_and_undo(self, request: BatchRequest) -> Batch:
        states = [state_of(each) for each in self._stateful]
        with self._private, components.attributes_preserved(self.components):
            if self._loader.num_workers:
                [batch] = self._with_workers([request], 1, keep=False)
                return batch
            batch = self._batches[request]
        self._load_datasets({"datasets": states})
        return batch

    def _with_workers(
        self, requests: Iterable[BatchRequest], count: int, keep: bool
    ) -> DataLoader[Any]:
        loader = self._loader
        return DataLoader(
            self._batches,
            batch_size=None,
            sampler=requests,
            collate_fn=_unchanged,
            generator=self._base_seeds if keep else torch.Generator(),
            num_workers=count,
            pin_memory=loader.pin_memory,
            timeout=loader.timeout,
            worker_init_fn=partial(_start_worker, loader.worker_init_fn),
            multiprocessing_context=loader.multiprocessing_context,
            prefetch_factor=loader.prefetch_factor,
            persistent_workers=keep and loader.persistent_workers,
        )


class _Requests:
    """The workers' sampler, which is given each pass's requests."""

    def __init__(self) -> None:
        # Weak, or a cycle would keep the workers alive after the run.
        self.pending: Callable[[], Iterator[BatchRequest] | None] = lambda: None

    def __iter__(self) -> Iterator[BatchRequest]:
        while (request := next(self.pending() or iter(()), None)) is not None:
            yield request


class _SeededBatches(Dataset[Batch]):
    """A loader's collated batches, by request."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.dataset, self.collate = loader.dataset, loader.collate_fn
        self.epoch: int | None = None
        """The one that `dataset` was last given."""

    def __getitem__(self, request: BatchRequest) -> Batch:
        if request.epoch is not None and request.epoch != self.epoch:
            seed_globals(request.epoch_seed)  # in a worker that has persisted
            components.set_epoch(self.dataset, request.epoch)
            self.epoch = request.epoch
        seed_globals(request.seed)
        if load_many := getattr(self.dataset, "__getitems__", None):
            return self.collate(load_many(request.rows))
        return self.collate([self.dataset[row] for row in request.rows])


def _start_worker(initialise: Callable[[int], None] | None, worker: int) -> None:
    """Let `get_worker_info().dataset` be the user's dataset, as under their own loader."""
    info: Any = get_worker_info()
    set_worker_dataset(info, info.dataset.dataset)
    if initialise is not None:
        initialise(worker)


def _sampled(sampler: Any, seed: int) -> Iterator[Rows]:
    """Each batch's rows when it is due, since a sampler may follow how training goes."""
    private = PrivateRandom.as_seeded(seed)
    with private:
        remaining = iter(sampler)
    while True:
        private.swap()
        try:
            taken = list(map(_kept, islice(remaining, 1)))
        finally:
            private.swap()
        if not taken:
            return
        yield taken[0]


def _kept(rows: Iterable[Any]) -> Rows:
    """A sampler may refill what it gave. A dataset's `__getitems__` may need it to be an array."""
    if isinstance(rows, Tensor):
        return rows.clone()
    return copy.copy(rows) if isinstance(rows, np.ndarray) else list(rows)


def _repeated(rows: Rows, size: int) -> Rows:
    places = [place % len(rows) for place in range(size)]
    return [rows[place] for place in places] if isinstance(rows, list) else rows[places]


def _unchanged(batch: Batch) -> Batch:
    return batch
