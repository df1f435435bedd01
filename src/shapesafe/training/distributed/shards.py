"""Tensors that FSDP2 has spread over the processes."""

from typing import Any

from torch import Tensor, distributed

from shapesafe.torch_compat.distributed import distribute_like
from shapesafe.torch_compat.sharding import is_sharded


def shard_like(whole: Tensor, target: Any) -> Tensor:
    """This process's shard of `whole`, if `target` is sharded."""
    if not is_sharded(target) or is_sharded(whole):
        return whole
    return distribute_like(whole, target)


def summed(tensor: Any) -> Tensor:
    """The sum of all elements as a plain scalar, whose gradient is averaged like the model's."""
    total: Tensor = tensor.sum().full_tensor() if is_sharded(tensor) else tensor.sum()
    if is_sharded(tensor) and total.requires_grad:
        # Processes weight their losses differently, and each would give its weight to its shard.
        total.register_hook(_averaged)  # type: ignore[no-untyped-call]
    return total


def _averaged(gradient: Tensor) -> Tensor:
    mean = gradient / distributed.get_world_size()
    distributed.all_reduce(mean)
    return mean
