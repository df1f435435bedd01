"""Sees each call that the model makes into torch, above autograd."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, Final

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from shapesafe.dryrun import interrupts
from shapesafe.dryrun.fake import sparse
from shapesafe.dryrun.fake.devices import CPU
from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.fake.guesses import UnknownFloat, UnknownNumber
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.dryrun.fake.placing import PLACING, call_placed
from shapesafe.dryrun.fake.reading import READERS
from shapesafe.dryrun.fake.tensor import FakeTensor, device_for_caller, fakes_in
from shapesafe.dryrun.sites import caller, calling_module, current_site
from shapesafe.torch_compat import dryrun as internals

QUERIES: Final = frozenset(
    {"size", "dim", "numel", "stride", "is_contiguous", "is_floating_point", "is_complex"}
    | {"__len__", "__hash__", "element_size", "storage_offset", "_set_grad_enabled"}
)
_DEVICE_PROPERTIES: Final = frozenset({"device", "is_cuda", "is_cpu", "is_mps", "is_xpu"})
UNTOUCHED: Final = (torch.device, internals.parse_to)
# Backward runs the user's code too: checkpointed layers, hooks and custom Functions.
BACKWARDS: Final = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
# These are Python, and call `torch.tensor` with a stand-in, which would be lost.
_MAKE_TENSORS: Final = (torch.unravel_index,)
_SIZED_BY_FLOATS: Final = (torch.arange, nn.functional.interpolate)


class FakeFunctions(TorchFunctionMode):
    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if function in UNTOUCHED and args and type(args[0]) is int:
            # A build without CUDA has no accelerator to name.
            return function(torch.device("cuda", args[0]), *args[1:], **kwargs)
        if function in UNTOUCHED:
            return function(*args, **kwargs)
        if name in QUERIES:
            return function(*self._fakes(args), **kwargs)
        if name in ("__get__", "__set__"):
            return self._property(function, *self._fakes(args))
        if function is torch.empty and _makes_lazy_parameter():
            with internals.really():  # Memory that is never touched costs nothing.
                return function(*args, **kwargs | {"device": "cpu"})

        interrupts.deliver()
        machine = self.machine
        args = self._fakes(args)
        machine.enter(current_site(), args)
        kwargs = dict(zip(kwargs, self._fakes(kwargs.values()), strict=True)) if kwargs else kwargs
        # The annotation checker has nothing to find inside torch, and slows it.
        profiler = sys.getprofile()
        try:
            if profiler is not None:
                sys.setprofile(None)
            result = self._call(function, args, kwargs)
            _trace_origin(machine, args, result)
            for notify in machine.handlers.function:
                notify(function, args, kwargs, result)
            return result
        except Exception as error:
            _blame(machine, error, function, [*args, *kwargs.values()])
            raise
        finally:
            machine.leave()
            if profiler is not None:
                sys.setprofile(profiler)

    def _call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in READERS and isinstance(args[0], FakeTensor):
            value = READERS[function](self.machine, *args, **kwargs)
            for notify in self.machine.handlers.value_read:
                notify(function, args[0], value)
            return value
        if function in (Tensor.to, Tensor.cuda) and nn.parameter.is_lazy(args[0]):
            return args[0]
        if function in _SIZED_BY_FLOATS and has_unknown_float([*args, *kwargs.values()]):
            raise Undecidable("a number read from a tensor decides the size of the result")
        if function in sparse.METHODS and args[0].layout != torch.strided:
            return sparse.call_method(function, args[0])
        if kwargs.get("device") is None and (default := internals.default_device_for(function)):
            kwargs = kwargs | {"device": default}
        if function in PLACING or "device" in kwargs:
            return call_placed(self.machine, function, args, kwargs)
        if function in BACKWARDS or function in _MAKE_TENSORS:
            with self:
                return internals.body_of(function)(*args, **kwargs)
        return function(*args, **kwargs)

    def _fakes(self, values: Any) -> Any:
        """Put its fake in the place of each tensor from outside, so that no gradient reaches it."""
        ledger, fakes = self.machine.ledger, []
        for value in values:
            kind = type(value)
            if kind is FakeTensor:
                if value.block.ledger is not ledger:
                    value = self.machine.fake_of(value)
            elif kind is list or kind is tuple:
                value = kind(self._fakes(value))
            elif isinstance(value, Tensor) and not _stays_real(value):
                value = self.machine.fake_of(value)
            fakes.append(value)
        return tuple(fakes)

    def _property(self, accessor: Any, tensor: Tensor, *value: Any) -> Any:
        name = getattr(accessor.__self__, "__name__", "")
        if isinstance(tensor, FakeTensor):
            if name in _DEVICE_PROPERTIES:
                device = device_for_caller(tensor.spec)
                return device if name == "device" else f"is_{device.type}" == name
            if name == "data" and value:
                accessor(tensor, *value)
                tensor.spec, tensor.block = value[0].spec, value[0].block
                return None
        elif nn.parameter.is_lazy(tensor):
            with internals.really():  # It takes its shape from a fake, and is faked on first use.
                shaped = (
                    torch.empty(v.shape, dtype=v.dtype) if name == "data" else v for v in value
                )
                return accessor(tensor, *shaped)
        return accessor(tensor, *value)


def _blame(machine: Machine, error: Exception, function: Any, arguments: list[Any]) -> None:
    """A fault keeps every tensor on the stack alive, so no frame of its traceback may hold it."""
    if not internals.ends_recomputation(error) and (fault := machine.blame(error)).function is None:
        fault.function, fault.arguments = function, arguments
        fault.specs = [(tensor, tensor.spec) for tensor in fakes_in(arguments, 2)]


def _stays_real(tensor: Tensor) -> bool:
    return (
        internals.is_transformed(tensor)
        or nn.parameter.is_lazy(tensor)
        or internals.is_torchs_fake(tensor)
    )


def _makes_lazy_parameter() -> bool:
    is_torch = calling_module() == "torch.nn.parameter"
    return is_torch and caller().f_code.co_qualname.startswith("Uninitialized")


def flattened(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from flattened(value)
        else:
            yield value


def has_unknown_float(arguments: Sequence[object]) -> bool:
    return any(isinstance(argument, UnknownFloat) for argument in flattened(arguments))


def _trace_origin(machine: Machine, args: Any, result: Any) -> None:
    """Note where a result left the GPU or the graph, and forget values made of placeholders."""
    if type(result) is not FakeTensor:
        return
    if result.spec.place == CPU != machine.target and result.block.sent_to_cpu is None:
        sites = (tensor.block.sent_to_cpu for tensor in fakes_in(args, 2))
        result.block.sent_to_cpu = next(filter(None, sites), None)
    if result.requires_grad:
        return
    for argument in flattened(args):
        if isinstance(argument, UnknownNumber):
            result.block.values = None
            result.cut = result.cut or machine.site
        elif type(argument) is FakeTensor and result.cut is None:
            result.cut = machine.site if argument.requires_grad else argument.cut
