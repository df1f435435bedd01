"""The methods that take a tensor's values into Python. Each takes the run and the arguments."""

from collections.abc import Callable
from typing import Any, Final

import torch
from torch import Tensor

from shapesafe.dryrun.fake import internals
from shapesafe.dryrun.fake.devices import CPU
from shapesafe.dryrun.fake.dynamic import read_number, read_truth
from shapesafe.dryrun.fake.errors import Refusal, Undecidable
from shapesafe.dryrun.fake.guesses import Guess, UnknownNumber
from shapesafe.dryrun.fake.run import Run
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.fake.values import values_of


def _item(run: Run, tensor: FakeTensor) -> Any:
    with internals.really():
        return read_number(run, tensor)


def _truth(run: Run, tensor: FakeTensor) -> bool:
    if tensor.spec.numel != 1:
        raise Refusal(f"needs one truth value, got a tensor of {tensor.spec.numel} elements")
    return read_truth(run, tensor) if tensor.block.values is None else bool(_item(run, tensor))


def _plain(kind: type[int] | type[float]) -> Callable[[Run, FakeTensor], int | float]:
    def convert(run: Run, tensor: FakeTensor) -> int | float:
        number = _item(run, tensor)
        if isinstance(number, UnknownNumber):
            run.guesses.lose_sight(run.site)
        return kind(number)

    return convert


def _index(run: Run, tensor: FakeTensor) -> int:
    if tensor.spec.numel != 1 or tensor.spec.dtype.is_floating_point:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(_item(run, tensor))


def _list(run: Run, tensor: FakeTensor) -> Any:
    with internals.really():
        if (real := values_of(tensor)) is not None:
            return real.tolist()
        if tensor.spec.dtype == torch.bool and tensor.spec.shape:
            run.guesses.unfollowed = Guess(run.site, "a list of truth values read from a tensor")
            nested: Any = True
        else:
            one = tensor.spec._replace(shape=(), strides=())
            nested = read_number(run, FakeTensor.make(one, tensor.block))
    for size in reversed(tensor.spec.shape):
        nested = [nested] * size
    return nested


def _numpy(run: Run, tensor: FakeTensor, *_: object, force: bool = False, **__: object) -> Any:
    if tensor.spec.place != CPU and not force:
        raise Refusal(f"cannot give NumPy a tensor on {tensor.spec.device}", "device", [0])
    if tensor.requires_grad and torch.is_grad_enabled() and not force:
        raise Refusal("cannot give NumPy a tensor that requires grad. Detach it first", "grad")
    if tensor.spec.dtype == torch.bfloat16:
        raise Refusal("cannot give NumPy a bfloat16 tensor", "dtype", [0])
    with internals.really():
        if (real := values_of(tensor)) is None:
            raise Undecidable("NumPy needs the tensor's values")
        return real.numpy()


def _format(run: Run, tensor: FakeTensor, specification: str) -> str:
    if tensor.spec.shape:
        return object.__format__(tensor, specification)
    if tensor.block.values is not None:
        return format(_item(run, tensor), specification)
    return format(1.0 if tensor.spec.dtype.is_floating_point else 1, specification)


def _needs_data(run: Run, *_: object, **__: object) -> None:
    raise Undecidable("it needs the tensor's data")


READERS: Final[dict[object, Callable[..., Any]]] = {
    Tensor.item: _item,
    Tensor.__bool__: _truth,
    Tensor.is_nonzero: _truth,
    Tensor.__int__: _plain(int),
    Tensor.__float__: _plain(float),
    Tensor.__index__: _index,
    Tensor.tolist: _list,
    Tensor.numpy: _numpy,
    Tensor.__array__: _numpy,
    Tensor.__format__: _format,
    **dict.fromkeys(
        (Tensor.__dlpack__, Tensor.__reduce_ex__, Tensor.apply_, Tensor.map_, Tensor.storage),
        _needs_data,
    ),
}
