"""Whether the step that preflight shows fits a GPU of a given size."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

import torch
from torch import nn

from shapesafe.dryrun.diagnosis.findings import spell_bytes
from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.gpus import Gpu, choose_gpu
from shapesafe.dryrun.memory.holders import Holders
from shapesafe.dryrun.memory.limit import SHARED_OUT, MemoryLimit
from shapesafe.dryrun.model.inputs import InputError
from shapesafe.dryrun.model.paths import Exploration
from shapesafe.dryrun.model.plan import Plan
from shapesafe.dryrun.model.step import attempt
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.session import Session
from shapesafe.spec.findings import Severity

_ROOMY: Final = 4
"""A GPU of so many times the step's peak needs no further run."""


def gpu_with(memory: int | str | None, device: torch.device | None) -> Gpu | None:
    """Return the GPU that the argument `gpu_memory` describes."""
    if memory is None:
        return None
    if device is not None and device.type != "cuda":
        raise InputError(f"the GPU's memory can be given only for cuda, and not for {device}.")
    try:
        return choose_gpu(None, memory)
    except ValueError as error:
        raise InputError(f"{error}.") from None


def shortages(plan: Plan, verdict: Exploration) -> Iterator[tuple[Problem, Severity]]:
    """Repeat the run that passed, now with the limit."""
    gpu, shown = plan.must_fit, verdict.shown
    if gpu is None or _ROOMY * (shown.memory.peak + gpu.context) < gpu.memory:
        return
    limits: list[MemoryLimit] = []

    def watches(session: Session) -> list[Listener]:
        session.gpu_model, session.overestimate = gpu, _overestimate(plan, verdict)
        holders = Holders(session, plan.subject.model)
        limits.append(MemoryLimit(session, holders))
        return [holders, *limits]

    run = attempt(plan, replace(shown.trial, watches=watches))
    if run.failure is not None and limits[0].raised is not None:
        problem, severity = limits[0].raised
        whole = f"The whole step needs {spell_bytes(shown.memory.peak + gpu.context)}."
        yield replace(problem, notes=(*problem.notes, whole)), severity
    yield from ((problem, "warning") for problem in run.warnings if problem.code == "memory")


def _overestimate(plan: Plan, verdict: Exploration) -> str | None:
    if chosen := plan.inputs.chosen:
        return f"preflight chose the size of {', '.join(chosen)}"
    if guessed := verdict.shown.guesses.numbers:
        return f"{guessed[0].subject} is not known without data"
    peaks = (run.memory.peak for run in verdict.passes)
    if min(peaks) < 0.95 * verdict.shown.memory.peak:
        return "a branch on a tensor's value leads to less"
    is_shared = any(isinstance(part, nn.DataParallel) for part in plan.subject.model.modules())
    return SHARED_OUT if is_shared else None
