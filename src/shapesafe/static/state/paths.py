"""What is assumed on the way to the statement being run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Final, NamedTuple

from shapesafe.spec.conditions import all_of, any_of
from shapesafe.spec.facts import Facts
from shapesafe.static.objects.truths import (
    Flag,
    Test,
    Truth,
    WhyUndecided,
    opposite,
    uncertainty_of,
)

_MAX_FLAGS: Final = 64
_MAX_FACTS: Final = 40
_MAX_TANGLES: Final = 4
_MAX_ALTERNATIVES: Final = 8


# Runs that learn the same things get the same facts, and so share what has been proved from them.
_assume: Final = lru_cache(maxsize=256)(Facts.assume)


class BranchTaken(NamedTuple):
    test: Test
    suspect: bool
    """The arguments at hand may rule this branch out, for a reason that we cannot see."""
    provisional: bool = False
    """A script takes it at some time, so a failure counts if no later turn of a loop mends it."""


@dataclass(slots=True)
class PathCondition:
    """What is known on the way to a statement: facts about sizes, and flags. Immutable."""

    facts: Facts = field(default_factory=Facts)
    flags: Mapping[object, bool] = field(default_factory=dict)
    branches: tuple[BranchTaken, ...] = ()
    """The undecided tests whose other outcome goes on elsewhere."""

    def decide(self, truth: Truth) -> bool | None:
        if isinstance(truth, bool):
            return truth
        if not isinstance(truth, Flag):
            return self.facts.decide(truth)
        known = self.flags.get(truth.parts or truth.identity)
        if known is None and truth.parts:
            verdicts = [self.decide(part) for part in truth.parts]
            known = False if False in verdicts else None if None in verdicts else True
        return None if known is None else known == truth.positive

    def assume(self, truth: Truth) -> "PathCondition | None":
        """Return the condition with this added; None if the two contradict each other."""
        if not isinstance(truth, Flag):
            is_crowded = (
                len(self.facts.others) >= _MAX_TANGLES or len(self.facts.assumed) > _MAX_FACTS
            )
            if (
                is_crowded
                and not isinstance(truth, bool)
                and uncertainty_of(truth) is WhyUndecided.LOST
            ):
                return self  # each such fact slows every later proof, and they seldom help
            facts = _assume(self.facts, truth)
            return None if facts is None else PathCondition(facts, self.flags, self.branches)
        if (known := self.decide(truth)) is not None:
            return self if known else None
        flags = {**self.flags, truth.parts or truth.identity: truth.positive}
        if len(flags) > _MAX_FLAGS:
            del flags[next(iter(flags))]
        path: PathCondition | None = PathCondition(self.facts, flags, self.branches)
        implied: list[Truth] = [part for part in truth.parts if self.decide(part) is None]
        if not truth.positive:
            implied = [opposite(implied[0])] if len(implied) == 1 else []
        for part in implied:
            path = path and path.assume(part)
        return path

    def enter(self, test: Test, suspect: bool, provisional: bool = False) -> "PathCondition | None":
        path = self.assume(test)
        return path and PathCondition(
            path.facts, path.flags, (*self.branches, BranchTaken(test, suspect, provisional))
        )

    def without_branch(self, index: int) -> "PathCondition":
        """Drop a branch whose other outcome raised, as that makes it a guard."""
        return PathCondition(
            self.facts, self.flags, self.branches[:index] + self.branches[index + 1 :]
        )

    @property
    def is_suspect(self) -> bool:
        return any(branch.suspect for branch in self.branches)

    @property
    def is_vague(self) -> bool:
        """Whether it took a turn that no choice of sizes is known to take."""
        return any(map(is_vague, self.branches))

    @property
    def is_provisional(self) -> bool:
        return any(branch.provisional for branch in self.branches)


def is_vague(branch: BranchTaken) -> bool:
    return not branch.provisional and uncertainty_of(branch.test) is WhyUndecided.LOST


def merge_paths(base: PathCondition, paths: Sequence[PathCondition]) -> PathCondition:
    """Join paths that parted at `base`. A guard met on only some is kept as an `or`."""
    if len(paths) == 1:
        return PathCondition(paths[0].facts, paths[0].flags, base.branches)
    learned = [path.facts.assumed[len(base.facts.assumed) :] for path in paths]
    if not all(learned):
        return base
    turns = [{branch.test for branch in path.branches} for path in paths]
    if all(set(conditions) <= tests for conditions, tests in zip(learned, turns, strict=True)):
        return base
    shared = [condition for condition in learned[0] if all(condition in o for o in learned)]
    rests = [[c for c in conditions if c not in shared] for conditions in learned]
    few = sum(map(len, rests)) <= _MAX_ALTERNATIVES
    alternatives = any_of(*(all_of(*rest) for rest in rests)) if few else True
    path = base
    for condition in (*shared, alternatives):
        path = path.assume(condition) or path
    return path
