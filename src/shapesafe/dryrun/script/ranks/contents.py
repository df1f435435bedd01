"""The values that a collective carries from one rank to the other."""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

import torch
from torch import Tensor, distributed

from shapesafe.dryrun.fake import values
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.script.tensors import reading
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.torch_compat import dryrun as internals

_MOST_BYTES: Final = 1 << 26
_MOST_MADE_UP: Final = 64
"""So many values are made up at once, so that both ranks read the same."""


class Payload(NamedTuple):
    data: bytes | None = None
    is_made_up: bool = True
    bounds: tuple[int, int] | None = None

    def of_another_rank(self) -> "Payload":
        """For a rank that does not run."""
        return self._replace(is_made_up=True)


def read(session: ScriptSession, tensor: Tensor) -> Payload:
    is_fake, is_unknown = type(tensor) is FakeTensor, reading.is_unknown(tensor)
    with internals.really():
        real: Tensor | None = tensor if not is_fake and tensor.layout == torch.strided else None
        if isinstance(tensor, FakeTensor):
            real = values.values_of(tensor)
            if real is None and tensor.numel() <= _MOST_MADE_UP and not tensor.requires_grad:
                real = reading.real_values(session.inventor, tensor)
        bounds = tensor.block.bounds if isinstance(tensor, FakeTensor) else None
        if real is None or real.nbytes > _MOST_BYTES:
            return Payload(bounds=bounds)
        return Payload(_bytes_of(real), is_unknown, bounds)


def write(session: ScriptSession, tensor: Tensor, contents: Payload) -> None:
    if not tensor.numel():
        return
    has_data = contents.data is not None and len(contents.data) == size_of(tensor)
    if contents.is_made_up or not has_data:
        session.make_up(tensor)
    with internals.really():
        real = None
        if has_data and contents.data is not None:
            real = _tensor_of(contents.data, tensor.dtype).view(tensor.shape)
        if not isinstance(tensor, FakeTensor):
            assert real is not None
            tensor.detach().copy_(real)
            return
        block = tensor.block
        is_whole = size_of(tensor) == block.nbytes
        block.bounds = contents.bounds if is_whole else None
        if real is None or tensor.requires_grad:
            block.values = None
        elif (target := values.values_of(tensor)) is not None:
            target.copy_(real)
        elif is_whole:
            values.store(tensor, real)
        if is_whole and real is not None:
            block.is_made_up = contents.is_made_up


def joined(parts: Sequence[Payload]) -> Payload:
    data = [part.data for part in parts if part.data is not None]
    is_known = len(data) == len(parts) and sum(map(len, data)) <= _MOST_BYTES
    is_made_up = not is_known or any(part.is_made_up for part in parts)
    return Payload(b"".join(data) if is_known else None, is_made_up, parts[0].bounds)


def part_of(contents: Payload, start: int, size: int) -> Payload:
    return contents._replace(data=contents.data and contents.data[start : start + size])


def reduced(first: Payload, last: Payload, size: int, op: Any, dtype: torch.dtype) -> Payload:
    """Of `size` ranks, of which all but the first hold what the last does."""
    if size == 1:
        return first
    if not first.data or not last.data or len(first.data) != len(last.data):
        return Payload()
    kinds = distributed.ReduceOp
    with internals.really():
        a, b = _tensor_of(first.data, dtype), _tensor_of(last.data, dtype)
        if op in (kinds.MAX, kinds.MIN):
            result = torch.maximum(a, b) if op == kinds.MAX else torch.minimum(a, b)
        elif op == kinds.SUM and dtype == torch.bool:
            result = a | b
        elif op in (kinds.SUM, kinds.AVG):
            result = ((a + b * (size - 1)) / size if op == kinds.AVG else a + b * (size - 1)).to(
                dtype
            )
        elif op == kinds.PRODUCT:
            result = a * b
        else:
            return Payload()
        # A flag or a length is taken as it is, so that the script's own protocol is followed.
        is_flag = len(a) == 1 and (op not in (kinds.SUM, kinds.AVG) or not result.any())
        is_made_up = first.is_made_up or last.is_made_up or (size > 2 and not is_flag)
        return Payload(_bytes_of(result), is_made_up)


def size_of(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def _bytes_of(real: Tensor) -> bytes:
    flat = torch.empty(real.numel(), dtype=real.dtype, device="cpu")
    flat.view(real.shape).copy_(real.detach())
    return flat.view(torch.uint8).numpy().tobytes() if len(flat) else b""


def _tensor_of(data: bytes, dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=dtype)
