"""Data held in memory: a tensor, or a tuple or dict of them, with one row for each example."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor


def is_columns(data: object) -> bool:
    if isinstance(data, tuple):
        return any(isinstance(member, Tensor | np.ndarray) for member in data)
    return isinstance(data, Tensor | np.ndarray | Mapping)


class Columns:
    """Validated tensors of one length. Rows come back in the structure that was given."""

    def __init__(self, data: Any, name: str) -> None:
        self._data = data
        if isinstance(data, Mapping | tuple):
            members = data.items() if isinstance(data, Mapping) else enumerate(data)
            named = {f"{name}[{key!r}]": member for key, member in members}
        else:
            named = {name: data}
        self._tensors = [_as_column(member, label) for label, member in named.items()]
        if len({len(tensor) for tensor in self._tensors}) > 1:
            lengths = ", ".join(
                f"{label} has {len(tensor)}"
                for label, tensor in zip(named, self._tensors, strict=True)
            )
            raise ValueError(
                f"the tensors in {name} have unequal lengths: {lengths}. Each needs one row for "
                "each example, along its first axis."
            )

    def __len__(self) -> int:
        return len(self._tensors[0]) if self._tensors else 0

    def whole(self) -> Any:
        return self._structured(self._tensors)

    def rows(self, indices: Tensor) -> Any:
        return self._structured([_select(tensor, indices) for tensor in self._tensors])

    def _structured(self, tensors: list[Tensor]) -> Any:
        if isinstance(self._data, Mapping):
            return dict(zip(self._data, tensors, strict=True))
        if isinstance(self._data, tuple):
            return getattr(self._data, "_make", tuple)(tensors)
        return tensors[0]


def _select(tensor: Tensor, indices: Tensor) -> Tensor:
    return tensor.index_select(0, indices.to(tensor.device))


def _as_column(member: object, label: str) -> Tensor:
    if isinstance(member, np.ndarray) and member.dtype.kind in "biufc":
        member = torch.from_numpy(np.require(member, requirements=["C", "W"]))
    if not isinstance(member, Tensor):
        raise TypeError(
            f"{label} is of type {type(member).__name__}, and must be a tensor with one row for "
            "each example. Convert it with torch.as_tensor, or put the data in a Dataset."
        )
    if member.ndim == 0:
        raise ValueError(f"{label} is a scalar, and needs one row for each example.")
    return member
