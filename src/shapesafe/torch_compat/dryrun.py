"""Every private part of torch that a dry run touches."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import torch
from torch import Tensor, nn

from shapesafe.torch_compat.probes import find, is_instance
from shapesafe.torch_compat.requirements import EVERY_DRY_RUN, require_all

require_all(EVERY_DRY_RUN, "A dry run")

if TYPE_CHECKING:
    from torch._ops import OpOverload
    from torch.utils import _device, _python_dispatch
else:
    OpOverload = find("torch._ops.OpOverload")
    _device, _python_dispatch = find("torch.utils._device"), find("torch.utils._python_dispatch")

_C: Any = torch._C
_T = TypeVar("_T", bound=Tensor)

Operator: TypeAlias = "OpOverload[..., Any]"
aten: Any = torch.ops.aten
# A rule of the CUDA build, which no other build can be asked for.
EFFICIENT_ATTENTION_TAKES_GROUPS = torch.__version__ >= "2.14"
no_torch_function: Callable[[], AbstractContextManager[None]] = _C.DisableTorchFunction
is_transformed: Callable[[Tensor], bool] = _C._functorch.is_functorch_wrapped_tensor
next_node_number: Callable[[], int] = _C._autograd._get_sequence_nr
disabled_torch_function: Any = _C._disabled_torch_function_impl
parse_to: Any = _C._nn._parse_to
can_share_data: Any = torch._has_compatible_shallow_copy_type
TensorBase: Any = _C.TensorBase
Generator: Any = _C.Generator

# Each takes a file and a `map_location`. The first two are the halves of `torch.load`.
FILE_READERS = (
    (torch.serialization, "_load"),
    (torch.serialization, "_legacy_load"),
    (torch.jit, "load"),
)

# The attributes in which every module keeps its parameters, children and hooks.
MODULE_TABLES = frozenset(vars(nn.Module()))

# The method that takes the next batch from a DataLoader's worker processes.
WORKER_BATCHES = (torch.utils.data.dataloader._MultiProcessingDataLoaderIter, "_next_data")

EXPORT_MODULES = ("torch._export.", "torch.export.")
# Whatever needs a GPU's driver calls this first.
CUDA_START = (torch.cuda, "_lazy_init")

# Every backward pass goes through this, on its way to the engine.
BACKWARD_ENTRY = (torch.autograd, "_engine_run_backward")
_OVERRIDE_TESTS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")

# A key that no backend uses. It sits above autograd, where composite operators are still whole.
HOOK_KEY = "AutocastIPU"


class DispatchMode(_python_dispatch.TorchDispatchMode):  # type: ignore[no-untyped-call]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Compilation is off for the whole run; guarding each call is slow.


@contextmanager
def really() -> Iterator[None]:
    """Compute with real tensors for a moment. A fake one that gets in raises."""
    modes = [_C._pop_torch_dispatch_stack(None) for _ in range(_C._len_torch_dispatch_stack())]
    try:
        with no_torch_function():
            yield
    finally:
        for mode in reversed(modes):
            _C._push_on_torch_dispatch_stack(mode)


def body_of(function: Any) -> Callable[..., Any]:
    """Return one of torch's Python functions without its opening test for `__torch_function__`.

    A mode can call this while it is active, and so see the calls that the function makes.
    """
    names = function.__globals__ | dict.fromkeys(_OVERRIDE_TESTS, lambda *_: False)
    body = FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    body.__kwdefaults__ = function.__kwdefaults__
    return body


def make_wrapper(
    cls: type[_T],
    shape: Sequence[int],
    strides: Sequence[int],
    offset: int,
    dtype: torch.dtype,
    device: torch.device,
) -> _T:
    """A tensor of this class that has no memory."""
    tensor: _T = TensorBase._make_wrapper_subclass(
        cls, shape, strides, offset, None, dtype, torch.strided, device
    )
    return tensor


def reshape_wrapper(
    tensor: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int
) -> None:
    with _C._DisableTorchDispatch(), _C._PreserveDispatchKeyGuard():
        _C._set_meta_in_tls_dispatch_include(True)
        storage = TensorBase.untyped_storage(tensor)
        aten.set_.source_Storage_storage_offset(tensor, storage, offset, shape, strides)


def is_torchs_fake(tensor: Tensor) -> bool:
    """An exported model keeps such tensors, and compares its inputs' sizes with theirs."""
    return is_instance(tensor, "torch._subclasses.fake_tensor", "FakeTensor")


def mark_as_parameter(tensor: Tensor) -> None:
    vars(tensor)["_is_param"] = True


