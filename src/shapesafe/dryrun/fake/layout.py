"""All that is known of a tensor apart from its values."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from shapesafe.dryrun.fake.devices import is_accelerator, shown


class Spec(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    place: torch.device
    """The stand-in for its device."""

    @classmethod
    def of(cls, tensor: Tensor, place: torch.device) -> "Spec":
        offset = int(tensor.storage_offset())
        return cls(tuple(tensor.shape), tensor.stride(), offset, tensor.dtype, place)

    @classmethod
    def dense(cls, shape: tuple[int, ...], dtype: torch.dtype, place: torch.device) -> "Spec":
        return cls.of(torch.empty(shape, dtype=dtype, device="meta"), place)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> int:
        """The number of elements that its storage must have."""
        if 0 in self.shape:
            return 0
        steps = zip(self.shape, self.strides, strict=True)
        return self.offset + 1 + sum((size - 1) * stride for size, stride in steps)

    @property
    def nbytes(self) -> int:
        return self.extent * self.dtype.itemsize

    @property
    def device(self) -> torch.device:
        return shown(self.place)

    @property
    def on_accelerator(self) -> bool:
        return is_accelerator(self.place)

    @property
    def is_expanded(self) -> bool:
        steps = zip(self.shape, self.strides, strict=True)
        return self.numel > 0 and any(size > 1 and stride == 0 for size, stride in steps)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
