"""What autograd, activation checkpointing and `torch.func` are doing at the moment."""

import sys
import traceback

import torch
from torch.autograd.function import BackwardCFunction
from torch.compiler import is_dynamo_compiling

from shapesafe.torch_compat.probes import find, function

_CHECKPOINT = "torch.utils.checkpoint"
_COMPOSABLE = "torch.distributed._composable.checkpoint_activation"
_top_hooks = find("torch._C._autograd._top_saved_tensors_default_hooks")
_in_transform = function("torch._C._are_functorch_transforms_active", "Following gradients")
_has_forward_mode = function("torch._C._is_fwd_grad_enabled", "Following gradients")


def runs_python(node: object) -> bool:
    """Whether this autograd node is a custom Function, which may run a backward of its own."""
    return isinstance(node, BackwardCFunction)


def is_reentrant_checkpoint(node: object) -> bool:
    """Whether this autograd node hides a part of the graph until `.backward()` runs it again."""
    return type(node).__name__ == "CheckpointFunctionBackward"


def checkpoint_region() -> object:
    """Something that identifies the activation checkpoint now running forward; None outside one."""
    if (region := _checkpoint_by_hooks() if _top_hooks else _checkpoint_by_stack()) is not None:
        return region
    # The reentrant kind is a custom Function, whose forward turns off both modes of autograd.
    in_function = not _has_forward_mode() and not torch.is_inference_mode_enabled()
    return "reentrant" if in_function and not torch.is_grad_enabled() else None


def _checkpoint_by_hooks() -> object:
    hooks = _top_hooks(True)
    return hooks[0] if hooks and getattr(hooks[0], "__module__", "") == _CHECKPOINT else None


def _checkpoint_by_stack() -> object:
    """The innermost call of `checkpoint`, or of a module that has the composable kind."""
    for frame, _ in traceback.walk_stack(None):
        place = frame.f_globals.get("__name__"), frame.f_code.co_name
        if place == (_CHECKPOINT, "checkpoint"):
            return frame
        if place == ("torch.nn.modules.module", "_call_impl") and _COMPOSABLE in sys.modules:
            hooks = frame.f_locals["self"]._forward_pre_hooks.values()
            if any(getattr(hook, "__module__", "") == _COMPOSABLE for hook in hooks):
                return frame
    return None


def inside_transform() -> bool:
    return bool(_in_transform())


def is_grad_flag_hidden() -> bool:
    """Whether `requires_grad` may read False for a tensor that gradients will flow through.

    That is so in `torch.func`'s transforms, and in the forward of an autograd Function such as a
    reentrant checkpoint. Only that and inference mode switch forward-mode gradients off.
    """
    if _in_transform():
        return True
    if is_dynamo_compiling():
        return False
    return not _has_forward_mode() and not torch.is_inference_mode_enabled()
