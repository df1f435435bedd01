"""Every use of torch's private names in this package."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch._compile import _disable_dynamo
from torch.autograd.function import BackwardCFunction
from torch.nn.utils.parametrizations import _WeightNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from shapesafe.runtime.torch_internals import COMPILED, is_instance

F = TypeVar("F", bound=Callable[..., Any])


def untraced(fn: F) -> F:
    """Makes `fn` a plain graph break within `torch.compile`, which cannot trace our bookkeeping."""
    opaque = _disable_dynamo(fn)

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (opaque if "torch._dynamo" in sys.modules else fn)(*args, **kwargs)

    return cast(F, call)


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


def is_sharded(tensor: Tensor) -> bool:
    return is_instance(tensor, "torch.distributed.tensor", "DTensor")


def is_fake(tensor: Tensor) -> bool:
    """Whether it has no data and stands for a tensor that has: preflight's kind, or torch's."""
    stand_in: bool = getattr(type(tensor), "is_stand_in", False)
    return stand_in or is_instance(tensor, "torch._subclasses.fake_tensor", "FakeTensor")


def is_fsdp(module: nn.Module) -> bool:
    return is_instance(module, "torch.distributed.fsdp", "FSDPModule")


def sharded_originals(module: nn.Module) -> dict[int, Tensor]:
    """The lasting shards of an FSDP2 module, by the id of the gathered copy that stands in.

    From a forward pass to its backward pass, the module holds the copies.
    """
    if not is_fsdp(module):
        return {}
    sharded: Any = module
    return {
        id(parameter._unsharded_param): parameter.sharded_param
        for group in sharded._get_fsdp_state()._fsdp_param_groups
        for parameter in group.fsdp_params
        if hasattr(parameter, "_unsharded_param")
    }


def reshard(model: nn.Module) -> None:
    """Puts FSDP2's shards back: a forward pass with no backward leaves gathered copies in place."""
    modules: list[Any] = list(filter(is_fsdp, model.modules()))
    for module in modules:
        module.reshard()


def forget_cached_weights(module: nn.Module) -> None:
    """Recurrent layers keep a list of the weights last used, which would outlive a loan."""
    if isinstance(module, nn.RNNBase):
        module._update_flat_weights()


def loads_in_its_own_way(module: nn.Module) -> bool:
    """Then it may resize its buffers to fit, as quantization's observers do. torch.nn's do not."""
    return not type(module)._load_from_state_dict.__module__.startswith("torch.nn.")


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


def has_weight_norm(module: nn.Module) -> bool:
    old_kind = (isinstance(hook, WeightNorm) for hook in module._forward_pre_hooks.values())
    return isinstance(module, _WeightNorm) or any(old_kind)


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


def inside_transform() -> bool:
    return torch._C._are_functorch_transforms_active()


def register_container(
    cls: type, flatten: Callable[[Any], Any], unflatten: Callable[[Any, Any], Any]
) -> None:
    """Lets `torch.func` and `torch.compile` look inside instances of `cls`."""
    _pytree.register_pytree_node(cls, flatten, unflatten)
