"""Refusing a model that is spread over the processes in a way that `train` cannot follow.

`train` gives every process other examples and averages over all. That is right only if each
parameter is a whole copy, or one of FSDP2's shards over all processes.
"""

from typing import Any

from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from shapesafe.params import unwrap
from shapesafe.params.naming import held_parameters
from shapesafe.torch_compat.distributed import data_parallel_sizes, is_fsdp1, is_ignored
from shapesafe.torch_compat.sharding import is_fsdp, is_sharded
from shapesafe.training.distributed.world import World

_OWN_LOOP = "Write the loop with run_step, or use DDP or fully_shard over all processes."


def require_data_parallel(model: nn.Module, world: World) -> None:
    if world.size == 1:
        return
    if any(map(is_fsdp1, model.modules())):
        raise ValueError(
            "train cannot keep the flat shards of FullyShardedDataParallel (FSDP1) in step or save "
            "them. Shard the model with torch.distributed.fsdp.fully_shard (FSDP2) instead."
        )
    for ddp in ddp_wrappers(model):
        if (size := distributed.get_world_size(ddp.process_group)) != world.size:
            raise ValueError(
                f"the model's DistributedDataParallel averages over a process_group of {size} of "
                f"the {world.size} processes, but train shares the data among all. {_OWN_LOOP}"
            )
    sizes = data_parallel_sizes(model)
    shards: dict[str, Any] = {
        each.name: each.tensor for each in held_parameters(model) if is_sharded(each.tensor)
    }
    for name, shard in shards.items():
        mesh, size = shard.device_mesh, sizes.get(id(shard), 1)
        if mesh.size() > size:
            axes = f" {mesh.mesh_dim_names}" if mesh.mesh_dim_names else ""
            raise ValueError(
                f"{name} is spread over a mesh{axes} with an axis that is not fully_shard's, as in "
                "tensor parallelism. The processes along it need the same batch, and train would "
                f"give each its own. {_OWN_LOOP}"
            )
        if size != world.size:
            raise ValueError(
                f"{name} is sharded over a mesh of {size} of the {world.size} processes, but train "
                f"shares the data among all. {_OWN_LOOP}"
            )
    if shards and not is_fsdp(unwrap(model)):
        raise ValueError(
            "only a part of the model is sharded. Call fully_shard(model) too, after its layers."
        )


def require_savable(model: nn.Module, world: World) -> None:
    """A checkpoint has one value for each parameter."""
    own = ignored_by_ddp(model) if world.size > 1 else set()
    for each in held_parameters(model):
        if id(each.tensor) in own and each.tensor.requires_grad:
            raise ValueError(
                f"DDP is told to ignore the parameter {each.name}, so each process trains its own, "
                "and checkpoint= would keep only that of rank 0. Save each process's model from a "
                "Callback instead."
            )


def ddp_wrappers(model: nn.Module) -> list[Any]:
    return [each for each in model.modules() if isinstance(each, DistributedDataParallel)]


def ignored_by_ddp(model: nn.Module) -> set[int]:
    """The ids of the parameters and buffers that the user has left to each process."""
    return {
        id(tensor)
        for ddp in ddp_wrappers(model)
        for name, tensor in [*ddp.module.named_parameters(), *ddp.module.named_buffers()]
        if is_ignored(ddp, name, tensor)
    }
