"""Learning-rate schedules: functions from the global step to a factor on each group's rate.

>>> schedule = warmup(2, then=cosine(4))
>>> [round(schedule(step), 2) for step in range(7)]
[0.5, 1.0, 1.0, 0.85, 0.5, 0.15, 0.0]

The step is the number of updates made so far. It runs on across epochs and resumes.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from typing import TypeAlias

__all__ = [
    "Schedule",
    "cosine",
    "exponential",
    "inverse_time",
    "piecewise_constant",
    "polynomial",
    "warmup",
]

Schedule: TypeAlias = Callable[[int], float]


def exponential(rate: float, steps: int = 1, *, staircase: bool = False) -> Schedule:
    """Multiply by `rate` every `steps` steps: smoothly, or in jumps with `staircase`."""
    _check_factor("rate", rate)
    _check_steps("steps", steps)
    return _Bound(_exponential, rate, steps, staircase)


def inverse_time(rate: float, steps: int = 1, *, staircase: bool = False) -> Schedule:
    """`1 / (1 + rate * step / steps)`: smoothly, or in jumps with `staircase`."""
    _check_factor("rate", rate)
    _check_steps("steps", steps)
    return _Bound(_inverse_time, rate, steps, staircase)


def polynomial(steps: int, *, power: float = 1.0, end: float = 0.0) -> Schedule:
    """Fall from 1 to `end` over `steps` steps, then stay there. A `power` of 1 is linear."""
    _check_steps("steps", steps)
    _check_factor("power", power)
    _check_factor("end", end)
    return _Bound(_polynomial, steps, power, end)


def cosine(steps: int, *, end: float = 0.0) -> Schedule:
    """Fall from 1 to `end` along half a cosine over `steps` steps, then stay there."""
    _check_steps("steps", steps)
    _check_factor("end", end)
    return _Bound(_cosine, steps, end)


def piecewise_constant(factors: Mapping[int, float]) -> Schedule:
    """Start at 1 and take each factor from its step on, as in `{1000: 0.1, 2000: 0.01}`."""
    if not isinstance(factors, Mapping):
        raise TypeError(f"factors must map steps to factors, as in {{1000: 0.1}}, got {factors!r}.")
    for step, factor in factors.items():
        _check_steps("each step", step, least=0)
        _check_factor(f"the factor at step {step}", factor)
    starts = sorted(factors)
    return _Bound(_piecewise_constant, starts, [1.0, *(factors[start] for start in starts)])


def warmup(steps: int, then: Schedule | None = None) -> Schedule:
    """Rise linearly over `steps` steps, then follow `then` from its own step 0.

    The first factor is `1 / steps` of the full one, so that no step is wasted at rate 0.
    """
    _check_steps("steps", steps, least=0)
    if then is not None and not callable(then):
        raise TypeError(f"then must be a schedule, such as cosine(1000), got {then!r}.")
    return _Bound(_warmup, steps, then or piecewise_constant({}))


class _Bound(partial[float]):
    """It can be pickled, unlike a closure, and adds no fields to the state of torch's LambdaLR."""

    __name__ = "schedule"


def _exponential(rate: float, steps: int, staircase: bool, step: int) -> float:
    return math.pow(rate, step // steps if staircase else step / steps)


def _inverse_time(rate: float, steps: int, staircase: bool, step: int) -> float:
    return 1 / (1 + rate * (step // steps if staircase else step / steps))


def _polynomial(steps: int, power: float, end: float, step: int) -> float:
    return end + (1 - end) * math.pow(1 - min(step / steps, 1), power)


def _cosine(steps: int, end: float, step: int) -> float:
    return end + (1 - end) * (1 + math.cos(math.pi * min(step / steps, 1))) / 2


def _piecewise_constant(starts: Sequence[int], levels: Sequence[float], step: int) -> float:
    return levels[bisect_right(starts, step)]


def _warmup(steps: int, then: Schedule, step: int) -> float:
    return then(0) * (step + 1) / steps if step < steps else then(step - steps)


def _check_steps(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number from {least} up, got {value!r}.")


def _check_factor(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number from 0 up, got {value!r}.")
