"""The processes that train together, and how they tell each other small things."""

import atexit
import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import distributed

from shapesafe.torch_compat.distributed import current_index, default_timeout

T = TypeVar("T")


class PeerError(RuntimeError):
    """Another process of the same run failed."""


class _Failure:
    def __init__(self, error: Exception) -> None:
        self.text = f"{type(error).__name__}: {error}"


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

    def broadcast(self, value: T, rank: int) -> T:
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values, rank, group=self.group)
        return values[0]

    def collect(self, compute: Callable[[], T]) -> list[T]:
        """`gather(compute())`, but if that fails in one process it fails in all."""
        try:
            value = compute()
        except Exception as error:
            self.gather(_Failure(error))
            raise
        return self._without_failures(self.gather(value))

    @contextmanager
    def together(self) -> Iterator[None]:
        """Fail in every process if the block fails in one, so that none waits for it for ever."""
        try:
            yield
        except Exception as error:
            self.gather(_Failure(error))
            raise
        self._without_failures(self.gather(None))

    def _without_failures(self, values: list[T]) -> list[T]:
        for rank, value in enumerate(values):
            if isinstance(value, _Failure):
                raise PeerError(f"rank {rank} failed with {value.text}")
        return values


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
            else distributed.new_group(backend="gloo", timeout=default_timeout())
        )
        _worlds.clear()
        _worlds[default] = World(distributed.get_rank(), distributed.get_world_size(), gloo)
    return _worlds[default]


def join_world(device: torch.device) -> World:
    """Like `current_world`, but under torchrun make the group if the script has not."""
    launched = {"RANK", "MASTER_ADDR"} <= os.environ.keys()
    if launched and int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
        if device.type != "cpu":
            torch.get_device_module(device).set_device(device)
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
    index = os.environ.get("LOCAL_RANK") or current_index(device.type)
    return torch.device(device.type, int(index))
