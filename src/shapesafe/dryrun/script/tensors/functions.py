"""Sends each call that a script makes into torch to the real kernels or to the fake machine."""

import math
from numbers import Integral
from typing import TYPE_CHECKING, Any, Final

import torch
from torch import Tensor, nn

from shapesafe.dryrun.fake import values
from shapesafe.dryrun.fake.devices import CPU
from shapesafe.dryrun.fake.errors import Refusal
from shapesafe.dryrun.fake.functions import BACKWARDS, QUERIES, UNTOUCHED, FakeFunctions
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.script.made_up import MadeUpNumber, holds_made_up
from shapesafe.dryrun.script.tensors import reading
from shapesafe.dryrun.script.tensors.dispatch import MOST_REAL_ELEMENTS
from shapesafe.torch_compat import dryrun as internals, scripts
from shapesafe.torch_compat.sharding import is_sharded

if TYPE_CHECKING:
    from shapesafe.dryrun.script.tensors.session import ScriptSession

NO_CUDA_IN_WORKERS: Final = (
    "cannot use CUDA in a DataLoader's forked worker. Keep the dataset on the CPU and move each "
    "batch to the device, or set num_workers=0"
)
_FACTORIES: Final = frozenset({torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn})
_FACTORIES_WITH_SIZE: Final = frozenset({torch.randint, torch.full, torch.normal})
_FROM_DATA: Final = frozenset({torch.tensor, torch.as_tensor, torch.asarray})
_MOVING: Final = frozenset({Tensor.to, Tensor.cuda, Tensor.type})
_FINITENESS: Final = {"isnan": False, "isinf": False, "isfinite": True}
_IN_PLACE: Final = frozenset(
    f"__{name}__"
    for name in "setitem iadd isub imul idiv itruediv ifloordiv imod ipow iand ior ixor".split()  # noqa: SIM905
)


