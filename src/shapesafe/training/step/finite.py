"""Keeping a loss or gradient that is not finite away from the model."""

import cmath
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from shapesafe.params.naming import held_parameters
from shapesafe.torch_compat.sharding import local_part
from shapesafe.torch_compat.tensors import copy_each
from shapesafe.training.run import Run

_LARGE_BUFFER = 1_000_000  # numbers: a mask or a table, too dear to copy at every step


class NonFiniteLossError(FloatingPointError):
    """The loss or a gradient was NaN or infinite. `run` is as it was before that `step`.

    Also raised instead of saving weights that `step`, or one before it, has made so.
    """

    run: Run[Any, Any]
    step: int
    """Counted from 1."""


def non_finite_error(run: Run[Any, Any], what: str) -> NonFiniteLossError:
    error = NonFiniteLossError(
        f"{what} at step {run.step + 1} (epoch {run.epoch + 1}), so training stopped before it "
        "reached the weights. Look for NaN in the batch, which is this error's .run.batch, and "
        "for log(0), sqrt(0) or a division by 0; or try a lower rate, a warm-up or clip_norm."
    )
    error.run, error.step = run, run.step + 1
    return error


def first_bad_gradient(model: nn.Module, parameters: Sequence[Tensor], clipped: bool) -> str | None:
    """Name a parameter whose gradient has a NaN, or an infinity that will not be `clipped`."""
    gradients = {id(p): _numbers(p.grad) for p in parameters if p.grad is not None}
    if _has_finite_total(list(gradients.values())):
        return None
    for each in held_parameters(model):  # the total may merely have overflowed
        gradient = gradients.get(id(each.tensor))
        if gradient is not None and (gradient.isnan() if clipped else ~gradient.isfinite()).any():
            return each.name
    return None


def non_finite_weights(model: nn.Module) -> list[str]:
    """The parameters and running statistics with a NaN or an infinity in this process's part.

    Any other buffer may mean something by one.
    """
    weights = {each.name: each.tensor for each in held_parameters(model)}
    for name, buffer in model.named_buffers():
        if name.rpartition(".")[2] in ("running_mean", "running_var"):
            weights[name] = buffer
    numbers = {
        name: _numbers(each.detach())
        for name, each in weights.items()
        if each.requires_grad or (type(each) in (Tensor, nn.Parameter) and _can_be_summed(each))
    }
    if _has_finite_total(list(numbers.values())):
        return []
    return [name for name, each in numbers.items() if not each.isfinite().all()]


def unsaved_error(run: Run[Any, Any], name: str) -> NonFiniteLossError:
    error = NonFiniteLossError(
        f"{name} is not finite after step {run.step}, although the loss and the gradients were, so "
        "training stopped and the checkpoint was left as it was. Look at the optimizer's options, "
        "such as an eps of 0, and at callbacks that write to the weights."
    )
    error.run, error.step = run, run.step
    return error


class Backup:
    """Copies of some tensors, to put back if a step fails."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = [tensor.detach() for tensor in tensors]
        self._copies = [tensor.clone() for tensor in self._tensors]

    def refresh(self) -> None:
        if self._tensors:
            copy_each(self._copies, self._tensors)

    def restore(self) -> None:
        if self._tensors:
            copy_each(self._tensors, self._copies)


class BufferBackup:
    """The buffers as they were before a step: a forward pass writes its batch in, NaN and all."""

    def __init__(self, model: nn.Module) -> None:
        self._owners = [module for module in model.modules() if list(module.buffers(recurse=False))]
        self._held: list[tuple[nn.Module, str, Tensor]] = []
        self._memory: list[object] = []
        self._values = Backup([])

    def refresh(self) -> None:
        self._held = [
            (module, name, buffer)
            for module in self._owners
            for name, buffer in module.named_buffers(recurse=False)
        ]
        buffers = [buffer for _, _, buffer in self._held if _is_cheap_to_copy(buffer)]
        memory: list[object] = [(buffer.data_ptr(), buffer.shape) for buffer in buffers]
        if memory == self._memory:
            self._values.refresh()
        else:  # one was assigned, resized or moved
            self._memory, self._values = memory, Backup(buffers)

    def restore(self) -> None:
        self._values.restore()
        for module, name, buffer in self._held:
            setattr(module, name, buffer)


def _is_cheap_to_copy(buffer: Tensor) -> bool:
    is_plain = type(buffer) is Tensor and buffer.layout == torch.strided
    if not is_plain or buffer.is_nested or buffer.is_quantized or buffer.is_inference():
        return False
    return buffer.numel() < _LARGE_BUFFER and buffer.is_contiguous()


def _can_be_summed(tensor: Tensor) -> bool:
    is_wide = tensor.is_floating_point() and tensor.element_size() > 1
    return is_wide and tensor.layout == torch.strided and not tensor.is_meta


def _has_finite_total(tensors: list[Tensor]) -> bool:
    """Whether their sum is finite; on a GPU their norm, which takes fewer kernels."""
    if all(tensor.is_cpu for tensor in tensors):
        return cmath.isfinite(sum(tensor.sum().item() for tensor in tensors))
    return bool(torch.nn.utils.get_total_norm(tensors).isfinite())


def _numbers(gradient: Tensor) -> Tensor:
    return gradient.coalesce().values() if gradient.is_sparse else local_part(gradient)
