"""Every use of torch's private names in this package."""

import copy
from collections import defaultdict
from collections.abc import Callable, Container

import torch
from torch.optim import Optimizer

GUARD = "_shapesafe_guard"
"""The attribute under which an optimizer holds its `Guard`."""
_SCALER_FLAG = "_step_supports_amp_scaling"


class _Tripwire:
    """Has the truth value of `value`, and calls `callback` whenever it is asked for it."""

    def __init__(self, value: bool, callback: Callable[[], None]) -> None:
        self.value = value
        self._callback = callback

    def __bool__(self) -> bool:
        self._callback()
        return self.value


def before_scaler_step(optimizer: Optimizer, callback: Callable[[], None]) -> None:
    """Calls `callback` when `GradScaler.step` begins.

    A step hook is too late: the scaler may skip the step, or fail on its own with a message
    about missing gradients. The first thing that it does is read this flag.
    """
    flag = getattr(optimizer, _SCALER_FLAG, False)
    value = flag.value if isinstance(flag, _Tripwire) else flag
    vars(optimizer)[_SCALER_FLAG] = _Tripwire(value, callback)


def blank_copy(optimizer: Optimizer, keep: Container[int]) -> Optimizer:
    """The same class and options over the parameters with these ids, without state or hooks."""
    blank = copy.copy(optimizer)  # only `defaults`, `state` and `param_groups` come along
    for name, value in vars(optimizer).items():
        if name not in ("step", GUARD):  # a scheduler's `step` is bound to the original
            vars(blank).setdefault(name, value)
    blank.defaults = dict(optimizer.defaults)
    blank.state = defaultdict(dict)
    blank.param_groups = [
        copy.deepcopy({key: value for key, value in group.items() if key != "params"})
        | {"params": [parameter for parameter in group["params"] if id(parameter) in keep]}
        for group in optimizer.param_groups
    ]
    return blank


def refresh_lbfgs(optimizer: Optimizer) -> None:
    """LBFGS caches its parameter list, and loses the cache when it is copied."""
    if isinstance(optimizer, torch.optim.LBFGS):
        optimizer._params = optimizer.param_groups[0]["params"]
        optimizer._numel_cache = None
