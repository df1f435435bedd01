"""The private and experimental parts of torch that the runtime checks lean on."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling

F = TypeVar("F", bound=Callable[..., Any])

COMPILED = ("torch._dynamo.eval_frame", "OptimizedModule")
_CHECKPOINTED = ("torch.distributed.algorithms._checkpoint.checkpoint_wrapper", "ActivationWrapper")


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


def is_instance(value: object, module: str, name: str) -> bool:
    """Nothing is an instance of a class that was never imported, and Dynamo takes a second."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def wrapped_child(module: nn.Module) -> str | None:
    """The attribute under which a wrapper keeps the user's module; None for any other module."""
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return "module"
    if is_instance(module, *COMPILED):
        return "_orig_mod"
    if is_instance(module, *_CHECKPOINTED):
        return "_checkpoint_wrapped_module"
    return None


def unwrap(model: nn.Module) -> nn.Module:
    """The user's module inside any `torch.compile`, DDP or activation-checkpoint wrappers."""
    while (attribute := wrapped_child(model)) is not None:
        model = getattr(model, attribute)
    return model
