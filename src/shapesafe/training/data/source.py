"""What the loop asks of data, whatever its kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from shapesafe.dryrun.model.isolation.generators import generator_state, set_generator_state
from shapesafe.training.data import axes, components
from shapesafe.training.data.axes import Axes, BatchDim, Count
from shapesafe.training.data.batches import Batch
from shapesafe.training.data.randomness import PrivateRandom, derive_seed
from shapesafe.training.data.shares import Share

_PREVIEW_SCAN = 1000


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    name: str
    """The argument of `train` that the data came as."""
    seed: int
    rank: int = 0
    batch_dim: BatchDim = None
    previews: bool = False
    """Whether a preflight will ask about the batches ahead."""
    saves: bool = False
    """Whether the data's own `state_dict` goes into a checkpoint."""
    sets_epoch: bool = True
    seeds_by_rank: bool = False
    """Whether a stream draws other random numbers in each process."""


class Piece(NamedTuple):
    """One process's part of a batch. A filler only keeps it in step, and counts for nothing."""

    batch: Batch
    examples: Count
    axes: Axes | None = None
    """If they are certain."""
    is_filler: bool = False
    rows: str | None = None
    """A hash of the whole batch's indices, if the processes divide them."""


class Preview(NamedTuple):
    """A batch of a size that lies ahead."""

    batch: Batch
    size: int
    load: Callable[[], Batch] | None = None
    """If `batch` is only made to that size, loads one that the data itself has made."""
    is_certain: bool = True


