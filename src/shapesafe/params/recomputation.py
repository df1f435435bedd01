"""Refusing to lend tensors to a layer that will run again after the loan has ended."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor

from shapesafe.params.naming import Held
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.torch_compat.autograd import checkpoint_region


@contextmanager
def no_recomputation(held: Sequence[Held], tensors: Sequence[Tensor]) -> Iterator[None]:
    """Activation checkpointing would silently differentiate the model's own parameters."""
    if not torch.is_grad_enabled():
        yield
        return
    outside = checkpoint_region()

    def refuse(parameter: Held, tensor: Tensor, *_: object) -> None:
        if checkpoint_region() in (None, outside) or _is_view_of(tensor, parameter.tensor):
            return
        raise TensorTypeError(
            f"{parameter.name} is used under activation checkpointing, which would run its layer "
            "again after call_with has returned, on the model's own parameters. Turn "
            "checkpointing off, or use value_and_grad(fn, at=tensors).",
            "grad",
        )

    with ExitStack() as hooks:
        for parameter, tensor in zip(held, tensors, strict=True):
            for module, _ in parameter.places:
                if not isinstance(module, torch.jit.ScriptModule):
                    hook = partial(refuse, parameter, tensor)
                    hooks.enter_context(module.register_forward_pre_hook(hook))
        yield


def _is_view_of(tensor: Tensor, parameter: Tensor) -> bool:
    """Then running again on the parameter gives the same values."""
    return not tensor.is_meta and not parameter.is_meta and tensor.is_set_to(parameter)
