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


def reshard(model: nn.Module) -> None:
    """Puts FSDP2's shards back: a forward pass with no backward leaves gathered copies in place."""
    modules: list[Any] = list(filter(is_fsdp, model.modules()))
    for module in modules:
        module.reshard()
