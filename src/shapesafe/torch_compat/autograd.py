"""What autograd, activation checkpointing and `torch.func` are doing at the moment."""

import torch
from torch.autograd.function import BackwardCFunction
from torch.compiler import is_dynamo_compiling


def runs_python(node: object) -> bool:
    """Whether this autograd node is a custom Function, which may run a backward of its own."""
    return isinstance(node, BackwardCFunction)


def is_reentrant_checkpoint(node: object) -> bool:
    """Whether this autograd node hides a part of the graph until `.backward()` runs it again."""
    return type(node).__name__ == "CheckpointFunctionBackward"


def checkpoint_region() -> object:
    """Something that identifies the activation checkpoint now running forward; None outside one."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    if hooks is not None and getattr(hooks[0], "__module__", "") == "torch.utils.checkpoint":
        return hooks[0]
    # The reentrant kind is a custom Function, whose forward turns off both modes of autograd.
    in_function = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    return "reentrant" if in_function and not torch.is_grad_enabled() else None


def inside_transform() -> bool:
    return torch._C._are_functorch_transforms_active()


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
