"""Data that can only be iterated. A resume seeks if the data can, and else reads the pass again."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, default_collate

from shapesafe.torch_compat.loading import has_run_dataset_out
from shapesafe.training.checkpoints.errors import CheckpointError
from shapesafe.training.data import axes, components
from shapesafe.training.data.axes import Axes
from shapesafe.training.data.batches import Batch
from shapesafe.training.data.digest import digest
from shapesafe.training.data.isolated import read_isolated
from shapesafe.training.data.own_state import has_state, load_state, state_of
from shapesafe.training.data.randomness import PrivateRandom, derive_seed, globals_preserved
from shapesafe.training.data.sizes import BatchSizes, batch_sizes, likely_last_sizes
from shapesafe.training.data.source import Piece, Preview, ReadOptions, Source, count_of, resized

_END = object()


class StreamSource(Source):
    divides = "batches"

    def __init__(self, data: Iterable[Batch], options: ReadOptions) -> None:
        super().__init__(data, options)
        self.is_reusable = not isinstance(data, Iterator)
        self._loader = data if isinstance(data, DataLoader) else None
        # Workers hand over new memory, and a copy would no longer be pinned.
        self.may_reuse_memory = type(data) is not DataLoader or not data.num_workers
        self._holder = _state_holder(data) if options.saves else None
        self._private = PrivateRandom(self.seed)
        self._sizes: BatchSizes | None = None
        self._axes: Axes | None = None
        self._saved: dict[str, Any] | None = None
        # Without a child, `peek` opens the real pass and keeps it: a second might give less.
        self._peeked: Iterator[Piece] | None = None
        self._pass = _Pass()

    def length(self) -> None:
        """The length of a loader over a stream is a guess: each worker ends on a short batch."""

    def estimate(self) -> int | None:
        return count_of(self._data)

    def description(self) -> dict[str, object]:
        found = super().description() | {"the loader's batch size": self._nominal_size()}
        if (loader := self._loader) is None:
            return found
        if isinstance(loader.dataset, IterableDataset):  # the workers take turns
            return found | {"the number of workers": loader.num_workers or 1}
        return found | {"the number of examples": count_of(loader.dataset)}

    @property
    def is_inert(self) -> bool:
        return False

    def begin(self, epoch: int, start: int) -> None:
        if self._peeked is not None:
            return
        saved, self._saved = self._saved or {}, None
        own, now = saved.get("own", {}), self._generator_states()
        was_over, current = self._pass.was_over_when_saved, _Pass()
        self._pass = current
        if not start and self._holder is not None:
            current.is_restored = was_over or "between_passes" in own
            load_state(self._holder, own.get("between_passes", []))
        super().begin(epoch, start)
        rank = [self.options.rank] if self.options.seeds_by_rank and self.options.rank else []
        self._private = PrivateRandom(derive_seed(self.seed, epoch, *rank))
        if self.options.previews and self._sizes is None and self._loader is not None:
            self._sizes = batch_sizes(self._loader, self.seed)
        if start:
            current.saved_size = saved.get("constant_size")
            current.saved_read = saved.get("read", 0)
        if self._holder is None:
            return
        if start and own.keys() & {"position", "between_passes"}:
            self._restore(now)
            self.usual_size, current.constant_size = saved["usual_size"], current.saved_size
            current.seek(own, start, now)
            load_state(self._holder, own.get("position") or own["between_passes"])
        elif start and "pass_start" in own:
            current.start, current.is_restored = own["pass_start"], True
            load_state(self._holder, current.start)
        elif self._holder is not self._loader:  # which would open its pass to answer
            with self._private:
                current.start = state_of(self._holder)

    def read(self) -> Iterator[Piece]:
        peeked, self._peeked = self._peeked, None
        return peeked or self._pieces()

    def ahead(self, first: Piece, limit: int | None) -> list[Preview]:
        if self._loader is None or self._sizes is None:
            return []
        sizes = dict.fromkeys(likely_last_sizes(self._loader, self._start, limit), False)
        if self._start < self._sizes.length:
            if self._sizes.size_at(self._start) != first.examples.size:
                return []  # the collation drops or adds examples
            sizes |= dict.fromkeys(self._sizes.among(self._start, limit), True)
        known = first.axes or axes.evident_axes(first.batch)
        previews = []
        for size, is_certain in sizes.items():
            if (batch := resized(first, own := self.share.size(size), known)) is not None:
                previews.append(Preview(batch, own, is_certain=is_certain))
        return previews

    def peek(self) -> list[Preview]:
        if any(isinstance(each, DataLoader) and each.num_workers for each in self.components):
            return self._open_early()
        return read_isolated(self._open_and_close, self._open_early)

    def _open_and_close(self) -> list[Preview]:
        previews, self._peeked = self._open_early(), None
        return previews

    def _open_early(self) -> list[Preview]:
        self.begin(0, 0)
        pieces = self._pieces()
        first = next(pieces)
        self._peeked = chain([first], pieces)
        return [Preview(first.batch, first.examples.size), *self.ahead(first, None)]

    def state_dict(self, batches: int) -> dict[str, Any]:
        if self._saved is not None:
            return self._saved
        state = super().state_dict(batches)
        if self._peeked is not None:
            state["now"] = state["at_pass_start"]
        state |= {"usual_size": self.usual_size, "constant_size": self._pass.constant_size}
        state["read"] = min(self._pass.read, batches)
        return state if self._holder is None else state | {"own": self._own_state(batches)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._saved = state

    def _own_state(self, batches: int) -> dict[str, Any]:
        current, now = self._pass, state_of(self._holder)
        is_loader = self._holder is self._loader
        if not now or (is_loader and not batches and not _carries_state_over(self._data)):
            return {}
        if not batches or (current.is_exhausted and batches == current.read):
            return {"between_passes": now}
        # A state that reading does not change holds no position.
        moves = is_loader or current.has_sought or digest(now) != current.after_first
        if not moves or batches != current.read:
            return {"pass_start": current.start}
        return {"pass_start": current.start, "position": now, "random": self._private.state_dict()}

    def _pieces(self) -> Iterator[Piece]:
        current = self._pass
        if current.is_exhausted:
            return
        remaining, batch = self._open()
        if batch is _END and current.is_restored and not current.has_sought:
            remaining, batch = self._open()  # the state was that of a pass that had ended
        if batch is _END and not current.has_sought:
            raise self._empty()
        while batch is not _END:
            piece = self._counted(batch)
            if self._holder is not self._data:
                current.is_exhausted = has_run_dataset_out(remaining)
            if current.read == self._start:
                self._require_same_size()
            if current.read > self._start:
                yield piece
            with self._private:
                batch = next(remaining, _END)
        if current.read < current.saved_read:
            raise _other_batches(self._start, f"{self.name} now ends after {current.read}")
        current.is_exhausted = True

    def _open(self) -> tuple[Iterator[Batch], Batch]:
        with globals_preserved(torch.device("cpu")), _fresh_workers(self.components):
            before = self._generator_states()
            with self._private:
                remaining = iter(self._data)
            if self._pass.random is not None:
                # What opening the pass draws, the saved run had drawn already.
                self._private.load_state_dict(self._pass.random)
                states = zip(before, self._generator_states(), self._pass.generators, strict=True)
                self._restore([a if digest(a) == digest(b) else saved for a, b, saved in states])
            with self._private:
                return remaining, next(remaining, _END)

    def _counted(self, batch: Batch) -> Piece:
        current, loader = self._pass, self._loader
        if loader is not None and loader.batch_size and loader.collate_fn is default_collate:
            self._axes = axes.first_axes(batch)
        elif self._axes is None and not current.read and (nominal := self._nominal_size()):
            self._axes = axes.evident_axes(batch, nominal)
        piece = self._piece(batch, self._axes)
        current.read += 1
        if current.read == 1:
            self.usual_size = current.constant_size = piece.examples.size
            if self._holder is not None:
                current.after_first = digest(state_of(self._holder))
        elif current.constant_size != piece.examples.size:
            current.constant_size = None
        return piece

    def _require_same_size(self) -> None:
        saved, now = self._pass.saved_size, self._pass.constant_size
        if saved and now and saved != now:
            change = f"those of {self.name} had {saved} examples and now have {now}"
            raise _other_batches(self._start, change)

    def _nominal_size(self) -> int | None:
        if self._loader is None:
            return None
        sampler = self._loader.sampler
        return sampler.batch_size if isinstance(sampler, BatchSampler) else self._loader.batch_size


class _Pass:
    """How far a pass over a stream has come."""

    def __init__(self) -> None:
        self.read = 0
        self.is_exhausted = False
        self.constant_size: int | None = None
        """The size of all its batches so far, if they have one."""
        self.saved_size: int | None = None
        """`constant_size` in the run that is resumed."""
        self.saved_read = 0
        """`read` in that run: fewer than it trained on, if only other processes had more."""
        self.start: list[Any] = []
        """The data's own state before the pass."""
        self.after_first: str | None = None
        """A hash of that state after one batch."""
        self.is_restored = self.has_sought = False
        self.was_over_when_saved = False
        """If so it is never opened, and the next pass is the first to meet the loaded state."""
        self.random: dict[str, Any] | None = None
        self.generators: list[Any] = []
        """After a seek, the saved states of the global generators and of the data's own."""

    def seek(self, own: dict[str, Any], start: int, generators: list[Any]) -> None:
        self.generators = generators
        self.read, self.has_sought = start, True
        self.is_exhausted = self.was_over_when_saved = "position" not in own
        self.start, self.random = own.get("pass_start", []), own.get("random")


