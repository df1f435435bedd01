"""Calls that name a device, rewritten to name its stand-in."""

from collections.abc import Callable
from typing import Any, Final

import torch
from torch import Tensor

from shapesafe.dryrun.fake.device_rules import cannot_pin
from shapesafe.dryrun.fake.devices import CPU, is_accelerator, shown, stand_in
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.fake.values import values_of
from shapesafe.dryrun.sites import Owner, owner_of
from shapesafe.torch_compat import dryrun as internals

# These build a real tensor from Python data, and only then hand it to the dispatcher.
_FROM_DATA: Final = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor, Tensor.new)
_WITHOUT_EFFECT: Final = (Tensor.pin_memory, Tensor.share_memory_)
PLACING: Final = frozenset({Tensor.to, Tensor.cuda, Tensor.type, *_WITHOUT_EFFECT, *_FROM_DATA})


def call_placed(machine: Machine, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if function is Tensor.pin_memory and args[0].spec.on_accelerator:
        raise cannot_pin(args[0].spec.device)
    if function in _WITHOUT_EFFECT:
        return args[0]
    if function is Tensor.type:
        return _type(machine, *args, **kwargs)
    if function is Tensor.cuda:
        device = args[1] if len(args) > 1 else kwargs.get("device")
        return args[0].to(_place(machine, "cuda" if device is None else device))

    is_positional = function is Tensor.to and len(args) > 1 and _is_device(args[1])
    device = args[1] if is_positional else kwargs.get("device")
    place = None if device is None else _place(machine, device)
    by_variable = place == CPU and _is_variable(machine, device)
    if by_variable and machine.cpu_is_fallback:
        place = machine.target
    if function in _FROM_DATA:
        result = _from_data(function, args, kwargs, place)
    elif is_positional:
        result = function(args[0], place, *args[2:], **kwargs)
    else:
        result = function(*args, **(kwargs if place is None else kwargs | {"device": place}))
    if by_variable and isinstance(result, FakeTensor) and result.spec.place == CPU:
        result.block.sent_to_cpu = machine.site
    return result


def _is_device(value: object) -> bool:
    return isinstance(value, str | torch.device) or type(value) is int


def _place(machine: Machine, device: str | int | torch.device) -> torch.device:
    named = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    target = machine.target
    if named.index is None and named.type == "cuda":
        return stand_in(torch.device("cuda", machine.gpu))
    # For other devices, the current one is taken to be the one to train on.
    if named.index is None and is_accelerator(target) and named.type == shown(target).type:
        return target
    return stand_in(named)


def _is_variable(machine: Machine, device: object) -> bool:
    """Whether the CPU was named neither by a literal nor as another tensor's device."""
    if device is CPU or machine.site is None:
        return False
    code = machine.site.code
    # A library that asks is told that there is no GPU.
    fell_back = "is_available" in code.co_names and owner_of(machine.site.file) is Owner.LIBRARY
    return fell_back or "cpu" not in code.co_consts


def _from_data(
    function: Callable[..., Tensor], args: Any, kwargs: dict[str, Any], place: torch.device | None
) -> Tensor:
    if place is None and args and isinstance(args[0], FakeTensor):
        place = args[0].spec.place
    if args and isinstance(args[-1], FakeTensor) and function is not Tensor.new:
        return function(*args, **kwargs | {"device": place})
    others = {k: v for k, v in kwargs.items() if k not in ("device", "requires_grad", "pin_memory")}
    if internals.default_device_for(function):
        others["device"] = CPU
    unknown: list[FakeTensor] = []
    data = [_as_real(value, unknown) if type(value) in (list, tuple) else value for value in args]
    result = function(*data, **others).to(place or CPU)
    if unknown and isinstance(result, FakeTensor):
        result.block.values = None
    return result.requires_grad_() if kwargs.get("requires_grad") else result


def _as_real(data: Any, unknown: list[FakeTensor]) -> Any:
    """`torch.tensor([a, b])` reads its members' memory."""
    if type(data) in (list, tuple):
        return type(data)(_as_real(item, unknown) for item in data)
    if not isinstance(data, FakeTensor):
        return data
    with internals.really():
        if (real := values_of(data)) is not None:
            return real
        unknown.append(data)
        return torch.zeros((), dtype=data.dtype).expand(data.shape)


def _type(
    machine: Machine, tensor: FakeTensor, dtype: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """`x.type(torch.cuda.FloatTensor)` names a device too."""
    if dtype is None:
        name = Tensor.type(tensor)
        prefix = f"torch.{tensor.spec.device.type}."
        return name.replace("torch.", prefix) if tensor.spec.on_accelerator else name
    if isinstance(dtype, torch.dtype):
        return tensor.to(dtype)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    legacy = getattr(torch, name.rpartition(".")[2])
    dtype = torch.get_default_dtype() if legacy is Tensor else legacy.dtype
    return tensor.to(_place(machine, "cuda") if ".cuda." in name else CPU, dtype)
