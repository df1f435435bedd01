"""FSDP2 and its sharded tensors."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from shapesafe.torch_compat.probes import is_instance


def is_sharded(tensor: Tensor) -> bool:
    return is_instance(tensor, "torch.distributed.tensor", "DTensor")


def is_fsdp(module: nn.Module) -> bool:
    return is_instance(module, "torch.distributed.fsdp", "FSDPModule")


def sharded_originals(module: nn.Module) -> dict[int, Tensor]:
    """The lasting shards of an FSDP2 module, by the id of the gathered copy that stands in.

    From a forward pass to its backward pass, the module holds the copies.
    """
    return {
        id(parameter._unsharded_param): parameter.sharded_param
        for parameter in fsdp_parameters(module)
        if hasattr(parameter, "_unsharded_param")
    }


def fsdp_parameters(module: nn.Module) -> list[Any]:
    """FSDP2's own record of each parameter that it manages for this module."""
    if not is_fsdp(module):
        return []
    sharded: Any = module
    state = sharded._get_fsdp_state()
    groups = getattr(state, "_fsdp_param_groups", None)
    if groups is None:  # there used to be at most one
        groups = filter(None, [state._fsdp_param_group])
    return [parameter for group in groups for parameter in group.fsdp_params]


class Shard(NamedTuple):
    """A parameter that FSDP2 manages. `shape` is that of the whole."""

    tensor: Tensor
    gathered: Tensor | None
    shape: tuple[int, ...]
    dtype: torch.dtype
    local_bytes: int
    is_split_in_forward: bool
    """Whether it is under tensor parallelism too."""


class Unit(NamedTuple):
    """What one call of `fully_shard` manages, with the dtypes that it casts to."""

    shards: list[Shard]
    dtype: torch.dtype | None
    input_dtype: torch.dtype | None
    output_dtype: torch.dtype | None


def fsdp_unit(module: Any) -> Unit:
    shards = []
    for record in fsdp_parameters(module):
        tensor, gathered = record.sharded_param, getattr(record, "_unsharded_param", None)
        size = local_part(tensor).numel() * tensor.element_size()
        shards.append(
            Shard(tensor, gathered, tuple(tensor.shape), tensor.dtype, size, record.is_dtensor)
        )
    policy = module._get_fsdp_state()._mp_policy
    inputs = policy.param_dtype if policy.cast_forward_inputs else None
    return Unit(shards, policy.param_dtype, inputs, policy.output_dtype)


def replace_fsdp_hooks(module: Any, before: Callable[..., Any], after: Callable[..., Any]) -> None:
    """Put these in the place of the hooks that gather and scatter, which nothing else then does."""
    state = module._get_fsdp_state()
    handles = state._pre_forward_hook_handle, state._post_forward_hook_handle
    keys = {one.id for handle in handles for one in getattr(handle, "handles", [handle])}
    for table, hook in (module._forward_pre_hooks, before), (module._forward_hooks, after):
        table.update(dict.fromkeys(keys & table.keys(), hook))
    vars(module).update(dict.fromkeys(("unshard", "reshard"), lambda *args, **kwargs: None))


def local_part(tensor: Tensor) -> Tensor:
    """Of a DTensor, the tensor that this rank holds."""
    sharded: Any = tensor
    return sharded._local_tensor if is_sharded(tensor) else tensor


def is_dtensor_attribute(name: str | None) -> bool:
    return hasattr(importlib.import_module("torch.distributed.tensor").DTensor, name or "")


def reshard(model: nn.Module) -> None:
    """Puts FSDP2's shards back: a forward pass with no backward leaves gathered copies in place."""
    modules: list[Any] = list(filter(is_fsdp, model.modules()))
    for module in modules:
        module.reshard()
