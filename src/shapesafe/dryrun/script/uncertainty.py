"""The names whose values may differ from the real run's, and why."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Final

from shapesafe.dryrun.script.source.branches import Branch, Ending, Side

SKIPPED: Final = "skipped iterations could not bring it up to date"
NOT_WRITTEN: Final = "skipped iterations did not write their part of the files"
MADE_UP: Final = "it depends on a made-up value"
STEERED: Final = "it follows from a branch on a made-up value"


@dataclass(eq=False)
class Uncertainty:
    sizes: dict[str, str] = field(default_factory=dict)
    """Names whose length or number may be off, each with the reason."""
    contents: set[str] = field(default_factory=set)
    """Containers of the right length, whose items a skip repeated."""
    steered: list[Branch] = field(default_factory=list)
    unforeseen: set[Branch] = field(default_factory=set)
    """Those that a skipped iteration may have taken the other way."""
    patience: set[str] = field(default_factory=set)
    """Counts that a steered branch adds one to on one side, and resets on the other."""

    def add(self, names: Iterable[str], reason: str) -> None:
        self.sizes |= dict.fromkeys(names, reason)

    def _untaken(self) -> Iterator[Side]:
        sides = (side for b in (*self.steered, *self.unforeseen) for side in (b.true, b.false))
        return (side for side in sides if not side.taken)

    def never_assigned(self) -> set[str]:
        """The names that would have been assigned on a side that only the real run may take."""
        return {name for side in self._untaken() for name in side.assigned}

    def never_called(self) -> set[str]:
        """The functions that would have been called there, by a run that then goes on."""
        sides = (side for side in self._untaken() if side.ending is not Ending.STOPS)
        return {name for side in sides for name in side.calls}
