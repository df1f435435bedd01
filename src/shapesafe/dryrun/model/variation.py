"""Runs a model that passed at further sizes, and says for which it fails."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Final

from shapesafe.dryrun.diagnosis import Failure, Kind
from shapesafe.dryrun.diagnosis.findings import spell_sizes
from shapesafe.dryrun.model.inputs import Choice
from shapesafe.dryrun.model.paths import explore
from shapesafe.dryrun.model.plan import Attempt, Phase, Plan, Trial
from shapesafe.dryrun.model.step import attempt
from shapesafe.dryrun.problems import Exhibit, Problem, expression_at
from shapesafe.spec.shapes import is_batch_axis

_LARGE: Final = 263
"""Beyond the position tables of small models."""
_THOROUGH: Final = Phase.FORWARD | Phase.BACKWARD | Phase.EVAL
_LEAST_BUDGET: Final = 20_000
_MOST_REFINEMENTS: Final = 6
_LEAST_WIDTH: Final = 4
"""Smaller sizes are often equal by chance."""


@dataclass(frozen=True)
class Limit:
    """A failure at sizes that the annotations allow."""

    condition: str
    """As a clause of the message, such as "this works only when height % 4 == 0"."""
    witness: Attempt
    failure: Failure


class Variation:
    def __init__(self, plan: Plan, first: Attempt) -> None:
        self._plan, self._first = plan, first
        self._sizes = first.trial.choice.sizes
        self._results: dict[str, tuple[Attempt, Failure | None]] = {}
        self._works: dict[str, set[int]] = {}
        self._fails: dict[str, dict[int, tuple[Attempt, Failure]]] = {}

    @property
    def passes(self) -> list[Attempt]:
        return [attempt for attempt, _ in self._results.values() if attempt.failure is None]

    def limits(self) -> Iterator[Limit]:
        axes = [name for name in self._plan.inputs.varied if self._sizes[name] > 0]
        for name in axes:
            self._works[name], self._fails[name] = {self._sizes[name]}, {}
            for size in _other_sizes(name, self._sizes[name]):
                self._vary(name, size)
        stuck = [name for name in axes if self._fails[name] and not self._is_free(name)]
        tied = self._tied(stuck)
        for name in (name for name in axes if self._fails[name]):
            is_fixed = name in stuck and name not in tied and not self._must_be_free(name)
            if is_fixed and (changed := self._changed_batch(name)):
                yield Limit(f"this works only when {name} == {self._sizes[name]}", *changed)
            elif not is_fixed or self._stands_for_a_width(name):
                condition = tied.get(name) or self._condition(name)
                witnesses = self._fails[name]
                yield Limit(condition, *witnesses[min(witnesses, key=lambda n: (n == 1, n))])
        yield from self._together([name for name in axes if not self._fails[name]])
        choice = self._first.trial.choice
        if self._plan.inputs.has_optional and not choice.optional:
            witness, failure = self._run(replace(choice, optional=True), _THOROUGH)
            # Preflight chose the sizes of their axes, and did not search for better ones.
            if failure and not any(n in failure.numbers for n in self._only_optional_sizes()):
                yield Limit("this works, but not with its optional inputs", witness, failure)

    def _only_optional_sizes(self) -> list[int]:
        return [self._sizes[name] for name in self._plan.inputs.only_optional]

    def _run(self, choice: Choice, phases: Phase) -> tuple[Attempt, Failure | None]:
        """The attempt, and its failure if that is a proven fault."""
        if (key := repr(choice)) not in self._results:
            budget = max(_LEAST_BUDGET, 4 * self._first.operators)
            trial = Trial(choice, phases, self._first.trial.path, budget)
            result = attempt(self._plan, trial)
            failure = result.failure
            if failure and failure.kind is not Kind.UNDECIDED and result.guesses.were_needed:
                verdict = explore(self._plan, trial)
                failure = verdict.failure
            has_shrunk = any(size < self._sizes[name] for name, size in choice.sizes.items())
            faults = (Kind.FAULT,) if has_shrunk else (Kind.FAULT, Kind.TOO_SMALL)
            is_fault = failure is not None and failure.kind in faults
            is_stated = self._plan.subject.loss is not None and self._plan.inputs.is_named
            if failure and failure.is_cut_off and has_shrunk and not is_stated:
                is_fault = False  # A loop over the axis took no turn.
            self._results[key] = result, failure if is_fault else None
        return self._results[key]

    def _at(self, sizes: Mapping[str, int]) -> tuple[Attempt, Failure | None]:
        # Backward and eval mode rarely depend on sizes, so only the likeliest sizes pay for them.
        is_likely = any(
            size == 1 or (size == self._sizes[name] + 1 and not is_batch_axis(name))
            for name, size in sizes.items()
        )
        choice = self._first.trial.choice.resized(sizes)
        phases = _THOROUGH if is_likely else Phase.FORWARD
        result, failure = self._run(choice, phases)
        if failure is not None and self._plan.inputs.has_square:
            square, _ = self._run(replace(choice, square=True), phases)
            if square.failure is None:
                return square, None
        return result, failure

    def _vary(self, name: str, size: int) -> bool:
        result, failure = self._at({name: size})
        if failure is not None:
            self._fails[name][size] = result, failure
        elif result.failure is None:
            self._works[name].add(size)
        return failure is None

    def _is_free(self, name: str) -> bool:
        """Whether the axis works at a size so different that pooling cannot explain it."""
        first, works = self._sizes[name], self._works[name]
        if any(size >= 2 * first for size in works):
            return True
        larger = [failure for size, (_, failure) in self._fails[name].items() if size > first]
        is_pooled = bool(larger) and all(map(_survives_halving, larger))
        return not is_pooled and any(1 < size <= first // 2 for size in works)

    def _must_be_free(self, name: str) -> bool:
        if self._plan.inputs.is_named:
            return is_batch_axis(name)
        # The leading axis of an input with no batch axis is one that a layer counts.
        return not any(
            failure.mismatch
            and failure.mismatch.got == size
            and failure.mismatch.unit != "elements"
            for size, (_, failure) in self._fails[name].items()
        )

    def _changed_batch(self, name: str) -> tuple[Attempt, Failure] | None:
        """Return a run in which `view(-1, n)` takes this axis into the batch, or fails to."""
        kept = {site for site, reshape in self._first.reshapes.items() if reshape.keeps_the_batch}
        failed = list(self._fails[name].values()) if self._sizes[name] > 1 else []
        for witness, _ in failed:
            for site, (before, after) in witness.reshapes.items():
                if site in kept and before.shape[0] != after.shape[0]:
                    text = (
                        f"{expression_at(site) or 'this line'} changes the batch from "
                        f"{before.shape[0]} to {after.shape[0]}"
                    )
                    notes = ("Keep the batch: x.flatten(1), or x.view(len(x), -1).",)
                    problem = Problem(site, "shape", text, "", (Exhibit("input", before),), notes)
                    return witness, Failure(problem)
        return next((pair for pair in failed if pair[1].problem.site in kept), None)

    def _stands_for_a_width(self, name: str) -> bool:
        """Whether the size that it must have is another axis's of the same tensor, as when a
        transposition is missing. A layer that was made for this axis shows no such thing."""
        size = self._sizes[name]
        if size < _LEAST_WIDTH or [*self._sizes.values()].count(size) > 1:
            return False
        larger = [(n, failure) for n, (_, failure) in self._fails[name].items() if n > size]
        return bool(larger) and all(_has_both(failure, size, other) for other, failure in larger)

    def _tied(self, stuck: list[str]) -> dict[str, str]:
        """Axes that cannot change alone but can together, each with that condition."""
        tied: dict[str, str] = {}
        for group in [*combinations(stuck, 2), *combinations(stuck, 3)]:
            if tied.keys() & group or self._at({n: 2 * self._sizes[n] for n in group})[0].failure:
                continue
            is_equal = len({self._sizes[name] for name in group}) == 1
            ratio = f"{' and '.join(group)} keep their ratio"
            condition = " == ".join(group) if is_equal else ratio
            tied |= dict.fromkeys(group, f"this works only when {condition}")
        return tied

    def _condition(self, name: str) -> str:
        works, fails = self._works[name], self._fails[name]
        if fails.keys() == {1}:
            return f"this works, but not when {name} == 1"
        if works - {1} == {self._sizes[name]} and min(fails) < self._sizes[name]:
            return f"this works only when {name} == {self._sizes[name]}"
        if min(fails) > max(works):
            while min(fails) - max(works) > 1:
                middle = (min(fails) + max(works)) // 2
                if self._vary(name, middle) and middle not in works:
                    break  # The model refuses that size.
            else:
                is_only = works <= {1, self._sizes[name]}
                return f"this works only when {name} {'==' if is_only else '<='} {max(works)}"
        for _ in range(_MOST_REFINEMENTS):
            moduli = (m for m in range(2, min(works) + 1) if all(size % m == 0 for size in works))
            modulus = next((m for m in moduli if all(size % m for size in fails)), None)
            if modulus is None:
                break
            if self._vary(name, self._sizes[name] + modulus):
                return f"this works only when {name} % {modulus} == 0"
        witness = min(fails, key=lambda size: (size == 1, size))
        return f"this works, but not when {name} == {witness}"

    def _together(self, axes: list[str]) -> Iterator[Limit]:
        if len(axes) < 2:
            return
        base = 2 * max(self._sizes[name] for name in axes)
        odd = {name: base + 2 * index + 1 for index, name in enumerate(axes)}
        even = {name: base + 2 * index + 2 for index, name in enumerate(axes)}
        for sizes in (dict.fromkeys(axes, 1), odd, even):
            witness, failure = self._at(sizes)
            if failure is not None:
                yield Limit(f"this works, but not when {spell_sizes(sizes)}", witness, failure)


def _has_both(failure: Failure, wanted: int, got: int) -> bool:
    mismatch, exhibits = failure.mismatch, failure.problem.exhibits
    if mismatch is None or {mismatch.expected, mismatch.got} != {wanted, got}:
        return False
    shapes = [exhibit.spec.shape for exhibit in exhibits]
    # A table of positions that is as long as it is wide was made for this axis all the same.
    if mismatch.unit == "elements" and any(shape.count(wanted) > 1 for shape in shapes):
        return False
    return any(wanted in shape and got in shape for shape in shapes)


def _survives_halving(failure: Failure) -> bool:
    """Whether half the size may pass by accident, as when a feature map pools down to one cell."""
    mismatch = failure.mismatch
    return mismatch is not None and (mismatch.unit != "elements" or min(mismatch[:2]) < 4)


def _other_sizes(name: str, size: int) -> list[int]:
    """1, odd, even and larger ones. Multiples keep whatever the size is divisible by."""
    if is_batch_axis(name):
        others = [1, size + 1, 3 * size]
    else:
        others = [1, size // 2, size + 1, size + 2, 2 * size, size * -(-_LARGE // size)]
    return [other for other in dict.fromkeys(others) if other not in (0, size)]
