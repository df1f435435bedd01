"""An entry point, and the runs that check it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from shapesafe.spec.findings import Finding
from shapesafe.static.entries import budgets
from shapesafe.static.entries.arguments import parameter_names
from shapesafe.static.entries.calls import prepare_call
from shapesafe.static.entries.detached import report_detached_loss
from shapesafe.static.entries.runs import rolled_back, run_cases, run_once, trial
from shapesafe.static.entries.scripts import report_script
from shapesafe.static.entries.unregistered import report_unregistered
from shapesafe.static.language.contracts import annotations_of
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.definitions import FunctionValue, Instance
from shapesafe.static.objects.heap import next_serial
from shapesafe.static.reporting.observations import Priority
from shapesafe.static.reporting.reporter import RunContext
from shapesafe.static.state.state import ANY_MODES, RunLog


@dataclass(frozen=True)
class EntryPoint:
    """A function to check for every argument that its annotations allow."""

    function: FunctionValue
    instance: Instance | None = None
    """What a method is called on."""
    priority: Priority | None = Priority.OWN
    """That of the types which it infers; None leaves them unrecorded."""
    variant: str | None = None
    """How the instance differs from the usual one. What fails only then is a warning."""


def check_entry_point(
    m: AbstractMachine, entry: EntryPoint, follow_up: Callable[[RunLog], None]
) -> None:
    """`follow_up` is given what the first run defined and built, while that still exists."""
    errors = _run(m, entry, follow_up)
    if errors and parameter_names(entry.function):
        _allow_for_callers_modes(m, entry, errors)


def _run(
    m: AbstractMachine, entry: EntryPoint, follow_up: Callable[[RunLog], None]
) -> list[Finding]:
    """Returns the new errors about dtypes and gradients."""
    function, instance, priority = entry.function, entry.instance, entry.priority
    is_annotated = annotations_of(m, function).has_shapes
    fuel = budgets.FULL if is_annotated else budgets.for_unannotated(function)
    if not is_annotated and (instance or parameter_names(function)) and priority is not None:
        priority = Priority.UNINFORMED
        if function.home.module.is_main:
            m.observations.note_unannotated(function.node)
    is_modular = bool(instance and instance.made is None and instance.cls in m.trusted)
    run = RunContext(None, instance, priority, is_modular=is_modular, variant=entry.variant)
    with rolled_back(m):
        m.fuel = fuel
        call = prepare_call(m, function, run)
        before = next_serial()
        with rolled_back(m):
            m.log.is_script = not (instance or parameter_names(function))
            run_once(m, run, fuel, call)
            if m.log.is_script:
                report_script(m)
            log, cost = m.log, fuel - m.fuel
            if instance and function.name == "forward":
                report_unregistered(m, instance, before)
                report_detached_loss(m, instance, call)
            follow_up(log)
        if is_annotated:
            run_cases(m, run, log, cost, call)
    return [error for error in run.errors if error.code in ("dtype", "grad")]


def _allow_for_callers_modes(m: AbstractMachine, entry: EntryPoint, errors: list[Finding]) -> None:
    """An error that a caller's `no_grad` or autocast would prevent is only a warning."""
    with trial(m) as reporter, m.within(ANY_MODES):
        _run(m, replace(entry, priority=None), lambda log: None)
    failing = {(one.file, one.cell, one.line, one.column) for one in reporter.findings}
    for error in errors:
        if (error.file, error.cell, error.line, error.column) not in failing:
            mode = "torch.autocast" if error.code == "dtype" else "torch.no_grad()"
            m.reporter.demote(error, f"; this works only if it is called under {mode}")