def storage_identity(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def generator_identity(generator: Any) -> int:
    return int(generator._cdata)


@cache
def is_composite(operator: Operator) -> bool:
    """Whether torch builds it from other operators, above autograd."""
    name: str = operator.name()  # type: ignore[no-untyped-call]
    key = _C.DispatchKey.CompositeImplicitAutograd
    return bool(_C._dispatch_has_kernel_for_dispatch_key(name, key))


def schema_of(operator: Operator) -> Any:
    return operator._schema


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def tensor_tables(module: nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """The module's own parameters and buffers, as mappings that can be written to."""
    return module._parameters, module._buffers


def mover(module: nn.Module) -> object:
    """The method through which `.to`, `.cuda` and `.half` reach the module's tensors."""
    return module._apply


def hooks_of(module: nn.Module) -> list[object]:
    tables = module._forward_pre_hooks, module._forward_hooks, module._backward_hooks
    return [hook for table in tables for hook in table.values()]


def operator_named(name: str) -> Operator:
    """`sum.dim_IntList` or `matmul`."""
    packet, _, overload = name.partition(".")
    operator: Operator = getattr(getattr(aten, packet), overload or "default")
    return operator


def autocasts_on_cuda(name: str) -> bool:
    """Whether this version of torch has a CUDA autocast rule for the operator."""
    return name in _cuda_autocast_operators()


@cache
def autocasts_on_mps(name: str) -> bool:
    """mps has rules for fewer operators than CUDA."""
    return bool(_C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "AutocastMPS"))


@cache
def _cuda_autocast_operators() -> frozenset[str]:
    registered = _C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")
    return frozenset(name.removeprefix("aten::") for name in registered)


class CompositeHooks:
    """Kernels that see whole composite operators, and only within `active()`."""

    def __init__(self) -> None:
        library: Any = torch.library
        self._fallback = library.Library("_", "IMPL")
        self._fallback.fallback(library.fallthrough_kernel, HOOK_KEY)
        self._kernels = library.Library("aten", "IMPL")
        self._key = getattr(_C.DispatchKey, HOOK_KEY)

    def register(self, name: str, kernel: Callable[..., Any]) -> None:
        """`kernel` gets the operator's own implementation, and then its arguments."""
        operator, key = operator_named(name), self._key

        def hook(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            def proceed(*args: Any, **kwargs: Any) -> Any:
                return operator.redispatch(keys.remove(key), *args, **kwargs)

            with no_torch_function():
                return kernel(proceed, *args, **kwargs)

        self._kernels.impl(name, hook, HOOK_KEY, with_keyset=True)

    @contextmanager
    def active(self) -> Iterator[None]:
        key = self._key
        with _C._SetExcludeDispatchKeyGuard(key, False), _C._IncludeDispatchKeyGuard(key):
            yield


def import_lazy_parts() -> None:
    """Meta kernels import this on first use, which must not happen among fake tensors."""
    importlib.import_module("torch._dynamo")


@contextmanager
def eager() -> Iterator[None]:
    """Run compiled code as it was written."""
    import_lazy_parts()
    jit: Any = torch.jit
    with torch.compiler.set_stance("force_eager"), jit.optimized_execution(False):
        yield


def cuda_probes() -> list[tuple[object, str, object]]:
    """What torch's autocast and checkpoint ask about CUDA, with the answers of a GPU machine."""
    return [
        (torch.cuda.amp.common, "amp_definitely_not_available", lambda: False),
        (
            importlib.import_module("torch.utils.checkpoint"),
            "_infer_device_type",
            lambda *_: "cuda",
        ),
    ]


def ends_recomputation(error: Exception) -> bool:
    """Whether activation checkpointing raised it, once it had the tensors that backward needs."""
    return type(error).__name__ == "_StopRecomputationError"


def place_of(tensor: Tensor) -> torch.device:
    """The device as torch sees it, also through the wrappers of `torch.func`."""
    place: torch.device = TensorBase.device.__get__(tensor)
    return place


def default_device_for(function: object) -> torch.device | None:
    """The device of `with torch.device(...)`, if this function makes a tensor on it."""
    device = _device.CURRENT_DEVICE
    return device if device is not None and function in _device._device_constructors() else None


def chosen_default_device() -> torch.device | None:
    """What was given to `torch.set_default_device`."""
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return None if context is None else torch.device(context.device)


def choose_default_device(device: torch.device | None) -> None:
    if device != chosen_default_device():  # Setting it again would end a `with torch.device`.
        torch.set_default_device(device)
        if device is None:  # In torch 2.6, `get_default_device` fails on the None left there.
            vars(torch._GLOBAL_DEVICE_CONTEXT).pop("device_context", None)


def matmul_precision() -> str | None:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # It was set for each backend, and has no one value.
        return None


def set_matmul_precision(precision: str | None) -> None:
    if precision is not None and precision != matmul_precision():
        torch.set_float32_matmul_precision(precision)


@contextmanager
def after_every_module(hook: Callable[..., None]) -> Iterator[None]:
    """A global forward hook that is also called on errors, and leaves no trace."""
    hooks: Any = nn.modules.module
    handle = hooks.register_module_forward_hook(hook, always_call=True)
    try:
        yield
    finally:
        handle.remove()


def script_attributes(module: Any) -> dict[str, object]:
    """The parameters, buffers and plain attributes of a TorchScript module."""
    compiled = module._c
    kind = _C.ConcreteModuleType.from_jit_type(compiled._type())
    return {name: compiled.getattr(name) for name in kind.get_attributes()}
