"""Predicts the iteration in which a test on a counter next gives another outcome."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Final, NamedTuple

from shapesafe.dryrun.script.loops.progress import Observation
from shapesafe.dryrun.script.source.program import CounterOperation, CounterTest

_MOST_MILESTONES: Final = 1000
_MOST_VISITS: Final = {
    CounterOperation.COMPARE: 3,
    CounterOperation.MODULO: 2,
    CounterOperation.DIVIDE: 2,
}
_MOST_MILESTONE_VISITS: Final = 20
_MOST_STAGES: Final = 10
"""A quotient such as `step // per_stage` is visited at each of so many values."""
_KEPT_POINTS: Final = 4


class Period(NamedTuple):
    """Iterations `first`, `first + length`, and so on."""

    first: int
    length: int

    def occurrences(self, start: int, stop: int) -> int:
        return len(range(self.next_from(start), stop, self.length))

    def next_from(self, start: int) -> int:
        return start + (self.first - start) % self.length


@dataclass(eq=False)
class Counter:
    """One probe, as one run of a loop has seen it."""

    probe: CounterTest
    known_slope: Fraction | None = None
    """From an earlier run of the same loop."""
    points: list[tuple[int, Any]] = field(default_factory=list)
    """The latest iterations in which the value changed, with the new value."""
    right: Any = None
    remainder: int = 0
    is_nested: bool = False
    """Whether it lies in an inner loop, so that one iteration covers many of its values."""
    visits: int = 0
    expected: int | None = None

    def add(self, iteration: int, seen: Observation, remainder: int, is_nested: bool) -> None:
        self.right, self.remainder, self.is_nested = seen.right, remainder, is_nested
        value = seen.left - seen.right if self._is_difference else seen.left
        if iteration == self.expected:
            self.visits += 1
        if math.isfinite(value) and not (self.points and self.points[-1][1] == value):
            self.points = [*self.points[1 - _KEPT_POINTS :], (iteration, _native(value))]

    def lags(self, seen: Observation, skip: tuple[int, int]) -> bool:
        """Whether the value stood still over a skip, in which it should have moved."""
        start, count = skip
        if not (slope := self.slope) or not self._is_difference or self.points[-1][0] >= start:
            return False
        moved = _native(seen.left - seen.right) - self.points[-1][1]
        return bool(count > _KEPT_POINTS and abs(moved) < abs(slope) * count / 2)

    @property
    def _is_difference(self) -> bool:
        return self.probe.operation is CounterOperation.COMPARE and not hasattr(
            self.right, "__len__"
        )

    def is_spent(self, length: int | None) -> bool:
        """Whether further changes are passed over, in a loop of so many iterations."""
        is_stage = self.probe.operation is CounterOperation.DIVIDE and isinstance(self.right, int)
        if is_stage and length and abs((self.slope or 0) * length) <= _MOST_STAGES * self.right:
            return self.visits >= 2 * _MOST_STAGES
        is_list = self.probe.operation is CounterOperation.COMPARE and not self._is_difference
        return self.visits >= (
            _MOST_MILESTONE_VISITS if is_list else _MOST_VISITS[self.probe.operation]
        )

    def _slopes(self) -> list[Fraction]:
        pairs = zip(self.points, self.points[1:], strict=False)
        return [Fraction(b - a) / (j - i) for (i, a), (j, b) in pairs]

    @property
    def is_even(self) -> bool:
        """Whether its latest change is the same as the one before."""
        slopes = [slope for slope in [self.known_slope, *self._slopes()] if slope is not None]
        is_known = len(slopes) > 1 and len(self.points) > 1
        return is_known and math.isclose(slopes[-2], slopes[-1], rel_tol=1e-6)

    @property
    def slope(self) -> Fraction | None:
        """The change in one iteration. None unless the value keeps to one direction."""
        slopes = self._slopes()
        if self.is_even:
            return slopes[-1]
        if not slopes or not isinstance(self.points[-1][1], int):  # such as the time that passed
            return None
        if not (all(slope > 0 for slope in slopes) or all(slope < 0 for slope in slopes)):
            return None
        (i, a), (j, b) = self.points[0], self.points[-1]
        return Fraction(b - a, j - i)

    @property
    def period(self) -> Period | None:
        """The iterations in which `a % m == r`, if that can be worked out exactly."""
        if self.probe.operation is not CounterOperation.MODULO or self.is_nested:
            return None
        modulus, slope = self.right, self.slope
        if slope is None or not isinstance(modulus, int) or modulus < 1:
            return None
        if len(self.points) > 2 and not self.is_even:
            return None
        iteration, value = self.points[-1]
        stride, spacing = slope.numerator, slope.denominator
        shared = math.gcd(stride, modulus)
        if not isinstance(value, int) or (self.remainder - value) % shared:
            return None
        cycle = modulus // shared
        steps = (self.remainder - value) // shared * pow(stride // shared, -1, cycle) % cycle
        return Period((iteration + steps * spacing) % (cycle * spacing), cycle * spacing)

    def is_unforeseen(self, start: int, stop: int) -> bool:
        """Whether its outcome may change in these iterations, other than by a known period."""
        if len(self.points) < 2:
            return bool(self.known_slope)
        if self.period is not None:
            return False
        if (slope := self.slope) is None or not self.is_even:
            return True
        if self.is_nested and self.probe.operation is CounterOperation.MODULO:
            return not isinstance(self.right, int) or bool(slope % (self.right or 1))
        return (self.next_change(start) or stop) < stop

    def next_change(self, start: int) -> int | None:
        """The first iteration from `start` on in which the value reaches a point of interest."""
        if not (slope := self.slope):
            return None
        iteration, value = self.points[-1]
        changes = []
        for target in self._targets(value + slope * (start - 1 - iteration), slope):
            reached = iteration + (Fraction(target) - Fraction(value)) / slope
            # `>=` changes on reaching the value, and `>` after it.
            changes += [math.ceil(reached - Fraction(1, 10**6)), math.floor(reached) + 1]
        return min((change for change in changes if change >= start), default=None)

    def _targets(self, value: Any, slope: Fraction) -> Iterator[Any]:
        if self._is_difference:
            yield 0
        elif self.probe.operation is CounterOperation.COMPARE:
            if isinstance(self.right, range):
                yield from (self.right.start, self.right.stop)
            elif len(self.right) <= _MOST_MILESTONES:
                yield from (item for item in self.right if type(item) is int)
        elif isinstance(self.right, int) and self.right > abs(slope):
            below = math.floor((value - self.remainder) / self.right) + (slope > 0)
            yield below * self.right + self.remainder


def _native(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value