class ScriptFunctions(FakeFunctions):
    machine: "ScriptSession"

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name in QUERIES:
            return function(*args, **kwargs)
        if function in UNTOUCHED:
            return super().__torch_function__(function, types, args, kwargs)
        if name == "__get__" or name == "__set__":
            return self._attribute(function, *args)
        if _has_fake(args) or (kwargs and _has_fake(kwargs.values())):
            if type(args[0] if args else None) is Tensor and _changes_first(name):
                self.machine.make_fake(args[0])
        elif function is Tensor.pin_memory:
            return args[0]
        elif not self._wants_fake(function, args, kwargs):
            return self._real(function, args, kwargs)
        if not self.machine.gpus and self._wants_gpu(function, args, kwargs):
            raise Refusal("needs a GPU, and with --device cpu there is none", "device")
        if function in _MOVING and nn.parameter.is_lazy(args[0]):
            return self._move_lazy(function, args, kwargs)
        if self.machine.is_in_forked_worker and self._wants_gpu(function, args, kwargs):
            raise Refusal(NO_CUDA_IN_WORKERS, "device")
        if scripts.dispatch_modes():
            return super().__torch_function__(function, types, args, kwargs)
        scripts.start_faking(self.machine.dispatch)
        try:
            with scripts.no_subclass_functions():
                return super().__torch_function__(function, types, args, kwargs)
        finally:
            scripts.stop_faking()

    def _real(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self.machine.real_calls += 1
        if kwargs.get("pin_memory"):
            kwargs = kwargs | {"pin_memory": False}
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            self.machine.blame_real_call(error, function, [*args, *kwargs.values()])
            raise
        if function in _FROM_DATA and args and holds_made_up(args[0], reading.is_unknown):
            self.machine.make_up(result := result.clone())
        return result

    def _wants_fake(self, function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
        if function in BACKWARDS or self._wants_gpu(function, args, kwargs):
            return True
        size: Any = ()
        if function in _FACTORIES or function in _FACTORIES_WITH_SIZE:
            lists = (value for value in args if isinstance(value, tuple | list))
            size = kwargs.get("size") or next(lists, args if function in _FACTORIES else ())
        is_plain = isinstance(size, tuple | list) and all(isinstance(n, Integral) for n in size)
        is_huge = is_plain and math.prod(map(int, size)) > MOST_REAL_ELEMENTS
        return is_huge or bool(kwargs.get("requires_grad"))

    def _wants_gpu(self, function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
        if function is Tensor.cuda:
            return True
        if function in _MOVING:
            given = [*args[1:2], kwargs.get("device"), kwargs.get("dtype")]
            return any(_is_gpu(value) for value in given)
        return _is_gpu(kwargs.get("device") or internals.default_device_for(function))

    def _attribute(self, accessor: Any, tensor: Tensor, *value: Any) -> Any:
        if type(tensor) is not FakeTensor:
            is_data = (
                value and type(value[0]) is FakeTensor and accessor.__self__.__name__ == "data"
            )
            if not is_data or nn.parameter.is_lazy(tensor):
                return accessor(tensor, *value)
            self.machine.make_fake(tensor)
        elif value and type(value[0]) in (Tensor, nn.Parameter):
            value = (self.machine.imitate(value[0]),)
        return self._property(accessor, tensor, *value)

    def _move_lazy(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """It keeps its place until it is given a shape."""
        with self:
            vars(args[0])["device_later"] = function(
                torch.empty(0), *args[1:], **kwargs
            ).spec.device
        return args[0]

    def _fakes(self, values: Any) -> Any:
        return tuple(values)  # A real operand stays in the autograd graph, and is faked below it.

    def _call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        machine = self.machine
        if function in reading.READERS and reading.is_unknown(args[0]):
            machine.on_made_up(args[0])
            return reading.READERS[function](machine.inventor, *args, **kwargs)
        if function in (Tensor.__reduce_ex__, Tensor.__deepcopy__):
            return function(*args, **kwargs)
        result = super()._call(function, args, kwargs)
        if type(result) is not FakeTensor:
            is_moved = function in _FROM_DATA and type(result) is Tensor
            return machine.make_fake(result) if is_moved and result.requires_grad else result
        block = result.block
        if result.spec.place != CPU and (result.spec.device.index or -1) >= machine.gpus:
            text = (
                f"needs {result.spec.device}, but the number of GPUs is {machine.gpus} (see --gpus)"
            )
            raise Refusal(text, "device")
        if function in _FROM_DATA and holds_made_up(args[:1], reading.is_unknown, 3):
            block.is_made_up = True
        elif machine.has_made_up and block is not getattr(args[0] if args else None, "block", None):
            _mark_if_made_up(result, [*args, *kwargs.values()])
        if block.values is None and (truth := _FINITENESS.get(function.__name__)) is not None:
            with internals.really():
                values.store(result, torch.full((), truth).expand(result.spec.shape))
            block.is_made_up = True
        if function in (Tensor.cpu, Tensor.to) and result is not args[0]:
            return _real_if_known(result)
        return result


def _has_fake(arguments: Any) -> bool:
    for value in arguments:
        kind = type(value)
        if kind is FakeTensor or (kind is not Tensor and _holds_fake(value, kind)):
            return True
    return False


def _holds_fake(value: Any, kind: type) -> bool:
    if kind is list or kind is tuple:
        return _has_fake(value)
    if kind is slice:
        return _has_fake((value.start, value.stop))
    return issubclass(kind, Tensor) and (internals.is_transformed(value) or is_sharded(value))


def _changes_first(name: str) -> bool:
    return name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))


def _is_gpu(value: object) -> bool:
    if isinstance(value, torch.device):
        return value.type == "cuda" or (value.type == "cpu" and bool(value.index))
    if isinstance(value, type):
        return value.__module__ == "torch.cuda"
    return type(value) is int or (isinstance(value, str) and "cuda" in value)


def _mark_if_made_up(result: FakeTensor, arguments: list[Any]) -> None:
    for value in arguments:
        if isinstance(value, MadeUpNumber):
            result.block.is_made_up = True
        elif type(value) in (tuple, list):
            _mark_if_made_up(result, value)


def _real_if_known(tensor: FakeTensor) -> Tensor:
    """Data that comes back from the GPU is an ordinary tensor again."""
    if tensor.spec.place != CPU or reading.is_unknown(tensor) or tensor.requires_grad:
        return tensor
    with internals.really():
        real = values.values_of(tensor)
    return tensor if real is None else real
