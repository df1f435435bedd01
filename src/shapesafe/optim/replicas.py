"""Keeping DDP's processes in step where no backward pass does it for them."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from shapesafe.params.naming import wrappers


def mean_loss(model: nn.Module, loss: Tensor) -> Tensor:
    """A line search must see the same loss in every process, or they part ways."""
    if (ddp := _ddp_wrapper(model)) is None:
        return loss
    return _mean(loss.clone(), ddp.process_group)


def mean_gradients(
    model: nn.Module, gradients: dict[int, Tensor], parameters: Sequence[Tensor]
) -> dict[int, Tensor]:
    """As `averaged`, if the model is wrapped in DDP."""
    if (ddp := _ddp_wrapper(model)) is None:
        return gradients
    return averaged(gradients, parameters, ddp.process_group)


def averaged(
    gradients: dict[int, Tensor], parameters: Sequence[Tensor], group: Any
) -> dict[int, Tensor]:
    """Averages gradients, given by their parameter's id, in place where it can.

    A parameter stays without one only if no process has one for it.
    """
    present = [float(id(parameter) in gradients) for parameter in parameters]
    shares = _mean(torch.tensor(present, device=parameters[0].device), group).tolist()
    means = {}
    for parameter, share in zip(parameters, shares, strict=True):
        local = gradients.get(id(parameter))
        if local is not None:
            # Sparse only if every process has one, since all must send the same kind.
            means[id(parameter)] = _mean(local if share == 1 else local.to_dense(), group)
        elif share:
            means[id(parameter)] = _mean(torch.zeros_like(parameter), group)
    return means


def _ddp_wrapper(model: nn.Module) -> DistributedDataParallel | None:
    return next((m for m in wrappers(model) if isinstance(m, DistributedDataParallel)), None)


def _mean(tensor: Tensor, group: Any) -> Tensor:
    dist.all_reduce(tensor, group=group)
    return tensor.div_(dist.get_world_size(group))
