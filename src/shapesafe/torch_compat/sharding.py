"""FSDP2 and its sharded tensors."""

from typing import Any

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
    if not is_fsdp(module):
        return {}
    sharded: Any = module
    state = sharded._get_fsdp_state()
    groups = getattr(state, "_fsdp_param_groups", None)
    return {
        id(parameter._unsharded_param): parameter.sharded_param
        for group in (filter(None, [state._fsdp_param_group]) if groups is None else groups)
        for parameter in group.fsdp_params
        if hasattr(parameter, "_unsharded_param")
    }


def reshard(model: nn.Module) -> None:
    """Puts FSDP2's shards back: a forward pass with no backward leaves gathered copies in place."""
    modules: list[Any] = list(filter(is_fsdp, model.modules()))
    for module in modules:
        module.reshard()
