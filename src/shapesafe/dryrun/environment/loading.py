"""Lets `torch.load` read its file for real: among fake tensors, its reader would crash."""

import threading
from collections.abc import Callable
from typing import Any, Final

import torch
from torch import nn

from shapesafe.dryrun.environment.patches import Patch
from shapesafe.dryrun.fake.devices import is_accelerator, stand_in
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.params.structures import map_tensors
from shapesafe.torch_compat import dryrun as internals


def _for_real(machine: Machine, read: Callable[..., Any]) -> Callable[..., Any]:
    thread = threading.get_ident()

    def load(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        is_named = threading.get_ident() == thread and isinstance(map_location, str | torch.device)
        to_gpu = is_named and is_accelerator(stand_in(torch.device(map_location)))
        with internals.really():
            loaded = read(f, "cpu" if to_gpu else map_location, *args, **kwargs)
        if not to_gpu:
            return loaded
        if isinstance(loaded, nn.Module):
            return loaded.to(map_location)
        return map_tensors(lambda tensor: tensor.to(map_location), loaded)

    return load


ROWS: Final = [Patch(owner, name, _for_real) for owner, name in internals.FILE_READERS]
