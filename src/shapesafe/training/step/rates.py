"""Applying a schedule to the optimizer's learning rates, which callbacks may change as well."""

import math
from typing import Any

from torch.optim import Optimizer

from shapesafe.optim.rates import assign
from shapesafe.schedules import Schedule

# The base rate and the factor whose product is the group's rate. Kept in the group, they are
# saved with the optimizer and follow it when a callback replaces or extends it.
_SCHEDULED = "lr_scheduled"


def apply_schedule(optimizer: Optimizer, schedule: Schedule, step: int) -> None:
    """Set each group's rate for `step`.

    A rate that somebody else has set is taken to include the last factor, so `run.lr *= 0.5`
    halves the rest of the schedule.
    """
    factor = schedule_factor(schedule, step)
    for group in optimizer.param_groups:
        base, last = group.get(_SCHEDULED, (float(group["lr"]), 1.0))
        if group["lr"] != base * last:  # a tensor compares at its own precision
            base = float(group["lr"]) / (last or 1.0)
        group[_SCHEDULED] = base, factor
    assign(optimizer, [group[_SCHEDULED][0] * factor for group in optimizer.param_groups])


def forget_schedule(optimizer: Optimizer) -> None:
    """Undo an earlier run's schedule, which may have left the rates at 0."""
    if any(_SCHEDULED in group for group in optimizer.param_groups):
        rates = []
        for group in optimizer.param_groups:
            base, last = group.pop(_SCHEDULED, (float(group["lr"]), 1.0))
            rates.append(base if group["lr"] == base * last else float(group["lr"]))
        assign(optimizer, rates)


def schedule_factor(schedule: Schedule, step: int) -> float:
    factor: Any = schedule(step)
    if not hasattr(factor, "__float__") or not 0 <= float(factor) < math.inf:
        raise ValueError(
            f"schedule({step}) returned {factor!r}. A schedule gives the factor on the learning "
            "rate: a finite number from 0 up."
        )
    return float(factor)
