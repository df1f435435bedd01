"""One call of `preflight`: where it runs, and how its arguments become a plan."""

import linecache
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from shapesafe.dryrun import interrupts
from shapesafe.dryrun.checks.annotations import Contracts
from shapesafe.dryrun.diagnosis import as_finding, frames_of
from shapesafe.dryrun.environment import Table, threads
from shapesafe.dryrun.fake import inference
from shapesafe.dryrun.fake.devices import CPU, current_gpu, stand_in
from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.model.batches import Batch, aliased, readings
from shapesafe.dryrun.model.examples import Examples
from shapesafe.dryrun.model.gpu_memory import gpu_with
from shapesafe.dryrun.model.inputs import InputError, Inputs
from shapesafe.dryrun.model.isolation import child, settings
from shapesafe.dryrun.model.isolation.named_state import NamedState
from shapesafe.dryrun.model.isolation.variables import Variables
from shapesafe.dryrun.model.optimizers import Optimizer, mismatch
from shapesafe.dryrun.model.plan import Phase, Plan
from shapesafe.dryrun.model.report import Report
from shapesafe.dryrun.model.runs import Runs
from shapesafe.dryrun.model.sharded import RUN_WITH_RANKS
from shapesafe.dryrun.model.subject import Subject, built, device_of
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import Site, blamed_site, definition_of
from shapesafe.runtime.scopes import signature_of


@dataclass(eq=False)
class Request:
    default_site: Site
    """Where a finding is reported if no line of the user's is on the stack."""
    source: object
    """The model, or its factory."""
    inputs: tuple[object, ...]
    loss: Callable[..., Any] | None
    optimizer: Optimizer
    device: torch.device | None
    autocast: torch.dtype | None
    sizes: Mapping[str, int]
    phases: Phase | None = None
    """Of the one run to make. None stands for all runs."""
    gpu: int = field(default_factory=current_gpu)
    """The index that a bare `"cuda"` has."""
    gpu_memory: int | str | None = None

    def __post_init__(self) -> None:
        self.must_fit = gpu_with(self.gpu_memory, self.device)
        if self.must_fit is not None and self.device is None:
            device = device_of(self.source) if isinstance(self.source, nn.Module) else CPU
            self.device = None if device.type == "cuda" else torch.device("cuda")

    def isolated(self) -> Report:
        """Return the report, and leave the caller's objects as they were."""
        with interrupts.deferred():
            # A factory alone hands over no object that the program goes on to use.
            if not (isinstance(self.source, nn.Module) or self.inputs or self.loss):
                return self.report()
            if child.can_fork():
                Session.prepare()
                try:
                    with suppress(child.NoChild):
                        report, results = child.call_in_child(
                            self._report_and_results, interrupts.deliver
                        )
                        inference.remember(results)
                        return report
                except child.ChildDied:
                    return self._undecided(
                        "the process that ran it was ended, or crashed in native code",
                        "An extension that reads a tensor's memory cannot take one with no data.",
                    )
            state = NamedState([self.loss, self.source])
            if (iterator := state.iterator()) is not None:
                return self._undecided(
                    f"it was not run, as it could use up items of a {type(iterator).__name__}",
                    "Preflight on Linux before CUDA is first used, or pass the item as an input.",
                )
            with state.kept():
                return self.report()

    def report(self) -> Report:
        """Return the report, working in this process."""
        linecache.checkcache()  # a file may have been edited and reloaded since it was last shown
        variables = Variables()
        contracts = Contracts(variables.watch)
        if self.device == torch.device("cuda"):
            self.device = torch.device("cuda", self.gpu)
        with ExitStack() as stack:
            stack.callback(variables.restore)
            if isinstance(self.source, nn.Module):
                return self._report(self.source, contracts)
            factory = _as_factory(self.source)
            self.default_site = definition_of(factory) or self.default_site
            patches: Table = {"isolation": settings.ROWS, "threads": threads.ROWS}
            session = Session(stand_in(self.device or CPU), gpu=self.gpu, patches=patches)
            try:
                model = stack.enter_context(built(factory, session, contracts))
            except Undecidable as error:
                return self._undecided(
                    f"the model cannot be built without data: {error}",
                    "Build it, and pass the model.",
                    blamed_site(site for _, site in frames_of(error)),
                )
            except RuntimeError as error:
                error.add_note("If the model can be built for real, build it and pass the model.")
                raise
            self.gpu = session.gpu
            return self._report(model, contracts)

    def _report_and_results(self) -> tuple[Report, inference.Results]:
        """The results of operators go back to the parent, which spares its next preflight them."""
        old = set(inference.results)
        report = self.report()
        return report, {key: new for key, new in inference.results.items() if key not in old}

    def _report(self, model: nn.Module, contracts: Contracts) -> Report:
        device = self.device or device_of(model)
        if problem := mismatch(self.optimizer, model):
            finding = as_finding(problem, "error", self.default_site)
            return Report(type(model).__name__, [finding], device=_name(device))
        report = self._report_on(model, self.inputs, device, contracts)
        errors = [finding.code for finding in report.findings if finding.severity == "error"]
        if errors == ["device"] and self.inputs and self.device is not None:
            # An input that the code also names, as a global, may stay behind under that name.
            other = self._report_on(model, aliased(self.inputs), device, contracts, is_quiet=True)
            return report if other.status == "failed" else other
        return report

    def _report_on(
        self,
        model: nn.Module,
        batch: tuple[object, ...],
        device: torch.device,
        contracts: Contracts,
        is_quiet: bool = False,
    ) -> Report:
        subject = Subject(model, self.loss, batch, self.device is not None, contracts)
        if subject.shards and self.must_fit is not None:
            raise InputError(
                f"preflight runs a sharded model whole. Give gpu_memory to {RUN_WITH_RANKS}."
            )
        reports = []
        for inputs in self._readings(subject):
            plan = Plan(subject, inputs, stand_in(device), self.autocast, self.optimizer, self.gpu)
            plan.keeps_modes, plan.must_fit = self.phases is not None, self.must_fit
            plan.attempts = int(is_quiet)  # only the first attempt prints
            runs = Runs(plan, self.default_site)
            reports.append(runs.everything() if self.phases is None else runs.once(self.phases))
            if reports[-1].status != "failed":
                return reports[-1]
        return reports[0]

    def _readings(self, subject: Subject) -> Iterator[Inputs]:
        if not self.inputs:
            yield Examples(subject, self.sizes)
            return
        # `train` calls the loss in one way only.
        for spreads in readings(subject) if self.phases is None else [False]:
            yield Batch(subject, self.sizes, spreads)

    def _undecided(self, text: str, advice: str, site: Site | None = None) -> Report:
        problem = Problem(site, "inconclusive", text, notes=(advice,))
        name = getattr(self.source, "__name__", type(self.source).__name__)
        finding = as_finding(problem, "warning", self.default_site)
        return Report(name, [finding], device=_name(self.device or CPU))


def _name(device: torch.device) -> str:
    return str(device).removesuffix(":0")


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
