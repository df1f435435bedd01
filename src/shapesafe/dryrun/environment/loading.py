"""Lets `torch.load` read its file for real: among fake tensors, its reader would crash."""

from collections.abc import Callable
from typing import Any, Final

import torch
from torch import Tensor, nn

from shapesafe.dryrun.environment.patches import Patch
from shapesafe.dryrun.fake.devices import is_accelerator, stand_in
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.torch_compat import dryrun as internals
from shapesafe.torch_compat.containers import map_instances


def _for_real(machine: Machine, read: Callable[..., Any]) -> Callable[..., Any]:
    def load(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not machine.is_here():
            return read(f, map_location, *args, **kwargs)
        saved_on: dict[int, str] = {}

        def on_cpu(storage: torch.UntypedStorage, location: str) -> object:
            saved_on[storage.data_ptr()] = location
            return storage

        is_named = isinstance(map_location, str | torch.device)
        target = (
            map_location
            if is_named and is_accelerator(stand_in(torch.device(map_location)))
            else None
        )
        reads_tags = map_location is None and read.__module__ == torch.serialization.__name__
        place = on_cpu if reads_tags else map_location if target is None else "cpu"
        with internals.really():
            loaded = read(f, place, *args, **kwargs)
        if target is None and set(saved_on.values()) <= {"cpu"}:
            return loaded

        def placed(value: Tensor | nn.Module) -> object:
            first = value if isinstance(value, Tensor) else next(value.parameters(), None)
            with internals.really():
                is_dense = first is not None and first.layout == torch.strided
                address = (
                    first.untyped_storage().data_ptr() if first is not None and is_dense else 0
                )
            device = target or saved_on.get(address, "cpu")
            return value if device == "cpu" else value.to(device)

        return map_instances(placed, loaded, (Tensor, nn.Module))

    return load


ROWS: Final = [Patch(owner, name, _for_real) for owner, name in internals.FILE_READERS]
