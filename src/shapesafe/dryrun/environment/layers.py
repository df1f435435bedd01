"""torch's layers that ask for a real GPU, or for the other processes of a job."""

from collections.abc import Callable
from typing import Any, Final

import torch
from torch import Tensor, nn

from shapesafe.dryrun.environment.patches import Patch
from shapesafe.dryrun.fake.devices import is_accelerator
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.torch_compat import dryrun as internals


def _without_exchange(machine: Machine, forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Run `SyncBatchNorm` as a plain batch norm that also takes a batch of one."""

    def normalise(layer: Any, input: Tensor) -> Tensor:
        distributed = torch.distributed
        exchanges = layer.training and distributed.is_available() and distributed.is_initialized()
        if not (machine.is_here() and exchanges and is_accelerator(internals.place_of(input))):
            return forward(layer, input)
        plain: Callable[[Tensor], Tensor] = super(nn.SyncBatchNorm, layer).forward
        is_single = input.dim() > 1 and input.numel() == input.size(1)
        if is_single and distributed.get_world_size(layer.process_group) > 1:
            return plain(torch.cat([input, input]))[:1]
        return plain(input)

    return normalise


ROWS: Final = [Patch(nn.SyncBatchNorm, "forward", _without_exchange)]
