"""`preflight`, and the single run that `train` makes before its first step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import torch
from torch import nn

from shapesafe.dryrun.fake.devices import CPU
from shapesafe.dryrun.model.inputs import InputError
from shapesafe.dryrun.model.optimizers import Optimizer
from shapesafe.dryrun.model.plan import Phase
from shapesafe.dryrun.model.report import PreflightError, Report
from shapesafe.dryrun.model.request import Request
from shapesafe.dryrun.sites import site_outside_torch
from shapesafe.optim import OptimizerState, Options

Device: TypeAlias = str | torch.device | None

_DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu")


def preflight(
    model: nn.Module | Callable[[], nn.Module],
    *inputs: object,
    loss: Callable[..., Any] | None = None,
    optimizer: Optimizer = None,
    sizes: Mapping[str, int] | None = None,
    device: Device = None,
    autocast: torch.dtype | None = None,
    gpu_memory: int | str | None = None,
    strict: bool = False,
) -> Report:
    """Run a training step on tensors that hold no data, and raise `PreflightError` if it fails.

    >>> preflight(nn.Linear(4, 2), torch.ones(8, 4), device="cuda").status
    'passed'

    `model` is a module, or a function that builds one and then allocates nothing. `inputs` are
    those of `loss(model, *inputs)`, or else of `forward`; left out, they are made from the
    annotations, at `sizes`. `device` need not be present. With `strict`, warnings raise too.
    With `gpu_memory`, such as `"24GiB"`, the step must fit a CUDA device of that size.
    The model, the loss and the random generators are left as they were.
    """
    __tracebackhide__ = True
    check_options(loss, optimizer, autocast)
    _check_sizes(sizes)
    request = Request(
        site_outside_torch(),
        model,
        inputs,
        loss,
        optimizer,
        _parsed(device),
        autocast,
        sizes or {},
        gpu_memory=gpu_memory,
    )
    return _conclude(request.isolated(), strict)


def preflight_batch(
    model: nn.Module,
    inputs: Sequence[object],
    *,
    loss: Callable[..., Any],
    optimizer: Optimizer = None,
    device: Device = None,
    autocast: torch.dtype | None = None,
    training: bool = True,
) -> Report:
    """One run on this batch: a step with each module in its present mode, or the loss in eval."""
    __tracebackhide__ = True
    check_options(loss, optimizer, autocast)
    phases = Phase.STEP if training else Phase.EVAL
    request = Request(
        site_outside_torch(),
        model,
        tuple(inputs),
        loss,
        optimizer,
        _parsed(device),
        autocast,
        {},
        phases,
    )
    return _conclude(request.isolated(), False)


def _conclude(report: Report, strict: bool) -> Report:
    __tracebackhide__ = True
    report = replace(report, strict=strict)
    if report.status == "failed" or (strict and report.status == "inconclusive"):
        raise PreflightError(report)
    return report


def _check_sizes(sizes: object) -> None:
    if not isinstance(sizes, Mapping | None):
        raise TypeError(f'sizes names the axes, as in {{"batch": 8}}; got {sizes!r:.60}.')


def check_options(loss: object, optimizer: object, autocast: object) -> None:
    if autocast not in (None, torch.bfloat16, torch.float16):
        raise InputError(f"autocast is torch.bfloat16 or torch.float16, not {autocast!r}.")
    if isinstance(optimizer, type) and issubclass(optimizer, Options):
        raise TypeError(f"optimizer takes options, not their class. Pass {optimizer.__name__}().")
    if not isinstance(optimizer, Options | OptimizerState | torch.optim.Optimizer | None):
        raise TypeError(
            "optimizer takes one of torch's, options such as shapesafe.AdamW(), or an "
            f"OptimizerState; got {optimizer!r:.60}."
        )
    if loss is not None and not callable(loss):
        raise TypeError(f"loss takes a function loss(model, *inputs), not a {type(loss).__name__}.")
    if getattr(loss, "__module__", None) in (nn.MSELoss.__module__, nn.functional.__name__):
        name = getattr(loss, "__name__", type(loss).__name__)
        raise TypeError(
            f"loss takes a function of the model and the inputs, not {name}. "
            "Pass: lambda model, x, y: criterion(model(x), y)"
        )


def _parsed(device: Device) -> torch.device | None:
    return None if device is None else parse_device(device)


def parse_device(device: str | torch.device) -> torch.device:
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError):
        parsed = None
    # torch keeps the index in one byte, and lets a larger one wrap around.
    has_wrapped = isinstance(device, str) and str(parsed) != device
    if parsed is None or parsed.type not in _DEVICE_TYPES or has_wrapped:
        known = ", ".join(_DEVICE_TYPES)
        raise InputError(f"unknown device {str(device)!r}. Use one of {known}, or as in cuda:1.")
    return CPU if parsed.type == "cpu" else parsed