def _other_batches(start: int, change: str) -> CheckpointError:
    return CheckpointError(
        f"the run was saved {start} batches into an epoch, which cannot be finished with other "
        f"batches: {change}. Resume with the old ones, or call load_checkpoint on the file and "
        "give train another path."
    )


def _state_holder(data: object) -> object:
    """Return the object whose `state_dict` holds the position, if it is in this process."""
    dataset = data.dataset if isinstance(data, DataLoader) else None
    if not isinstance(dataset, IterableDataset):
        return data if has_state(data) else None
    if has_state(data):  # it can only count its batches if neither dataset nor iterator has a state
        can_seek = has_state(dataset) or not inspect.isgeneratorfunction(type(dataset).__iter__)
        return data if can_seek else None
    is_in_reach = type(data) is DataLoader and not data.num_workers
    return dataset if is_in_reach and has_state(dataset) else None


def _carries_state_over(loader: DataLoader[Any]) -> bool:
    """Whether its next pass depends on a dataset's state. Else loading only redoes a shuffle."""
    return has_state(loader.dataset) and (not loader.num_workers or loader.persistent_workers)


@contextmanager
def _fresh_workers(owners: list[Any]) -> Iterator[None]:
    """Start new workers in place of persistent ones, whose datasets `set_epoch` cannot reach."""
    loaders = [
        each
        for each in owners
        if isinstance(each, DataLoader)
        and each.persistent_workers
        and components.epoch_takers(each.dataset)
    ]
    for loader in loaders:
        vars(loader)["persistent_workers"] = False
    try:
        yield
    finally:
        for loader in loaders:
            vars(loader)["persistent_workers"] = True
