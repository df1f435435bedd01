"""`nn.DataParallel`: the batch is split and the results are joined, all on the first GPU."""

from collections.abc import Callable
from typing import Any, Final

import torch
from torch import Tensor, nn

from shapesafe.dryrun.environment import Patch, Row
from shapesafe.dryrun.fake.errors import Refusal
from shapesafe.dryrun.memory.limit import SHARED_OUT
from shapesafe.torch_compat.containers import map_instances, tensors_in


def _init(session: Any, original: Callable[..., None]) -> Any:
    def init(
        self: Any,
        module: nn.Module,
        device_ids: Any = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        nn.Module.__init__(self)
        given = range(session.gpus) if device_ids is None else device_ids
        self.device_ids = [d if isinstance(d, int) else torch.device(d).index or 0 for d in given]
        if max(self.device_ids) >= session.gpus:
            text = f"needs GPU {max(self.device_ids)}, but there are {session.gpus} (see --gpus)"
            raise Refusal(text, "device")
        self.module, self.dim = module, dim
        self.output_device = self.device_ids[0] if output_device is None else output_device
        self.src_device_obj = torch.device("cuda", self.device_ids[0])
        if len(self.device_ids) == 1:
            module.to(self.src_device_obj)
        else:
            session.overestimate = SHARED_OUT

    return init


def _forward(self: Any, *args: Any, **kwargs: Any) -> Any:
    first_gpu, axis = self.src_device_obj, self.dim
    if misplaced := next((p for p in self.module.parameters() if p.spec.device != first_gpu), None):
        raise Refusal(
            f"needs its parameters on {first_gpu}, got one on {misplaced.spec.device}", "device"
        )
    inputs = map_instances(lambda tensor: tensor.to(first_gpu), (args, kwargs), (Tensor,))
    if len(self.device_ids) == 1:
        return self.module(*inputs[0], **inputs[1])
    split = [tensor for tensor in tensors_in(inputs) if tensor.dim()]
    count = min((len(tensor.chunk(len(self.device_ids), axis)) for tensor in split), default=1)

    def share(number: int) -> Any:
        def part(tensor: Tensor) -> Tensor:
            return tensor.chunk(len(self.device_ids), axis)[number] if tensor.dim() else tensor

        args, kwargs = map_instances(part, inputs, (Tensor,))
        return self.module(*args, **kwargs)

    results = [share(number) for number in range(count)]
    columns = zip(*map(tensors_in, results), strict=True)
    joined = (torch.cat(parts, axis) if parts[0].dim() else torch.stack(parts) for parts in columns)
    return map_instances(lambda _: next(joined), results[0], (Tensor,))


ROWS: Final[list[Row]] = [
    Patch(nn.DataParallel, "__init__", _init),
    Patch.to(nn.DataParallel, "forward", _forward),
]
