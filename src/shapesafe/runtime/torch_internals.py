"""The private and experimental parts of torch that the runtime checks lean on."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

F = TypeVar("F", bound=Callable[..., Any])


def run_while_tracing(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the seconds that importing Dynamo takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def surely(condition: bool | torch.SymBool) -> bool:
    """False for a condition on a size that depends on data, which tracing cannot decide."""
    if is_dynamo_compiling() or isinstance(condition, torch.SymBool):
        from torch.fx.experimental.symbolic_shapes import guard_or_false

        return guard_or_false(condition)
    return bool(condition)


def is_grad_flag_hidden() -> bool:
    """Whether `requires_grad` may read False for a tensor that gradients will flow through.

    That is so in `torch.func`'s transforms, and in the forward of an autograd Function such as a
    reentrant checkpoint. Only that and inference mode switch forward-mode gradients off.
    """
    if torch._C._are_functorch_transforms_active():
        return True
    if is_dynamo_compiling():
        return False
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
