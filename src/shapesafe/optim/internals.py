"""Every use of torch's private names in this package."""

from collections.abc import Callable

import torch
from torch.optim import Optimizer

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


def refresh_lbfgs(optimizer: Optimizer) -> None:
    """LBFGS caches its parameter list, and loses the cache when it is copied."""
    if isinstance(optimizer, torch.optim.LBFGS):
        optimizer._params = optimizer.param_groups[0]["params"]
        optimizer._numel_cache = None
