"""The names whose values may differ from the real run's, and why."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final

from shapesafe.dryrun.script.source.branches import Branch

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

    def add(self, names: Iterable[str], reason: str) -> None:
        self.sizes |= dict.fromkeys(names, reason)

    def never_assigned(self) -> set[str]:
        """The names that a steered branch would have assigned on a side that it never took."""
        sides = (side for branch in self.steered for side in (branch.true, branch.false))
        return {name for side in sides if not side.taken for name in side.assigned}

    def may_lack_a_file(self) -> bool:
        sides = (side for branch in self.steered for side in (branch.true, branch.false))
        return any(side.calls and not side.taken for side in sides)