class Source(ABC):
    """Passes over data. The user's code runs when a plain loop would run it, and no more often.

    A pass is `begin` and then `read`. It depends only on the seed, the epoch and `state_dict`.
    """

    divides: Literal["indices", "batches"]
    """What processes with the same data divide: the rows to load, or each batch once it is read."""
    may_reuse_memory = False
    """Whether reading a batch may overwrite the one before."""
    is_reusable = True

    def __init__(self, data: object, options: ReadOptions) -> None:
        self.options, self.name, self.seed = options, options.name, options.seed
        self.share = Share()
        self.usual_size = 0
        """The number of examples in the first batch of the pass."""
        self.components = components.components(data)
        self._data: Any = data
        self._epoch = self._start = self._epoch_seed = 0
        self.generators = components.generators_of(self.components)
        self._at_pass_start = self._generator_states()

    @abstractmethod
    def length(self) -> int | None:
        """The number of batches in a pass, if that is known."""

    def estimate(self) -> int | None:
        """A length that is good enough for a progress bar."""
        return self.length()

    def description(self) -> dict[str, object]:
        """What must be the same for a pass to be finished after a resume."""
        return {"batches in an epoch": self.length()}

    def begin(self, epoch: int, start: int) -> None:
        """Prepare the pass of `epoch`, without its first `start` batches."""
        self._epoch, self._start = epoch, start
        self._epoch_seed = derive_seed(self.seed, "set_epoch", epoch)
        if start:
            self._restore(self._at_pass_start)
        self._at_pass_start = self._generator_states()
        if self.options.sets_epoch and components.epoch_takers(self._data):
            with PrivateRandom.as_seeded(self._epoch_seed):
                components.set_epoch(self._data, epoch)

    @abstractmethod
    def read(self) -> Iterator[Piece]: ...

    def identities(self) -> Sequence[Callable[[], str | None]]:
        """Hashes, cheapest first. The data is the same in processes that agree on them all."""
        return []

    @abstractmethod
    def ahead(self, first: Piece, limit: int | None) -> list[Preview]:
        """The other sizes among the next `limit` batches, given the first that `read` gave."""

    @abstractmethod
    def peek(self) -> list[Preview]:
        """Batches of each size in the first pass, long before that begins. For validation data."""

    @property
    def is_inert(self) -> bool:
        """Whether reading runs none of the user's code."""
        return True

    @property
    def is_presharded(self) -> bool:
        """Whether a DistributedSampler already gives each process its own batches."""
        return has_distributed_sampler(self._data)

    def state_dict(self, batches: int) -> dict[str, Any]:
        """The state after this many batches of the pass have been trained on."""
        return {"at_pass_start": self._at_pass_start, "now": self._generator_states()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        held = len(components.held_generators(self.components))
        named = len(components.held_generators(components.named_components(self._data)))
        count = len(state["now"])
        if count not in (len(self.generators), named):  # format 1 has only the named ones
            count = held if count >= held else 0
        rest = self._generator_states()[count:]
        self._at_pass_start = state["at_pass_start"][:count] + rest
        self._restore(state["now"][:count] + rest)

    def _piece(self, batch: Batch, known: Axes | None = None, drawn: int | None = None) -> Piece:
        """Count the examples: by `batch_dim`, by the `known` axes, or by the shapes."""
        if self.options.batch_dim is not None and (held := axes.held_tensors(batch)):
            declared = axes.declared_axes(held, self.options.batch_dim, self.name)
            if (size := axes.size_along(held, declared)) is not None:
                return Piece(batch, Count(size, size))
        elif self.options.batch_dim is not None:
            known = axes.declared_axes(batch, self.options.batch_dim, self.name)
        if known is not None and (size := axes.size_along(batch, known)) is not None:
            return Piece(batch, Count(size, size), known)
        return Piece(batch, axes.count_examples(batch, drawn))

    def _generator_states(self) -> list[Any]:
        return [generator_state(generator) for generator in self.generators]

    def _restore(self, states: list[Any]) -> None:
        for generator, state in zip(self.generators, states, strict=True):
            set_generator_state(generator, state)

    def _empty(self) -> ValueError:
        if self._epoch:
            return ValueError(
                f"{self.name} gives no batch in epoch {self._epoch + 1}. Its __iter__ must start "
                "afresh."
            )
        dropping = any(getattr(owner, "drop_last", False) for owner in self.components)
        hint = " With drop_last, it needs at least one full batch." if dropping else ""
        return ValueError(f"{self.name} is empty: it gives no batch.{hint}")


def has_distributed_sampler(data: object) -> bool:
    counts = (getattr(each, "num_replicas", 1) for each in components.components(data))
    return any(isinstance(count, int) and count > 1 for count in counts)


def count_of(items: object) -> int | None:
    """The length, if there is one: a wrapper's `__len__` may find that what it wraps has none."""
    try:
        return len(items) if isinstance(items, Sized) else None
    except (TypeError, NotImplementedError, OverflowError):
        return None


def extremes(count: int, start: int, limit: int | None, size: Callable[[int], int]) -> list[int]:
    """Where the first, last, smallest and largest are, among `limit` batches from `start` on."""
    ahead = range(count)
    if limit is not None and start + limit <= count:
        ahead = ahead[start : start + limit]
    places = [*ahead[:_PREVIEW_SCAN], *ahead[-1:]] or [0]
    sizes = {place: size(place) for place in places}
    smallest, largest = min(places, key=sizes.__getitem__), max(places, key=sizes.__getitem__)
    by_size: dict[int, int] = {}
    for place in places[0], places[-1], smallest, largest:
        by_size.setdefault(sizes[place], place)
    return list(by_size.values())


def resized(piece: Piece, size: int, known: Axes | None) -> Batch | None:
    """The batch with its examples cut or repeated to that number, if it can be indexed."""
    if known is None or not piece.examples.size or not axes.can_take(piece.batch):
        return None
    return axes.take(piece.batch, known, [row % piece.examples.size for row in range(size)])


def divided(piece: Piece, share: Share) -> Piece | None:
    """This process's share of a whole batch, if it is certain where the examples are."""
    if share.count == 1:
        return piece
    known = piece.axes or axes.evident_axes(piece.batch)
    if known is None or not axes.can_take(piece.batch):
        return None
    whole = piece.examples.size
    batch, size = axes.take(piece.batch, known, share.rows(whole)), share.size(whole)
    return Piece(batch, Count(size, size), known, share.is_idle(whole))
