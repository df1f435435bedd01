"""The peak memory of a step, and what it is spent on."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import torch
from torch import nn
from torch.optim import Optimizer

from shapesafe.dryrun.fake.tensor import fakes_in
from shapesafe.dryrun.session import Session

_LBFGS_WORKING_VECTORS = 5


@dataclass(frozen=True)
class Memory:
    """Bytes at the moment of the peak."""

    parameters: int = 0
    """With buffers."""
    gradients: int = 0
    optimizer: int = 0
    activations: int = 0
    """With the inputs, and all else that is temporary."""
    workspaces: int = 0
    """Of cuBLAS, and the temporary tensors of an optimizer's step on CUDA."""

    @property
    def peak(self) -> int:
        return (
            self.parameters + self.gradients + self.optimizer + self.activations + self.workspaces
        )


def measure(session: Session, model: nn.Module, optimizer: Optimizer | None) -> Memory:
    """Call it right after a step, while the gradients are still there."""

    def at_peak(values: Iterable[object]) -> int:
        blocks = {tensor.block for tensor in fakes_in(list(values))}
        return sum(block.charged for block in blocks if block.born <= session.ledger.peak_time)

    parameters = at_peak(chain(model.parameters(), model.buffers()))
    gradients = at_peak(parameter.grad for parameter in model.parameters())
    state = at_peak(optimizer.state.values()) if optimizer else 0
    workspaces = session.workspaces.size_at(session.ledger.peak_time)
    activations = max(session.ledger.peak - parameters - gradients - state - workspaces, 0)
    if isinstance(optimizer, torch.optim.LBFGS):  # It is never stepped: it branches on values.
        group = optimizer.param_groups[0]
        vector = sum(p.numel() * p.element_size() for p in group["params"])
        state += vector * (2 * group["history_size"] + _LBFGS_WORKING_VECTORS)
    return Memory(parameters, gradients, state, activations, workspaces)
