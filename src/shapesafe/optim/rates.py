"""Changing the learning rate and the momentum of all groups at once."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from shapesafe.optim.options import non_negative

# Each group's rate over the base rate. Kept in the group, it is saved with the state, and it
# outlasts a rate of zero.
RATIO = "lr_ratio"


def record_ratios(groups: Sequence[dict[str, Any]], base: float) -> None:
    base = base or max(float(group["lr"]) for group in groups)
    for group in groups:
        group[RATIO] = float(group["lr"]) / base if base else 1.0


def base_rate(optimizer: Optimizer) -> float:
    """The rate of a parameter that no group overrides, whoever changed it last."""
    groups = optimizer.param_groups
    if any(group.get("lr") is None for group in groups):
        raise TypeError(f"{type(optimizer).__name__} has no learning rate")
    if not any(group.get(RATIO) for group in groups):  # adopted, or loaded from plain torch
        rates = [float(group["lr"]) for group in groups]
        default = float(optimizer.defaults.get("lr") or 0)
        record_ratios(groups, default if default in rates else rates[0])
    rated = [group for group in groups if group.get(RATIO)]
    anchor = next((group for group in reversed(rated) if group[RATIO] == 1), rated[0])
    return float(anchor["lr"]) / float(anchor[RATIO])


def set_lr(optimizer: Optimizer, lr: object) -> None:
    rate = non_negative("set_lr: the rate", lr)
    base = base_rate(optimizer)
    for group in optimizer.param_groups:
        # A ratio follows a change made by hand, but must not drift with rounding.
        if base and not math.isclose(group["lr"], base * group.get(RATIO, math.nan)):
            group[RATIO] = float(group["lr"]) / base
    assign(optimizer, [rate * group.setdefault(RATIO, 1.0) for group in optimizer.param_groups])


def assign(optimizer: Optimizer, rates: Sequence[float]) -> None:
    """Sets every group's rate at once, since groups may share one tensor. That stays the same."""
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate


def set_momentum(optimizer: Optimizer, momentum: object) -> None:
    value = non_negative("set_momentum: the momentum", momentum)
    groups = optimizer.param_groups
    if "momentum" in optimizer.defaults:
        if value == 0 and any(group.get("nesterov") for group in groups):
            raise ValueError("set_momentum: nesterov=True needs a momentum above 0")
        for group in groups:
            group["momentum"] = value
    elif "betas" in optimizer.defaults:
        if value >= 1:
            raise ValueError(f"set_momentum: the first of betas must be below 1, got {value}")
        for group in groups:
            group["betas"] = (value, *group["betas"][1:])
    else:
        raise ValueError(f"set_momentum: {type(optimizer).__name__} has no momentum")
    if value and isinstance(optimizer, torch.optim.RMSprop):
        # torch makes these buffers in a parameter's first step or never.
        for parameter, state in optimizer.state.items():
            if state and "momentum_buffer" not in state:
                state["momentum_buffer"] = torch.zeros_like(parameter)
