"""`preflight`, and the single run that `train` makes before its first step."""

import linecache
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeAlias

import torch
from torch import nn

from shapesafe.dryrun import interrupts
from shapesafe.dryrun.checks.annotations import Contracts
from shapesafe.dryrun.diagnosis import frames_of
from shapesafe.dryrun.diagnosis.findings import as_finding
from shapesafe.dryrun.fake.devices import CPU, stand_in
from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.model import isolation
from shapesafe.dryrun.model.batches import Batch
from shapesafe.dryrun.model.caches import Caches
from shapesafe.dryrun.model.examples import Examples
from shapesafe.dryrun.model.inputs import InputError, Inputs
from shapesafe.dryrun.model.plan import Phase, Plan
from shapesafe.dryrun.model.report import PreflightError, Report
from shapesafe.dryrun.model.runs import Runs
from shapesafe.dryrun.model.subject import Subject, built, device_of
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import Site, blamed_site, definition_of, frame_outside_torch
from shapesafe.optim import OptimizerState, Options
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.runtime.scopes import signature_of

Optimizer: TypeAlias = Options | OptimizerState[Any, Any] | None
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
    strict: bool = False,
) -> Report:
    """Run a training step on tensors that hold no data, and raise `PreflightError` if it fails.

    >>> preflight(nn.Linear(4, 2), torch.ones(8, 4), device="cuda").status
    'passed'

    `model` is a module, or a function that builds one and then allocates nothing. `inputs` are
    those of `loss(model, *inputs)`, or else of `forward`; left out, they are made from the
    annotations, at `sizes`. `device` need not be present. With `strict`, warnings raise too.
    The model and the random generators are left as they were.
    """
    __tracebackhide__ = True
    _check_options(loss, optimizer, autocast)
    _check_sizes(sizes)
    request = _Request(inputs, loss, optimizer, device, autocast)
    return _conclude(request.report(model, sizes or {}, None), strict)


def rehearse(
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
    _check_options(loss, optimizer, autocast)
    request = _Request(tuple(inputs), loss, optimizer, device, autocast)
    return _conclude(request.report(model, {}, Phase.STEP if training else Phase.EVAL), False)


def _conclude(report: Report, strict: bool) -> Report:
    __tracebackhide__ = True
    report = replace(report, strict=strict)
    if report.status == "failed" or (strict and report.status == "inconclusive"):
        raise PreflightError(report)
    return report


class _Request:
    def __init__(
        self,
        inputs: tuple[object, ...],
        loss: Callable[..., Any] | None,
        optimizer: Optimizer,
        device: Device,
        autocast: torch.dtype | None,
    ) -> None:
        self._inputs, self._loss, self._optimizer = inputs, loss, optimizer
        self._device = None if device is None else parse_device(device)
        self._autocast = autocast
        self._caches = Caches()
        self._contracts = Contracts(self._caches.watch)

    def report(self, source: object, sizes: Mapping[str, int], phases: Phase | None) -> Report:
        """Make one run of these phases, or with None all runs."""
        linecache.checkcache()  # a file may have been edited and reloaded since it was last shown
        caller = frame_outside_torch()
        home = Site(caller.f_code, caller.f_lasti)
        with ExitStack() as stack:
            stack.enter_context(interrupts.deferred())
            stack.callback(self._caches.purge)
            if isinstance(source, nn.Module):
                return self._report(source, sizes, phases, home)
            factory = _as_factory(source)
            home = definition_of(factory) or home
            try:
                session = Session(
                    stand_in(self._device or CPU), patches={"isolation": isolation.ROWS}
                )
                model = stack.enter_context(built(factory, session, self._contracts))
            except Undecidable as error:
                return self._unbuilt(error, factory, home)
            except RuntimeError as error:
                error.add_note("If the model can be built for real, build it and pass the model.")
                raise
            return self._report(model, sizes, phases, home)

    def _report(
        self, model: nn.Module, sizes: Mapping[str, int], phases: Phase | None, home: Site
    ) -> Report:
        device = self._device or device_of(model)
        if mismatch := self._mismatch(model):
            finding = as_finding(mismatch, "error", home)
            return Report(type(model).__name__, [finding], device=str(device))
        subject = Subject(
            model, self._loss, self._inputs, self._device is not None, self._contracts
        )
        inputs: Inputs = (Batch if self._inputs else Examples)(subject, sizes)
        plan = Plan(subject, inputs, stand_in(device), self._autocast, self._optimizer)
        plan.keeps_modes = phases is not None
        return Runs(plan, home).everything() if phases is None else Runs(plan, home).once(phases)

    def _mismatch(self, model: nn.Module) -> Problem | None:
        try:
            if isinstance(self._optimizer, OptimizerState):
                self._optimizer.check(model)
        except TensorTypeError as error:
            first, *rest = (line.strip() for line in str(error).splitlines())
            return Problem(None, error.code, " ".join([first, *rest[:1]]), notes=tuple(rest[1:]))
        return None

    def _unbuilt(self, error: Undecidable, factory: object, home: Site) -> Report:
        site = blamed_site(site for _, site in frames_of(error))
        text = f"the model cannot be built without data: {error}"
        problem = Problem(site, "inconclusive", text, notes=("Build it, and pass the model.",))
        finding = as_finding(problem, "warning", home)
        name = getattr(factory, "__name__", "the model")
        return Report(name, [finding], device=str(self._device or CPU))


def _check_sizes(sizes: object) -> None:
    if not isinstance(sizes, Mapping | None):
        raise TypeError(f'sizes names the axes, as in {{"batch": 8}}; got {sizes!r:.60}.')


def _check_options(loss: object, optimizer: object, autocast: object) -> None:
    if autocast not in (None, torch.bfloat16, torch.float16):
        raise InputError(f"autocast is torch.bfloat16 or torch.float16, not {autocast!r}.")
    if isinstance(optimizer, type) and issubclass(optimizer, Options):
        raise TypeError(f"optimizer takes options, not their class. Pass {optimizer.__name__}().")
    if not isinstance(optimizer, Options | OptimizerState | None):
        raise TypeError(
            "optimizer takes options such as shapesafe.AdamW(), or an OptimizerState; got "
            f"{optimizer!r:.60}. For one of torch's, pass shapesafe.adopt(optimizer, model)."
        )
    if loss is not None and not callable(loss):
        raise TypeError(f"loss takes a function loss(model, *inputs), not a {type(loss).__name__}.")
    if getattr(loss, "__module__", None) in (nn.MSELoss.__module__, nn.functional.__name__):
        name = getattr(loss, "__name__", type(loss).__name__)
        raise TypeError(
            f"loss takes a function of the model and the inputs, not {name}. "
            "Pass: lambda model, x, y: criterion(model(x), y)"
        )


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


def _as_factory(source: object) -> Callable[[], object]:
    if not callable(source):
        raise TypeError(
            f"preflight takes an nn.Module or a function that builds one, not a "
            f"{type(source).__name__}."
        )
    try:
        signature_of(source).bind()
    except TypeError as error:
        name = getattr(source, "__name__", "the factory")
        raise InputError(
            f"{name} cannot be called with no arguments ({error}). "
            f"Write a function that builds the model: lambda: {name}(...)"
        ) from None
    except ValueError:  # It has no signature.
        pass
    return source
