"""Saving FSDP2's shards into the one usual file."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from shapesafe.torch_compat.sharding import is_sharded
from shapesafe.training.checkpoints.atomic import scratch_folder
from shapesafe.training.checkpoints.file import saving, write_file
from shapesafe.training.checkpoints.values import Json
from shapesafe.training.distributed.world import current_world


def write_sharded(path: Path, manifest: Json, tensors: Mapping[str, Tensor]) -> None:
    """Every process calls this. One tensor at a time is gathered, and waits on rank 0's disk."""
    world = current_world()
    shards: dict[str, Any] = {name: each for name, each in tensors.items() if is_sharded(each)}
    with ExitStack() as stack:
        with world.together(), saving(path):
            folder = stack.enter_context(scratch_folder(path.resolve())) if world.is_first else None
        joined: dict[str, Tensor] = {}
        stack.callback(joined.clear)  # Windows does not delete a file that is mapped
        for name, shard in shards.items():
            whole = shard.full_tensor()
            with world.together(), saving(path):
                if folder is not None:
                    joined[name] = _on_disk(whole, folder / str(len(joined)))
        with world.together():
            if world.is_first:
                write_file(path, manifest, {**tensors, **joined})


def _on_disk(tensor: Tensor, file: Path) -> Tensor:
    save_file({"whole": tensor.cpu().contiguous()}, file)
    return load_file(file)["whole"]
