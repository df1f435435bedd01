"""Choosing torch's fused kernels for a step, only where they give the unfused result.

The kernels walk raw memory. They are silently wrong for half precision and wherever a gradient
or a moment is laid out unlike its parameter, and they do not tell autograd that they wrote.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from shapesafe.torch_compat.tracing import is_fake

_ON_CUDA = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)
_ON_CPU = (*_ON_CUDA, torch.optim.Adagrad)


def choose_kernels(optimizer: Optimizer) -> None:
    """Marks each group as fused or not for the gradients it has now, and lays them out to suit."""
    if type(optimizer) not in _ON_CPU:
        return
    on_cuda = type(optimizer) in _ON_CUDA
    for group in optimizer.param_groups:
        stepped = [parameter for parameter in group["params"] if parameter.grad is not None]
        fused = (
            all(_fusable(parameter, on_cuda) for parameter in stepped or group["params"])
            and not _momentum_starts_late(optimizer, group, stepped)
            and not group["foreach"]
        )
        # None, unlike False, leaves torch free to choose its foreach kernels.
        group["fused"] = True if fused else None
        if fused:
            for parameter in stepped:
                _lay_out(parameter, optimizer.state.get(parameter, {}))


def announce_writes(optimizer: Optimizer) -> None:
    """Makes a backward pass through the old weights fail, as it does after an unfused step."""
    for group in optimizer.param_groups:
        if group.get("fused"):
            written = [parameter for parameter in group["params"] if parameter.grad is not None]
            torch.autograd.graph.increment_version(written)


def _fusable(parameter: Tensor, on_cuda: bool) -> bool:
    if (gradient := parameter.grad) is None:
        gradient = parameter
    return (
        (type(parameter) is nn.Parameter or is_fake(parameter))
        and parameter.dtype == gradient.dtype == torch.float32
        and parameter.layout == gradient.layout == torch.strided
        and (parameter.is_cpu or (on_cuda and parameter.is_cuda))
        and (parameter.is_contiguous() or _fills_its_memory(parameter))
    )


def _fills_its_memory(tensor: Tensor) -> bool:
    """True for channels-last and transposed tensors, false for strided slices."""
    slowest_first = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return tensor.detach().permute(slowest_first).is_contiguous()


def _momentum_starts_late(
    optimizer: Optimizer, group: dict[str, Any], stepped: list[Tensor]
) -> bool:
    """Fused SGD starts every momentum buffer in the same step, or none."""
    if not group.get("momentum"):
        return False
    buffers = (optimizer.state.get(parameter, {}).get("momentum_buffer") for parameter in stepped)
    return len({buffer is None for buffer in buffers}) > 1


def _lay_out(parameter: Tensor, state: dict[str, Any]) -> None:
    strides, gradient = parameter.stride(), parameter.grad
    if gradient is not None and gradient.stride() != strides:
        parameter.grad = _restrided(gradient, parameter)
    for key, value in state.items():
        if key == "step":
            if value.dtype != torch.float32 or value.device != parameter.device:
                state[key] = value.to(parameter.device, torch.float32)
        elif value is not None and (value.is_sparse or value.stride() != strides):
            state[key] = _restrided(value, parameter)


def _restrided(tensor: Tensor, like: Tensor) -> Tensor:
    return like.new_empty_strided(like.shape, like.stride()).copy_(tensor.detach().to_dense())
