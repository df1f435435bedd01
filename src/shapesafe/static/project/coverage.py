"""How much of the code the checker could follow, and where it lost track."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Loss:
    """A place after which a shape is unknown."""

    file: str
    cell: int | None
    line: int
    reason: str
    callee: str | None = None
    """The function that was given a tensor of known shape, if one is the cause."""


@dataclass(frozen=True)
class Coverage:
    known: int = 0
    """The tensor expressions whose shape was known in some run."""
    total: int = 0
    losses: tuple[Loss, ...] = ()
