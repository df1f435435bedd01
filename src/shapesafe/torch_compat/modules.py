"""The private state of `nn.Module`, and of the wrappers round one."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from shapesafe.torch_compat.probes import is_instance

COMPILED = ("torch._dynamo.eval_frame", "OptimizedModule")
_CHECKPOINTED = ("torch.distributed.algorithms._checkpoint.checkpoint_wrapper", "ActivationWrapper")


# These are the module's own tables, not copies. TorchScript's only resemble dicts, hence Any.
def parameter_table(module: nn.Module) -> Any:
    return module._parameters


def buffer_table(module: nn.Module) -> Any:
    return module._buffers


def child_table(module: nn.Module) -> Any:
    return module._modules


def member_ids(modules: Iterable[nn.Module]) -> list[int]:
    """The identity of each direct child and parameter: a cheap way to notice any replacement."""
    ids: list[int] = []
    for module in modules:
        ids += map(id, module._modules.values())
        ids += map(id, module._parameters.values())
    return ids


def is_compiled(module: nn.Module) -> bool:
    return is_instance(module, *COMPILED) or module._compiled_call_impl is not None


def wrapped_child(module: nn.Module) -> str | None:
    """The attribute under which a wrapper keeps the user's module; None for any other module."""
    if isinstance(module, (nn.parallel.DistributedDataParallel, nn.DataParallel)):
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


def forget_cached_weights(module: nn.Module) -> None:
    """Recurrent layers keep a list of the weights last used, which would outlive a loan."""
    if isinstance(module, nn.RNNBase):
        module._update_flat_weights()


def loads_in_its_own_way(module: nn.Module) -> bool:
    """Then it may resize its buffers to fit, as quantization's observers do. torch.nn's do not."""
    return not type(module)._load_from_state_dict.__module__.startswith("torch.nn.")


def has_weight_norm(module: nn.Module) -> bool:
    hooks = module._forward_pre_hooks.values()
    old_kind = (is_instance(hook, "torch.nn.utils.weight_norm", "WeightNorm") for hook in hooks)
    return is_instance(module, "torch.nn.utils.parametrizations", "_WeightNorm") or any(old_kind)


class PlainWeightNorm(TorchFunctionMode):
    """Spells weight norm out: the second derivative of torch's kernel for it is wrong."""

    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch._weight_norm:
            func = _weight_norm
        return func(*args, **(kwargs or {}))


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v * (g / torch.norm_except_dim(v, 2, dim))
