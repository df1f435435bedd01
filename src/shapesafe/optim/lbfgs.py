"""What LBFGS needs beyond the other optimizers: one flat vector, and `maximize` on any torch."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from shapesafe.torch_compat.sharding import is_sharded

_TORCH_MAXIMIZES = "maximize" in inspect.signature(torch.optim.LBFGS).parameters


def make(parameters: list[Tensor], options: dict[str, Any]) -> Optimizer:
    others = {name: value for name, value in options.items() if name != "maximize"}
    optimizer = torch.optim.LBFGS(parameters, **others)
    optimizer.defaults["maximize"] = optimizer.param_groups[0]["maximize"] = options["maximize"]
    return optimizer


def require_one_vector(members: Sequence[Sequence[Tensor]]) -> None:
    if len(members) > 1:
        raise ValueError("LBFGS treats all parameters as one vector, so it takes no groups")
    if any(map(is_sharded, members[0])):
        raise ValueError("LBFGS treats all parameters as one vector, so they cannot be sharded")
    if len(devices := {str(parameter.device) for parameter in members[0]}) > 1:
        raise ValueError(
            "LBFGS treats all parameters as one vector, so they must be on one device; "
            f"they are on {' and '.join(sorted(devices))}"
        )


def needs_negating(optimizer: Optimizer) -> bool:
    """Whether it is asked to maximize, and would not."""
    is_unable = isinstance(optimizer, torch.optim.LBFGS) and not _TORCH_MAXIMIZES
    return is_unable and bool(optimizer.param_groups[0].get("maximize"))


class Negated:
    """A closure whose loss and gradients have the other sign, until `undo`."""

    def __init__(self, closure: Callable[[], Tensor | float], optimizer: Optimizer) -> None:
        self._closure = closure
        self._parameters: list[Tensor] = optimizer.param_groups[0]["params"]
        self._losses: list[Tensor] = []

    def __call__(self) -> Tensor:
        loss = self._closure()
        value = (
            loss.detach() if isinstance(loss, Tensor) else torch.tensor(loss, dtype=torch.double)
        )
        self._losses.append(-value)
        self._negate_gradients()
        return self._losses[-1]

    def undo(self) -> None:
        """The step returns the first loss, and leaves the last gradients."""
        self._losses[0].neg_()
        self._negate_gradients()

    def _negate_gradients(self) -> None:
        for parameter in self._parameters:
            if parameter.grad is not None:
                parameter.grad = -parameter.grad
