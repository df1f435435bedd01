"""Says why a tensor is on the CPU while the rest are on the GPU, and what to do."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from shapesafe.dryrun.checks.unregistered_parameters import unregistered
from shapesafe.dryrun.fake.devices import CPU
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.module_tree import Holding
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import Site, assignment_of
from shapesafe.dryrun.syntax import global_on_a_device_variable, uses_a_device_variable
from shapesafe.params.losses import graph_nodes


def explain_device(
    problem: Problem, tensors: Sequence[FakeTensor], session: Session
) -> tuple[Problem, Site | None]:
    """The problem with advice, and the line where a device variable chose the CPU, if one did."""
    on_cpu = [tensor for tensor in tensors if tensor.spec.place == CPU]
    if not on_cpu:
        current, target = torch.device("cuda", session.gpu), session.target_device
        if current != target and {current, target} <= {tensor.spec.device for tensor in tensors}:
            advice = (
                f'.cuda() and "cuda" mean the current GPU, {current}. Take the device from a '
                f"tensor, or first call torch.cuda.set_device({target.index})."
            )
            return replace(problem, notes=(*problem.notes, advice)), None
        return problem, None
    # With no axes it may stay on the CPU, so another is likelier to be at fault.
    misplaced = next((tensor for tensor in on_cpu if tensor.spec.shape), on_cpu[0])
    leaves = [leaf for _, leaf in graph_nodes(misplaced) if leaf is not None]
    contents = session.tree.contents()
    for tensor in [misplaced, *leaves]:
        if cause := unregistered(session, contents, tensor):
            return cause, None

    original, origin, sent = (
        session.original(misplaced),
        misplaced.block.origin,
        misplaced.block.sent_to_cpu,
    )
    holding = contents.holding(misplaced if original is None else original)
    if holding is not None:
        sent = sent or sent_by_variable(holding)
        advice = (
            f"self.{holding.path} is a plain attribute, which .to(device) leaves on the CPU. "
            "Register it with self.register_buffer."
        )
    elif original is not None and session.is_input(original):
        advice = f"An input is on the CPU. Move it, or pass device={str(session.target_device)!r}."
    elif origin is not None and problem.site is not None:
        where = origin.seen_from(problem.site.file)
        advice = f"The tensor from {where} is on the CPU. Make it with device=, or move it."
    else:
        sent = sent or (problem.site and global_on_a_device_variable(problem.site))
        advice = "A tensor from outside the model is on the CPU. Move it with .to(device)."
    return replace(problem, notes=(*problem.notes, advice)), sent


def sent_by_variable(holding: Holding) -> Site | None:
    """Return the line that put a plain attribute on a device that some variable names."""
    site = assignment_of(holding.owner, holding.attribute)
    return site if site is not None and uses_a_device_variable(site) else None
