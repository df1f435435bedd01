"""Truth values that are not known: conditions on sizes, and flags for everything else."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Final, TypeAlias, final

from shapesafe.spec.conditions import Comparison, Junction, all_of, condition_symbols, negate
from shapesafe.spec.sizes import Origin

_MAX_WEIGHT: Final = 6
_MAX_CONDITIONS: Final = 24
"""More, as from `key in table`, take far longer to reason about than they are worth."""


class WhyUndecided(IntEnum):
    """Why a test is undecided."""

    CHOSEN = 0
    """The caller picks it: a `bool` argument, `self.training`, a size."""
    DATA = 1
    """It depends on what is in a tensor."""
    LOST = 2
    """We lost track, so one of its two outcomes may be impossible."""


@final
@dataclass(slots=True, unsafe_hash=True)  # made too often to pay for being frozen
class Flag:
    """An undecided test that is not about sizes. One with `parts` is their conjunction."""

    uncertainty: WhyUndecided
    wording: tuple[str, str] | None = None
    """How to say that it holds, and that it does not."""
    parts: tuple["Test", ...] = ()
    identity: object = field(default_factory=object)
    positive: bool = True


Test: TypeAlias = Comparison | Junction | Flag
Truth: TypeAlias = bool | Test


def lost() -> Flag:
    return Flag(WhyUndecided.LOST)


def opposite(truth: Truth) -> Truth:
    if isinstance(truth, Flag):
        return Flag(
            truth.uncertainty, truth.wording, truth.parts, truth.identity, not truth.positive
        )
    return negate(truth)


def uncertainty_of(test: Test) -> WhyUndecided:
    if isinstance(test, Flag):
        return test.uncertainty
    opaque = any(symbol.origin is Origin.OPAQUE for symbol in condition_symbols(test))
    return WhyUndecided.LOST if opaque else WhyUndecided.CHOSEN


def both(*truths: Truth) -> Truth:
    if any(truth is False for truth in truths):
        return False
    parts = tuple(truth for truth in truths if not isinstance(truth, bool))
    conditions = [part for part in parts if not isinstance(part, Flag)]
    if len(conditions) == len(parts) <= _MAX_CONDITIONS:
        return all_of(*conditions)
    if len(parts) == 1:
        return parts[0]
    uncertainty = max(map(uncertainty_of, parts))
    is_small = sum(map(_weight, parts)) <= _MAX_WEIGHT
    return (
        Flag(uncertainty, parts=parts, identity=None)
        if is_small
        else Flag(max(uncertainty, WhyUndecided.DATA))
    )


def _weight(test: Test) -> int:
    return sum(map(_weight, test.parts)) if isinstance(test, Flag) and test.parts else 1


def either(*truths: Truth) -> Truth:
    return opposite(both(*map(opposite, truths)))


def describe_test(test: Test) -> str:
    if not isinstance(test, Flag):
        return str(test)
    if not test.parts:
        return test.wording[not test.positive] if test.wording else "some condition holds"
    parts = test.parts if test.positive else tuple(map(opposite, test.parts))
    texts = [describe_test(part) for part in parts if not isinstance(part, bool)]
    return (" and " if test.positive else " or ").join(texts)
