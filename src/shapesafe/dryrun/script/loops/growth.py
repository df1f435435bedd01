"""Learns what one iteration adds to a loop's state, and so what many would."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

Changes: TypeAlias = dict[int, Any]
"""By slot, leaving out those that did not change."""
Periodic: TypeAlias = frozenset[int]
"""The probes that test for one period, as `step % 100 == 0` does."""


class Forecast(NamedTuple):
    changes: Changes
    irregular: set[int]
    """The slots that changed by different amounts. Their change is the mean of those."""


@dataclass(eq=False)
class _Samples:
    latest: Changes
    count: int = 1
    irregular: set[int] = field(default_factory=set)

    def add(self, changes: Changes) -> None:
        slots = self.latest.keys() | changes.keys()
        self.irregular = {
            slot
            for slot in slots
            if not math.isclose(self.latest.get(slot, 0), changes.get(slot, 0), rel_tol=1e-9)
        }
        self.latest, self.count = changes, self.count + 1


class Growth:
    """Of one loop in the source, over all the times that it runs.

    An iteration's change is that of a plain one, plus an extra for each period that falls on it.
    """

    def __init__(self) -> None:
        self.slopes: dict[int, Fraction] = {}
        """Of the loop's probes."""
        self._samples: dict[Periodic, _Samples] = {}
        self._totals: defaultdict[int, Any] = defaultdict(int)
        self._iterations = 0
        self._rose: set[int] = set()
        self._fell: set[int] = set()

    def add(self, changes: Changes, due: list[Periodic]) -> bool:
        """Record an iteration. `due` has its periods, shortest first. Returns if it was plain."""
        self._iterations += 1
        for slot, change in changes.items():
            self._totals[slot] += change
            (self._rose if change > 0 else self._fell).add(slot)
        *parts, subject = [frozenset[int](), *due]
        if all(part in self._samples for part in parts):
            extra = defaultdict(int, changes)
            for part in parts:
                for slot, change in self._samples[part].latest.items():
                    extra[slot] -= change
            changes = {slot: change for slot, change in extra.items() if abs(change) > 1e-12}
            if subject in self._samples:
                self._samples[subject].add(changes)
            else:
                self._samples[subject] = _Samples(changes)
        return not due

    def samples_of(self, periodic: Periodic = frozenset()) -> int:
        return self._samples[periodic].count if periodic in self._samples else 0

    def forecast(self, iterations: int, due: Mapping[Periodic, int]) -> Forecast:
        """For so many iterations, on which each period falls so many times."""
        changes: defaultdict[int, Any] = defaultdict(int)
        irregular: set[int] = set()
        for periodic, times in {frozenset[int](): iterations, **due}.items():
            if times:
                irregular |= self._samples[periodic].irregular
                for slot, change in self._samples[periodic].latest.items():
                    changes[slot] += change * times
        for slot in irregular:
            changes[slot] = self.mean(slot) * iterations
        erratic = self._rose & self._fell  # such as a count that is reset, which has no rate
        return Forecast(changes | dict.fromkeys(erratic, 0), irregular | erratic)

    def mean(self, slot: int) -> float:
        return float(self._totals.get(slot, 0) / self._iterations)
