"""Finds sizes that the model takes, for the axes that the user left open."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Final

from shapesafe.dryrun.diagnosis import Failure
from shapesafe.dryrun.model.inputs import Choice
from shapesafe.dryrun.model.plan import Attempt, Phase, Plan, Trial
from shapesafe.dryrun.model.step import attempt
from shapesafe.spec.shapes import is_batch_axis

_USUAL_SIZES: Final = (8, 32, 64, 224, 256, 16, 28, 96, 128, 384, 512, 60, 1024)
_LEAST_HEIGHTS: Final = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_MOST_ATTEMPTS: Final = 150
_MOST_OPERATORS: Final = 200_000
_MOST_NUMBERS: Final = 12
_LARGEST: Final = 1 << 18


class Search:
    """Climbs towards the sizes at which the forward pass comes furthest."""

    def __init__(self, plan: Plan, failed: Attempt) -> None:
        self._plan = plan
        self._path = failed.trial.path
        self._tried: dict[str, Attempt] = {}
        self._demanded: set[str] = set()
        self._phases = Phase.FORWARD | (failed.phase & Phase.EVAL)
        self._best = self._try(failed.trial.choice)

    @property
    def tried(self) -> int:
        return len(self._tried)

    def best(self) -> Choice:
        while (failure := self._best.failure) and self._improve(failure):
            pass
        return self._best.trial.choice

    def _improve(self, failure: Failure) -> bool:
        choice = self._best.trial.choice
        if failure.problem.code == "shape" and not self._is_independent(failure):
            for sizes in self._demands(failure):
                if self._is_better(choice.resized(sizes)):
                    self._demanded |= sizes.keys()
                    return True
            if any(self._is_better(choice.resized(sizes)) for sizes in self._usual()):
                return True
            if any(self._bisect(axes) for axes in self._groups()):
                return True
            if self._oblong():
                return True
            if self._demanded:  # A size that got further may have done so by luck.
                self._demanded.clear()
                if any(self._is_better(choice.resized(sizes)) for sizes in self._usual()):
                    return True
        alternatives = self._plan.inputs.alternatives
        return any(self._is_better(replace(choice, **other)) for other in alternatives)

    def _is_independent(self, failure: Failure) -> bool:
        """Whether two layers disagree in the same way whatever the sizes, which ends the search."""
        choice, chosen = self._best.trial.choice, self._plan.inputs.chosen
        if failure.mismatch is None:
            return False
        larger = {name: 16 * choice.sizes[name] for name in chosen if name not in self._demanded}
        other = self._try(choice.resized(larger)).failure
        return other is not None and (other.place, other.mismatch) == (
            failure.place,
            failure.mismatch,
        )

    def _try(self, choice: Choice) -> Attempt:
        if (key := repr(choice)) not in self._tried:
            trial = Trial(choice, self._phases, self._path, _MOST_OPERATORS)
            self._tried[key] = attempt(self._plan, trial)
        return self._tried[key]

    def _is_better(self, choice: Choice) -> bool:
        if self.tried >= _MOST_ATTEMPTS:
            return False
        new, old = self._try(choice), self._best
        if new.failure and old.failure:
            before, after = old.failure, new.failure
            # A loop over an axis takes more steps to come to the same failure.
            is_same = before.place == after.place
            if is_same or new.operators < old.operators or new.operators > _MOST_OPERATORS:
                return False
            if new.operators == old.operators and not _is_later(before, after):
                return False
        self._best = new
        return True

    def _open(self) -> list[str]:
        axes = [name for name in self._plan.inputs.chosen if name not in self._demanded]
        return sorted(axes, key=is_batch_axis)

    def _groups(self) -> list[Sequence[str]]:
        """The axes to change at once: the last two are often an image's, and the last a length."""
        axes = [name for name in self._open() if not is_batch_axis(name)]
        groups = [axes, axes[-2:], axes[-1:], axes[:1]]
        return list({tuple(group): group for group in groups if group}.values())

    def _demands(self, failure: Failure) -> Iterator[Mapping[str, int]]:
        sizes, mismatch = self._best.trial.choice.sizes, failure.mismatch
        axes = sorted(self._open(), key=lambda name: sizes[name] not in failure.numbers)
        if mismatch is not None:
            expected, got, _ = mismatch
            # In a broadcast, either side may be the one that follows the axis.
            for name, (have, want) in product(axes, [(got, expected), (expected, got)]):
                if have and want and have % sizes[name] == 0 == want * sizes[name] % have:
                    yield {name: want * sizes[name] // have}
        for name in axes:
            if sizes[name] in failure.numbers or not failure.from_torch:
                others = [n for n in failure.numbers if n != sizes[name] and 1 < n <= _LARGEST]
                yield from ({name: number} for number in others[:_MOST_NUMBERS])

    def _usual(self) -> Iterator[Mapping[str, int]]:
        for group in self._groups()[:2]:
            yield from (dict.fromkeys(group, size) for size in _USUAL_SIZES)
        yield dict.fromkeys(self._open(), _USUAL_SIZES[0])

    def _oblong(self) -> bool:
        """Try images that are not square: fix a small height, and search for the width."""
        axes, base = [name for name in self._open() if not is_batch_axis(name)], self._best.failure
        if len(axes) < 2 or base is None or base.mismatch is None:
            return False
        for height in _LEAST_HEIGHTS:
            start = self._best.trial.choice.resized({axes[-2]: height})
            if (failure := self._try(start).failure) and failure.place == base.place:
                return self._bisect(axes[-1:], start)
        return False

    def _bisect(self, axes: Sequence[str], start: Choice | None = None) -> bool:
        """Grow these axes together until the layer gets too much, then close in."""
        start, base = start or self._best.trial.choice, self._best.failure
        if base is None or base.mismatch is None:
            return False

        def gap(size: int) -> int | None:
            failure = self._try(start.resized(dict.fromkeys(axes, size))).failure
            if failure and failure.mismatch and failure.place == base.place:
                return failure.mismatch.got - failure.mismatch.expected
            return None

        size = max(start.sizes[name] for name in axes)
        near, far = gap(size), gap(4 * size)
        if near is None or far is None or near == far:
            return False
        low, high = 1, _LARGEST
        while low <= high and self.tried < _MOST_ATTEMPTS:
            if self._is_better(start.resized(dict.fromkeys(axes, size))):
                return True
            excess = gap(size)
            if excess is not None and (excess > 0) == (far > near):
                high = size - 1
            else:
                low = size + 1
            size = min((low + high) // 2, 4 * size)
        return False


def _is_later(before: Failure, after: Failure) -> bool:
    """Whether `after` came further with no operator in between, as to the next `assert`."""
    a, b = before.raised_at, after.raised_at
    if a is not None and b is not None and a.code is b.code and a.offset != b.offset:
        return b.offset > a.offset
    return before.mismatch is not None and after.mismatch is None
