"""Follows every backward pass: emits its events, and notes which node is running."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Final

import torch
from torch import Tensor

from shapesafe.dryrun.environment.patches import Patch
from shapesafe.dryrun.events import Backward
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.dryrun.sites import current_site
from shapesafe.params.losses import graph_nodes
from shapesafe.torch_compat import dryrun as internals


def _followed(machine: Machine, engine: Callable[..., Any]) -> Callable[..., Any]:
    def run_backward(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not machine.is_here():
            return engine(outputs, *args, **kwargs)
        roots = [output for output in outputs if isinstance(output, Tensor)]
        backward = Backward(roots, kwargs.get("accumulate_grad", True), current_site())
        with ExitStack() as stack:
            with internals.no_torch_function():
                _prepare(machine, backward, stack)
            for notify in machine.handlers.before_backward:
                notify(backward)
            try:
                # Anomaly detection would look for NaN in every gradient.
                with torch.autograd.set_detect_anomaly(False):
                    result = engine(outputs, *args, **kwargs)
            except Exception as error:
                if (fault := machine.blame(error)).backward is None:
                    fault.backward = backward
                    for notify in machine.handlers.backward_failed:
                        notify(backward, error)
                raise
        for notify in machine.handlers.after_backward:
            notify(backward)
        return result

    return run_backward


def _prepare(machine: Machine, backward: Backward, stack: ExitStack) -> None:
    # The nodes keep their hooks, so these must not keep the roots.
    running: list[Backward] = [backward]
    stack.callback(running.clear)
    nodes: dict[Any, Tensor | None] = {}
    for root in backward.roots:
        nodes.update(graph_nodes(root))
    for node, leaf in nodes.items():
        if not isinstance(leaf, Tensor):
            node.register_prehook(partial(_starting, running, internals.node_number(node)))
            continue
        backward.leaves.append(leaf)
        # A custom Function can be handed a real tensor, whose gradient must survive.
        if not machine.owns(leaf):
            stack.callback(_set_grad, leaf, leaf.grad)
            leaf.grad = None


def _starting(running: list[Backward], number: int, gradients: object) -> None:
    for backward in running:
        backward.node = number


def _set_grad(leaf: Tensor, gradient: Tensor | None) -> None:
    with internals.no_torch_function():
        leaf.grad = gradient


ROWS: Final = [Patch(*internals.BACKWARD_ENTRY, _followed)]
