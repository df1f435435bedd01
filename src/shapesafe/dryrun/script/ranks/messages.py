"""What the two ranks tell each other."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

Key: TypeAlias = tuple[object, ...]
"""A place in the source. The numbers of `Program` differ where one rank imports more."""
Outcomes: TypeAlias = dict[Key, list[tuple[bool, bool]]]
"""For each condition, its first outcomes, each with whether it was steered."""


class LoopPosition(NamedTuple):
    """Where a running loop stands."""

    loop: Key
    iteration: int
    length: int | None


@dataclass(frozen=True, kw_only=True)
class Collective:
    name: str
    """As a message calls it."""
    kind: str
    """Equal for two calls that complete each other."""
    group: object = None
    root: int | None = None
    is_async: bool = False
    offers: object = None
    expects: object = None
    """The size of what it sends to the other rank, and of what it takes from it."""
    given: str = ""
    """The type of its tensor."""
    payload: Any = None


END = Collective(name="the end of the script", kind="end")


class Arrival(NamedTuple):
    """A rank has come to a collective."""

    call: Collective
    place: str
    loops: tuple[LoopPosition, ...]
    steered: Outcomes
    written: Any
    """What it has changed in the file system's overlay."""


class Skip(NamedTuple):
    """A rank could skip so many iterations, or has. None sets no limit."""

    loop: Key
    iterations: int | None
    is_done: bool = False


class Evidence(NamedTuple):
    """What a rank knows about a pair of collectives that do not fit."""

    outcomes: Outcomes
    skipped_alone: frozenset[Key]
    questions: int
    is_in_library: bool
    doubt: str | None
    handled: str | None
    """The exception that it is handling."""
    repeated: Key | None
    """The loop whose skipped collectives it is going through."""
