"""The processes that train together, and how they tell each other small things."""

import atexit
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import distributed

T = TypeVar("T")


class PeerError(RuntimeError):
    """Another process of the same run failed."""


@dataclass(frozen=True)
class World:
    """This process's place among all. The default is a process on its own."""

    rank: int = 0
    size: int = 1
    group: Any = None

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank. All must call this at the same point."""
        if self.size == 1:
            return [value]
        values = [value] * self.size
        distributed.all_gather_object(values, value, group=self.group)
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """Fail in every process if the block fails in one, so that none waits for it for ever."""
        try:
            yield
        except Exception as error:
            self.gather(f"{type(error).__name__}: {error}")
            raise
        for rank, failure in enumerate(self.gather("")):
            if failure:
                raise PeerError(f"rank {rank} failed with {failure}")


_worlds: dict[object, World] = {}


def current_world() -> World:
    """The world of the default process group, if there is one."""
    if not distributed.is_available() or not distributed.is_initialized():
        return World()
    default = distributed.group.WORLD
    if default not in _worlds:
        # Python values travel over gloo: through NCCL, each would wait for the GPU.
        gloo = (
            default
            if "gloo" in distributed.get_backend()
            else distributed.new_group(backend="gloo")
        )
        _worlds.clear()
        _worlds[default] = World(distributed.get_rank(), distributed.get_world_size(), gloo)
    return _worlds[default]


def join_world(device: torch.device) -> World:
    """Like `current_world`, but under torchrun make the group if the script has not."""
    launched = {"RANK", "MASTER_ADDR"} <= os.environ.keys()
    if launched and int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
        if device.type != "cpu":
            torch.accelerator.set_device_index(device)
        # Imported any later, as by the first optimizer, it keeps the group in default arguments.
        import_module("torch.distributed.nn")
        distributed.init_process_group(distributed.get_default_backend_for_device(device))
        atexit.register(_leave)
    return current_world()


def _leave() -> None:
    """Let go of the group, so that its threads end: one that outlives Python aborts the process."""
    _worlds.clear()
    gc.collect()  # DDP is part of a cycle
    if distributed.is_initialized():
        distributed.destroy_process_group()


def local_device(device: torch.device) -> torch.device:
    """Under torchrun, a bare "cuda" means this process's own GPU."""
    if device.type == "cpu" or device.index is not None:
        return device
    index = os.environ.get("LOCAL_RANK") or torch.accelerator.current_device_index()
    return torch.device(device.type, int(index))
