"""Process groups, DDP, FSDP's meshes and ZeRO, for `train`."""

import inspect
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.optim import Optimizer

from shapesafe.torch_compat.probes import is_instance
from shapesafe.torch_compat.sharding import fsdp_parameters


def default_timeout() -> timedelta | None:
    """The timeout that the default process group was made with, if its backend tells."""
    group: Any = distributed.group.WORLD
    for device in getattr(group, "_device_types", ()):
        options = getattr(group._get_backend(device), "options", None)
        if isinstance(timeout := getattr(options, "_timeout", None), timedelta):
            return timeout
    return None


def broadcasts_buffers(ddp: Any) -> bool:
    return bool(getattr(ddp, "forward_sync_buffers", ddp.broadcast_buffers))


def reduced_parameters(ddp: Any) -> list[Tensor]:
    """Those whose gradients it averages. One that was frozen when it was made is not among them."""
    delayed = list(getattr(ddp, "_delay_all_reduce_params", ()))
    buckets = getattr(getattr(ddp, "reducer", None), "_get_zeros_like_grad_buckets", list)
    return delayed + [parameter for bucket in buckets() for parameter in bucket.parameters()]


def is_ignored(ddp: Any, name: str, tensor: Tensor) -> bool:
    """Whether DDP is told to leave this parameter or buffer to each process.

    Its reducer spells a parameter of the root module with a leading dot. It also lists the delayed
    parameters as ignored, and averages them in another way.
    """
    is_delayed = any(tensor is each for each in getattr(ddp, "_delay_all_reduce_params", ()))
    return not is_delayed and not {name, f".{name}"}.isdisjoint(ddp.parameters_to_ignore)


def is_fsdp1(module: nn.Module) -> bool:
    return is_instance(module, "torch.distributed.fsdp", "FullyShardedDataParallel")


def data_parallel_sizes(model: nn.Module) -> dict[int, int]:
    """For the id of each shard of FSDP2's, over how many processes its gradient is averaged."""
    return {
        id(parameter.sharded_param): parameter.mesh_info.mesh.size()
        for module in model.modules()
        for parameter in fsdp_parameters(module)
    }


def distribute_like(whole: Tensor, target: Any) -> Tensor:
    """Every process has `whole`. An older torch sends rank 0's all the same."""
    from torch.distributed.tensor import distribute_tensor

    is_local = "src_data_rank" in inspect.signature(distribute_tensor).parameters
    options: dict[str, Any] = {"src_data_rank": None} if is_local else {}
    return distribute_tensor(whole, target.device_mesh, target.placements, **options)


def is_zero(optimizer: Optimizer) -> bool:
    return is_instance(optimizer, "torch.distributed.optim", "ZeroRedundancyOptimizer")


def is_available(device_type: str) -> bool:
    """`torch.accelerator` has no way to ask this of a device type in every version."""
    return bool(getattr(getattr(torch, device_type, None), "is_available", bool)())


def current_index(device_type: str) -> int:
    """`torch.mps` has only one device, and no function for it."""
    return int(getattr(torch.get_device_module(device_type), "current_device", int)())
