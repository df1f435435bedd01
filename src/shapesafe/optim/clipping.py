"""Clipping gradients in place, sparse and complex ones too."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from shapesafe.torch_compat.sharding import is_sharded


def require_limit(name: str, limit: object) -> None:
    if isinstance(limit, bool) or not isinstance(limit, Real) or not float(limit) > 0:
        raise ValueError(f"{name} must be a number above 0, got {limit!r}")


def clip_value(parameters: Sequence[Tensor], limit: float) -> None:
    with torch.no_grad():
        for values in _gradient_values(parameters):
            (torch.view_as_real(values) if values.is_complex() else values).clamp_(-limit, limit)


def clip_norm(parameters: Sequence[Tensor], limit: float, norm_type: float = 2.0) -> Tensor:
    """Returns the norm before clipping."""
    with torch.no_grad():
        values = _gradient_values(parameters)
        if len(set(map(is_sharded, values))) > 1:
            return _clip_mixed(values, limit, norm_type)
        total = torch.nn.utils.get_total_norm(values, norm_type)
        gradients = [(p, p.grad) for p in parameters if p.requires_grad and p.grad is not None]
        dense = [parameter for parameter, gradient in gradients if not gradient.is_sparse]
        torch.nn.utils.clip_grads_with_norm_(dense, limit, total)
        for _, gradient in gradients:
            if gradient.is_sparse:
                gradient.values().mul_((limit / (total + 1e-6)).clamp(max=1).to(gradient.device))
    return total


def _clip_mixed(values: list[Tensor], limit: float, norm_type: float) -> Tensor:
    """For shards beside whole tensors, which torch's own functions cannot take together."""
    shards: list[Any] = list(filter(is_sharded, values))
    wholes = [each for each in values if not is_sharded(each)]
    of_shards: Any = torch.nn.utils.get_total_norm(shards, norm_type)
    norms = [of_shards.full_tensor(), torch.nn.utils.get_total_norm(wholes, norm_type)]
    total = torch.nn.utils.get_total_norm(norms, norm_type)
    factor = (limit / (total + 1e-6)).clamp(max=1)
    for each in [*wholes, *(shard.to_local() for shard in shards)]:
        each.mul_(factor.to(each.device))
    return total


def _gradient_values(parameters: Sequence[Tensor]) -> list[Tensor]:
    """The numbers in each gradient, as tensors that can be written to."""
    values = []
    for parameter in parameters:
        if parameter.grad is None or not parameter.requires_grad:
            continue
        if parameter.grad.is_sparse:
            parameter.grad = parameter.grad.coalesce()  # sums the entries of a repeated index
            values.append(parameter.grad.values())
        else:
            parameter.grad = parameter.grad.resolve_conj()
            values.append(parameter.grad)
    return values
