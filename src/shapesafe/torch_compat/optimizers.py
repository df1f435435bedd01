"""The private state of torch's optimizers, and what `GradScaler` reads from one."""

import copy
import inspect
import random
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Container, Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from shapesafe.spec.errors import UnsupportedTorchError

GUARD = "_shapesafe_guard"
"""The attribute under which an optimizer holds its `Guard`."""
_SCALER_FLAG = "_step_supports_amp_scaling"
_ADAM_DECOUPLES = "decoupled_weight_decay" in inspect.signature(torch.optim.Adam).parameters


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


def core_of(optimizer: Optimizer) -> Optimizer:
    """The optimizer that has the hooks and the moments.

    A wrapper such as timm's Lookahead skips `Optimizer.__init__`, and leaves both to another one.
    """
    if hasattr(optimizer, "_optimizer_load_state_dict_pre_hooks"):
        return optimizer
    for inner in _inner_optimizers(optimizer).values():
        if inner.param_groups is optimizer.param_groups:
            return core_of(inner)
    raise TypeError(
        f"{type(optimizer).__name__} never calls Optimizer.__init__, and shares its param_groups "
        "with no optimizer that does, so its steps cannot be checked. Add the call to its __init__."
    )


def blank_copy(optimizer: Optimizer, keep: Container[int], with_state: bool) -> Optimizer:
    """The same class and options over the parameters with these ids, without hooks."""
    # Not `copy.copy`: a class's `__setstate__` may rewrite the state, which is the original's.
    blank = object.__new__(type(optimizer))
    for name, value in vars(optimizer).items():
        if name.startswith("_optimizer_") and name.endswith("_hooks"):
            vars(blank)[name] = OrderedDict()
        elif name not in ("step", GUARD):  # a scheduler's `step` is bound to the original
            is_mutable = isinstance(value, dict | list | set | random.Random)
            vars(blank)[name] = copy.copy(value) if is_mutable else value
    inner = _inner_optimizers(optimizer)
    vars(blank).update({name: blank_copy(each, keep, with_state) for name, each in inner.items()})
    entries = optimizer.state.items() if with_state else ()
    blank.state = defaultdict(dict, {key: copy.copy(entry) for key, entry in entries})
    blank.param_groups = [
        copy.deepcopy({key: value for key, value in group.items() if key != "params"})
        | {"params": [parameter for parameter in group["params"] if id(parameter) in keep]}
        for group in optimizer.param_groups
    ]
    for name, each in inner.items():
        for shared in "defaults", "state", "param_groups":
            if getattr(each, shared) is getattr(optimizer, shared):
                setattr(vars(blank)[name], shared, getattr(blank, shared))
    return blank


def accepted_options(optimizer_class: object, options: Mapping[str, Any]) -> dict[str, Any]:
    """`options` without those that this torch lacks, each of which must be switched off."""
    accepted = dict(options)
    lacks = optimizer_class is torch.optim.Adam and not _ADAM_DECOUPLES
    if lacks and accepted.pop("decoupled_weight_decay", False):
        raise UnsupportedTorchError(
            f"Adam has no decoupled_weight_decay in torch {torch.__version__}. "
            "Use AdamW, which takes the same steps."
        )
    return accepted


def _inner_optimizers(optimizer: Optimizer) -> dict[str, Optimizer]:
    return {name: each for name, each in vars(optimizer).items() if isinstance(each, Optimizer)}


def refresh_lbfgs(optimizer: Optimizer) -> None:
    """LBFGS caches its parameter list, and loses the cache when it is copied."""
    if isinstance(optimizer, torch.optim.LBFGS):
        optimizer._params = optimizer.param_groups[0]["params"]
        optimizer._numel_cache = None
