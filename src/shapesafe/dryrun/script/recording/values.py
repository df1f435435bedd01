"""The types of the script's values, read without a call that the session would notice."""

import dataclasses
from collections.abc import Container
from typing import Any, Final, NamedTuple

import torch
from torch import Tensor

from shapesafe.dryrun.fake.devices import CPU
from shapesafe.dryrun.fake.layout import dtype_name
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.script.recording.records import Seen
from shapesafe.torch_compat import dryrun as internals

_PLAIN: Final = (bool, int, float, str, tuple, list, dict)
_MOST_ITEMS: Final = 64


class SeenTensor(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int | None, ...]
    device: torch.device
    layout: torch.layout


def tensor_type(value: Any, made_up_sizes: Container[int] = ()) -> SeenTensor | None:
    if type(value) is FakeTensor:
        spec, block = value.spec, value.block
        shape: tuple[int | None, ...] = spec.shape
        if block.has_made_up_size:
            shape = tuple(None if size in made_up_sizes else size for size in spec.shape)
        return SeenTensor(spec.dtype, shape, spec.device, block.layout)
    if not issubclass(type(value), Tensor):  # `isinstance` would wake a lazy proxy
        return None
    with internals.no_torch_function():
        if value.is_nested or torch.nn.parameter.is_lazy(value):
            return None
        return SeenTensor(value.dtype, tuple(value.shape), CPU, value.layout)


def is_walked(value: Any) -> bool:
    """Whether it is a container whose items are looked at."""
    return type(value) in (tuple, list, dict) and len(value) <= _MOST_ITEMS


def seen(value: Any, made_up_sizes: Container[int], depth: int = 3) -> Seen:
    kind = type(value)
    if (tensor := tensor_type(value, made_up_sizes)) is not None:
        return Seen("tensor", dtype_name(tensor.dtype), tensor.shape)
    if value is None:
        return Seen("none")
    if depth and is_walked(value) and (kind is not dict or all(type(k) is str for k in value)):
        parts = value.values() if kind is dict else value
        items = tuple(seen(part, made_up_sizes, depth - 1) for part in parts)
        if kind is tuple:
            return Seen("tuple", items=items)
        return Seen("list" if kind is list else "dict", items=tuple(dict.fromkeys(items)))
    if plain := next((one for one in _PLAIN if issubclass(kind, one)), None):
        is_record = plain is tuple and hasattr(kind, "_fields")
        return Seen("settings", kind.__qualname__) if is_record else Seen("plain", plain.__name__)
    if dataclasses.is_dataclass(kind) and not callable(value):
        return Seen("settings", kind.__qualname__)
    return Seen("other")
