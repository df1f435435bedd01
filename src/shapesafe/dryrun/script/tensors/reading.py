"""Takes a tensor without real values into Python, as made-up numbers and arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any, Final

import torch
from torch import Tensor

from shapesafe.dryrun.fake.errors import Refusal
from shapesafe.dryrun.fake.reading import (
    refuse_for_numpy,
    require_one_integer,
    require_one_number,
    require_one_truth,
)
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.fake.values import values_of
from shapesafe.dryrun.script import made_up
from shapesafe.dryrun.script.tensors.invention import Inventor
from shapesafe.torch_compat import dryrun as internals


def is_unknown(value: object) -> bool:
    """Whether it is a tensor whose true values the run does not have."""
    return type(value) is FakeTensor and (value.block.values is None or value.block.is_made_up)


def real_values(inventor: Inventor, tensor: FakeTensor) -> Tensor:
    """Its own if it has any, and else made-up ones."""
    with internals.really():
        if not tensor.spec.dtype.is_floating_point:
            inventor.store_made_up_values(tensor)
        real = values_of(tensor)
        return inventor.tensor(tensor) if real is None else real


def _number(inventor: Inventor, tensor: FakeTensor) -> Any:
    if tensor.spec.numel != 1:
        raise Refusal(f"needs a tensor with one element, got {tensor.spec.numel}")
    if tensor.block.values is None and tensor.spec.dtype.is_floating_point:
        return inventor.number(tensor)
    real = real_values(inventor, tensor)
    with internals.really():
        return real.item()


def _marked(value: Any, tensor: FakeTensor) -> Any:
    if isinstance(value, list):
        return [_marked(item, tensor) for item in value]
    marked = made_up.made_up(value)
    if isinstance(marked, made_up.MadeUpNumber) and (bounds := tensor.block.bounds):
        marked.choices = range(bounds[0], bounds[1] + 1)
    return marked


def item(inventor: Inventor, tensor: FakeTensor) -> Any:
    number = _number(inventor, tensor)
    made_up.questions[0] += isinstance(number, bool)
    return _marked(number, tensor)


def _truth(inventor: Inventor, tensor: FakeTensor) -> bool:
    require_one_truth(tensor)
    made_up.questions[0] += 1
    return tensor.likely or bool(_number(inventor, tensor))


def _index(inventor: Inventor, tensor: FakeTensor) -> int:
    require_one_integer(tensor)
    return int(_number(inventor, tensor))


def _converted(kind: type, inventor: Inventor, tensor: FakeTensor) -> Any:
    require_one_number(tensor)
    return kind(_number(inventor, tensor))


def _list(inventor: Inventor, tensor: FakeTensor) -> Any:
    real = real_values(inventor, tensor)
    with internals.really():
        return _marked(real.tolist(), tensor)


def _numpy(inventor: Inventor, tensor: FakeTensor, dtype: Any = None, force: bool = False) -> Any:
    refuse_for_numpy(tensor, force)
    real = real_values(inventor, tensor)
    with internals.really():
        array = real.numpy()
    return made_up.made_up(array if dtype is None else array.astype(dtype))


def _format(inventor: Inventor, tensor: FakeTensor, specification: str) -> str:
    if tensor.spec.shape:
        return object.__format__(tensor, specification)
    return format(_number(inventor, tensor), specification)


def shown(inventor: Inventor, tensor: FakeTensor) -> str:
    """What `print` gives."""
    spec = tensor.spec
    if spec.numel > 1000 or tensor.block.layout != torch.strided:
        return f"tensor(..., size={spec.shape}, dtype={spec.dtype}, device='{spec.device}')"
    real = real_values(inventor, tensor)
    with internals.really():
        text = repr(real)
    return f"{text[:-1]}, device='{spec.device}')" if spec.on_accelerator else text


READERS: Final[dict[object, Callable[..., Any]]] = {
    Tensor.item: item,
    Tensor.__bool__: _truth,
    Tensor.is_nonzero: _truth,
    Tensor.__int__: partial(_converted, int),
    Tensor.__float__: partial(_converted, float),
    Tensor.__index__: _index,
    Tensor.tolist: _list,
    Tensor.numpy: _numpy,
    Tensor.__array__: _numpy,
    Tensor.__format__: _format,
}
