"""Says why a tensor is on the CPU while the rest are on the GPU, and what to do."""

import linecache
import re
from collections.abc import Sequence
from dataclasses import replace

from shapesafe.dryrun.fake.devices import CPU
from shapesafe.dryrun.fake.run import Run
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.registration import unregistered
from shapesafe.dryrun.sites import Site
from shapesafe.dryrun.subject import Subject
from shapesafe.params.losses import graph_nodes


def explain_stray(
    problem: Problem, tensors: Sequence[FakeTensor], run: Run, subject: Subject
) -> tuple[Problem, Site | None]:
    """The problem with advice, and the line where a device variable chose the CPU, if one did."""
    on_cpu = [tensor for tensor in tensors if tensor.spec.place == CPU]
    if not on_cpu:
        return problem, None
    # With no axes it may stay on the CPU, so another is likelier to be at fault.
    stray = next((tensor for tensor in on_cpu if tensor.spec.shape), on_cpu[0])
    leaves = [leaf for _, leaf in graph_nodes(stray) if leaf is not None]
    for source in (run.original(tensor) for tensor in [stray, *leaves]):
        if source is not None and (cause := unregistered(subject, source)):
            return cause, None

    original, origin, sent = run.original(stray), stray.block.origin, stray.block.sent_to_cpu
    if original is not None and (holding := subject.holding(original)):
        sent = sent or subject.sent_to_cpu(original)
        advice = (
            f"self.{holding.path} is a plain attribute, which .to(device) leaves on the CPU. "
            "Register it with self.register_buffer."
        )
    elif original is not None and original in subject.snapshot:
        advice = f"An input is on the CPU. Move it, or pass device={str(run.target_device)!r}."
    elif origin is not None and problem.site is not None:
        where = origin.seen_from(problem.site.file)
        advice = f"The tensor from {where} is on the CPU. Make it with device=, or move it."
    else:
        sent = sent or _global_sent_to_cpu(problem.site)
        advice = "A tensor from outside the model is on the CPU. Make it a buffer, or move it."
    return replace(problem, notes=(*problem.notes, advice)), sent


def _global_sent_to_cpu(site: Site | None) -> Site | None:
    """The line at the top of the file that moved a global which this line uses to a device."""
    if site is None:
        return None
    used = set(re.findall(r"\w+", site.source_line)) & set(site.code.co_names)
    for number, line in enumerate(linecache.getlines(site.file), 1):
        assignment = Site(site.code.replace(co_firstlineno=number), -1)
        if re.split(r"\W", line)[0] in used and assignment.names_a_device():
            return assignment
    return None
