"""What the loop asks of data, whatever its kind."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from shapesafe.training.data.batches import Batch
from shapesafe.training.data.randomness import Generator, generator_state, set_generator_state

T = TypeVar("T")

_PREVIEW_SCAN = 1000


class Piece(NamedTuple):
    """One process's part of a batch. A filler only keeps it in step, and counts for nothing."""

    batch: Batch
    is_filler: bool = False
    drawn: int | None = None
    """How many examples were collated into it, if that is known."""


@dataclass(frozen=True)
class Share:
    """Which part of each batch is this process's."""

    index: int = 0
    count: int = 1
    least: int = 1
    """A short batch goes to fewer processes rather than leave one with fewer rows than this."""

    def rows(self, size: int) -> slice:
        """Its rows of a batch of `size`. An idle process gets the first ones, as a filler."""
        if self.is_idle(size):
            return slice(0, self.least)
        each, rest = divmod(size, self._busy(size))
        start = self.index * each + min(self.index, rest)
        return slice(start, start + each + (self.index < rest))

    def is_idle(self, size: int) -> bool:
        return self.index >= self._busy(size)

    def _busy(self, size: int) -> int:
        return max(1, min(self.count, size // self.least))


class Source(ABC):
    """Passes over data. A pass depends only on the seed, the epoch and `state_dict`."""

    def __init__(self, data: object, name: str, seed: int) -> None:
        self.name = name
        self.share = Share()
        self.is_reusable = True
        self.seed = seed
        self._owners = list(_owners(data))
        self._generators = [
            value
            for owner in self._owners
            for value in getattr(owner, "__dict__", {}).values()
            if isinstance(value, Generator) and not isinstance(value, random.SystemRandom)
        ]
        self._at_pass_start = self._generator_states()

    @abstractmethod
    def length(self) -> int | None:
        """The number of batches in a pass, if that is known."""

    def estimate(self) -> int | None:
        """A length that is good enough for a progress bar."""
        return self.length()

    @abstractmethod
    def preview(self, epoch: int, start: int, limit: int | None) -> list[Batch]:
        """Batches of the sizes that the next `limit` will have. Nothing is used up."""

    @abstractmethod
    def read(self, epoch: int, start: int) -> Iterator[Piece]:
        """The pass of `epoch`, without its first `start` batches."""

    @property
    def is_presharded(self) -> bool:
        """Whether a DistributedSampler already gives each process its own batches."""
        return any(getattr(owner, "num_replicas", 1) > 1 for owner in self._owners)

    def state_dict(self) -> dict[str, Any]:
        """The generators that the data holds, such as a DataLoader's `generator`."""
        return {"at_pass_start": self._at_pass_start, "now": self._generator_states()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if len(state["now"]) == len(self._generators):  # else this is other data
            self._at_pass_start = state["at_pass_start"]
            self._restore(state["now"])

    def _begin_pass(self, epoch: int, start: int) -> None:
        if start:
            self._restore(self._at_pass_start)
        self._at_pass_start = self._generator_states()
        for owner in self._owners:
            if hasattr(owner, "set_epoch"):
                owner.set_epoch(epoch)

    def _generator_states(self) -> list[Any]:
        return [generator_state(generator) for generator in self._generators]

    def _restore(self, states: list[Any]) -> None:
        for generator, state in zip(self._generators, states, strict=True):
            set_generator_state(generator, state)

    def _empty(self, epoch: int) -> ValueError:
        if epoch:
            return ValueError(
                f"{self.name} gives no batch in epoch {epoch + 1}. Its __iter__ must start afresh."
            )
        dropping = any(getattr(owner, "drop_last", False) for owner in self._owners)
        hint = " With drop_last, it needs at least one full batch." if dropping else ""
        return ValueError(f"{self.name} is empty: it gives no batch.{hint}")


def count_of(items: object) -> int | None:
    """The length, if there is one: a wrapper's `__len__` may find that what it wraps has none."""
    try:
        return len(items) if isinstance(items, Sized) else None
    except (TypeError, NotImplementedError, OverflowError):
        return None


def extremes(
    items: Sequence[T], start: int, limit: int | None, size: Callable[[T], int]
) -> list[int]:
    """Where the first, last, smallest and largest are, among `limit` items from `start` on."""
    ahead = range(len(items))
    if limit is not None and start + limit <= len(items):
        ahead = ahead[start : start + limit]
    places = [*ahead[:_PREVIEW_SCAN], *ahead[-1:]] or [0]
    sizes = {place: size(items[place]) for place in places}
    smallest, largest = min(places, key=sizes.__getitem__), max(places, key=sizes.__getitem__)
    by_size: dict[int, int] = {}
    for place in places[0], places[-1], smallest, largest:
        by_size.setdefault(sizes[place], place)
    return list(by_size.values())


def _owners(data: object) -> Iterator[Any]:
    """The data, and the datasets and samplers inside it, each once."""
    seen, waiting = set(), [data]
    while waiting:
        owner = waiting.pop()
        if owner is not None and id(owner) not in seen:
            seen.add(id(owner))
            yield owner
            waiting += [_member(owner, name) for name in ("dataset", "sampler", "batch_sampler")]


def _member(owner: object, name: str) -> object:
    """A loader's wrapper has properties for these. A `__getattr__` may answer to any name."""
    if isinstance(getattr(type(owner), name, None), property):
        with suppress(AttributeError, NotImplementedError):
            return getattr(owner, name)
    return getattr(owner, "__dict__", {}).get(name)
