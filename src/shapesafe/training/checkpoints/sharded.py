"""Saving FSDP2's shards through torch.distributed.checkpoint, into the one usual file."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from shapesafe.torch_compat.sharding import is_sharded
from shapesafe.training.checkpoints.atomic import scratch_folder
from shapesafe.training.checkpoints.file import saving, write_file
from shapesafe.training.checkpoints.values import Json
from shapesafe.training.distributed.world import current_world


def write_sharded(path: Path, manifest: Json, tensors: Mapping[str, Tensor]) -> None:
    """Every process calls this and writes its own shards; the first joins them on disk."""
    world = current_world()
    shards = {name: tensor for name, tensor in tensors.items() if is_sharded(tensor)}
    with ExitStack() as stack:
        folder = None
        with world.together(), saving(path):
            if world.is_first:
                folder = stack.enter_context(scratch_folder(path.resolve()))
        folder = world.gather(folder)[0]
        assert folder is not None
        with saving(path):
            _write_shards(shards, folder)
        with world.together():
            if world.is_first:
                [joined] = folder.glob("*.safetensors")
                write_file(path, manifest, {**tensors, **load_file(joined)})


def _write_shards(shards: dict[str, Tensor], folder: Path) -> None:
    from torch.distributed.checkpoint.api import CheckpointException
    from torch.distributed.checkpoint.hf_storage import HuggingFaceStorageWriter
    from torch.distributed.checkpoint.state_dict_saver import save

    # The default writer pickles its index. This one writes nothing but safetensors.
    writer = HuggingFaceStorageWriter(str(folder), save_distributed=True, enable_consolidation=True)
    try:
        save(shards, storage_writer=writer, process_group=current_world().group)
    except CheckpointException as error:  # not an Exception, so it would pass every handler
        causes = [f"rank {rank}: {cause}" for rank, (cause, _) in error.failures.items()]
        raise OSError("; ".join(causes)) from error
