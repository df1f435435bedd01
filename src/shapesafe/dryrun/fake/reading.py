"""The methods that take a tensor's values into Python. Each takes the run and the arguments."""

from collections.abc import Callable
from typing import Any, Final

import torch
from torch import Tensor

from shapesafe.dryrun.fake.devices import CPU
from shapesafe.dryrun.fake.dynamic import read_number, read_truth
from shapesafe.dryrun.fake.errors import Refusal, TypeRefusal, Undecidable, ValueRefusal
from shapesafe.dryrun.fake.guesses import Guess, UnknownNumber
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.fake.values import values_of
from shapesafe.torch_compat import dryrun as internals


def require_one_truth(tensor: FakeTensor) -> None:
    if tensor.spec.numel != 1:
        raise Refusal(f"needs one truth value, got a tensor of {tensor.spec.numel} elements")


def require_one_number(tensor: FakeTensor) -> None:
    if tensor.spec.numel != 1:
        raise ValueRefusal(f"needs a tensor with one element, got {tensor.spec.numel}")


def require_one_integer(tensor: FakeTensor) -> None:
    if tensor.spec.numel != 1 or tensor.spec.dtype.is_floating_point:
        raise TypeError("only integer tensors of a single element can be converted to an index")


def _item(machine: Machine, tensor: FakeTensor) -> Any:
    with internals.really():
        return read_number(machine, tensor)


def _truth(machine: Machine, tensor: FakeTensor) -> bool:
    require_one_truth(tensor)
    return (
        read_truth(machine, tensor) if tensor.block.values is None else bool(_item(machine, tensor))
    )


def _plain(kind: type[int] | type[float]) -> Callable[[Machine, FakeTensor], int | float]:
    def convert(machine: Machine, tensor: FakeTensor) -> int | float:
        require_one_number(tensor)
        number = _item(machine, tensor)
        if isinstance(number, UnknownNumber):
            machine.guesses.lose_sight(machine.site)
        return kind(number)

    return convert


def _index(machine: Machine, tensor: FakeTensor) -> int:
    require_one_integer(tensor)
    return int(_item(machine, tensor))


def _list(machine: Machine, tensor: FakeTensor) -> Any:
    with internals.really():
        if (real := values_of(tensor)) is not None:
            return real.tolist()
        if tensor.spec.dtype == torch.bool and tensor.spec.shape:
            machine.guesses.unfollowed = Guess(
                machine.site, "a list of truth values read from a tensor"
            )
            nested: Any = True
        else:
            one = tensor.spec._replace(shape=(), strides=())
            nested = read_number(machine, FakeTensor.make(one, tensor.block))
    for size in reversed(tensor.spec.shape):
        nested = [nested] * size
    return nested


def refuse_for_numpy(tensor: FakeTensor, force: bool) -> None:
    """Raise if `tensor.numpy()` would."""
    if tensor.spec.place != CPU and not force:
        raise TypeRefusal(f"cannot give NumPy a tensor on {tensor.spec.device}", "device", [0])
    if tensor.requires_grad and torch.is_grad_enabled() and not force:
        raise Refusal("cannot give NumPy a tensor that requires grad. Detach it first", "grad")
    if tensor.spec.dtype == torch.bfloat16:
        raise TypeRefusal("cannot give NumPy a bfloat16 tensor", "dtype", [0])


def _numpy(
    machine: Machine, tensor: FakeTensor, *_: object, force: bool = False, **__: object
) -> Any:
    refuse_for_numpy(tensor, force)
    with internals.really():
        if (real := values_of(tensor)) is None:
            raise Undecidable("NumPy needs the tensor's values")
        return real.numpy()


def _format(machine: Machine, tensor: FakeTensor, specification: str) -> str:
    if tensor.spec.shape:
        return object.__format__(tensor, specification)
    if tensor.block.values is not None:
        return format(_item(machine, tensor), specification)
    return format(1.0 if tensor.spec.dtype.is_floating_point else 1, specification)


def _needs_data(machine: Machine, *_: object, **__: object) -> None:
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
