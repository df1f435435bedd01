"""torch's global switches, and the wrappers that leave shapes alone."""

import ast
from dataclasses import replace

from shapesafe.static.language.failures import reject
from shapesafe.static.language.handlers import assume
from shapesafe.static.library.python.standard import transparent, unchanged
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import Native, native
from shapesafe.static.machine.operators import lower
from shapesafe.static.objects.callables import MORE
from shapesafe.static.objects.definitions import Context, FunctionValue
from shapesafe.static.objects.heap import MISSING
from shapesafe.static.objects.truths import lost
from shapesafe.static.project.scenario import GPU
from shapesafe.static.rules.arguments import read_device
from shapesafe.static.values import FLOATING, UNKNOWN, DeviceValue, DType, Value

native("torch.jit", "script export unused ignore interface script_if_tracing _overload_method")(
    transparent
)
native("torch.compiler", "disable allow_in_graph")(transparent)
native("torch._dynamo", "disable")(transparent)
native("torch.fx", "wrap")(unchanged)
native("torch.amp", "custom_fwd custom_bwd")(transparent)
native("torch.autograd.function", "once_differentiable")(unchanged)


def _switch(m: AbstractMachine, enabled: bool | None, function: Value) -> Value:
    context = Context((("grad_enabled", enabled),))
    return context if function is MISSING else m.call(context, (function,), {})


@native("torch", "no_grad")
def no_grad(m: AbstractMachine, function: Value = MISSING) -> Value:
    return _switch(m, False, function)


@native("torch", "enable_grad")
def enable_grad(m: AbstractMachine, function: Value = MISSING) -> Value:
    return _switch(m, True, function)


@native("torch", "inference_mode")
def inference_mode(m: AbstractMachine, mode: Value = True) -> Value:
    if isinstance(mode, FunctionValue):
        return _switch(m, False, mode)
    return _switch(m, False if mode is True else None, MISSING)


@native(("torch", "torch.autograd", "torch.autograd.grad_mode"), "set_grad_enabled")
def set_grad_enabled(m: AbstractMachine, mode: Value) -> Value:
    """Switch the mode at once. A `with` statement or a decorator puts the old one back."""
    m.modes = replace(m.modes, grad_enabled=None)
    return _switch(m, m.path.decide(m.truth(mode)), MISSING)


@native("torch", "set_autocast_enabled set_autocast_cpu_enabled", spread=True)
def set_autocast_enabled(m: AbstractMachine, /, *args: Value, **kwargs: Value) -> None:
    m.modes = replace(m.modes, autocast=UNKNOWN)


@native("torch", "is_grad_enabled")
def is_grad_enabled(m: AbstractMachine) -> Value:
    return m.modes.grad_enabled is not False and lost()


@native("torch", "autocast", spread=True)
@native("torch.amp", "autocast", spread=True)
def autocast(
    m: AbstractMachine,
    device_type: Value = None,
    dtype: Value = None,
    enabled: Value = True,
    *args: Value,
    **options: Value,
) -> Value:
    is_on = None if MORE in options else m.path.decide(m.truth(enabled))
    if is_on is False:
        return Context((("autocast", None),))
    if dtype is None and device_type == "cuda" and m.modes.autocast is None:
        dtype = DType.named("float16")
    return Context((("autocast", dtype if is_on and isinstance(dtype, DType) else UNKNOWN),))


def _autocast_on(device_type: str) -> Native:
    return lambda m, enabled=True, dtype=None, **options: autocast(
        m, device_type, dtype, enabled, **options
    )


for _kind in ("cuda", "cpu"):
    native(f"torch.{_kind}.amp", "autocast", spread=True)(_autocast_on(_kind))


def has_gpu(m: AbstractMachine) -> bool:
    """A file with annotations is checked for any device, and any other as if it ran on a GPU."""
    return not m.main.index.uses_shapes and m.scenario.assume(GPU)


@native(("torch.cuda", "torch.accelerator"), "is_available")
def is_available(m: AbstractMachine) -> Value:
    return has_gpu(m) or UNKNOWN


@native(("torch.backends.mps", "torch.mps", "torch.xpu"), "is_available")
def is_other_available(m: AbstractMachine) -> Value:
    return False if has_gpu(m) else UNKNOWN


@native("torch.accelerator", "current_accelerator")
def accelerator(m: AbstractMachine, check_available: Value = False) -> Value:
    return DeviceValue("cuda") if has_gpu(m) else UNKNOWN


@native("torch", "set_default_dtype")
def set_default_dtype(m: AbstractMachine, dtype: Value) -> None:
    known = dtype if isinstance(dtype, DType) else FLOATING
    m.modes = replace(m.modes, default_dtype=known)


@native("torch", "get_default_dtype")
def get_default_dtype(m: AbstractMachine) -> Value:
    return m.modes.default_dtype


@native("torch", "set_default_device")
def set_default_device(m: AbstractMachine, device: Value) -> None:
    where = read_device(lower(m, device), None)
    m.modes = replace(m.modes, default_device=where)


@native("torch", "set_default_tensor_type")
def set_default_tensor_type(m: AbstractMachine, kind: Value) -> None:
    m.modes = replace(m.modes, default_dtype=FLOATING, default_device=None)


@native("torch.jit", "is_scripting is_tracing")
@native("torch.compiler", "is_compiling is_exporting is_dynamo_compiling")
@native("torch.onnx", "is_in_onnx_export")
@native("torch._C", "_get_tracing_state")
@native(
    "torch.overrides", "has_torch_function has_torch_function_unary has_torch_function_variadic"
)
def not_when_eager(m: AbstractMachine, *args: Value) -> Value:
    return False


@native("torch.jit", "annotate")
def annotate(m: AbstractMachine, kind: Value, value: Value) -> Value:
    return value


@native("torch", "_assert _check")
def check(m: AbstractMachine, condition: Value, message: Value = None) -> None:
    holds, node = m.truth(condition), m.frame.node
    if m.path.decide(holds) is False and isinstance(node, ast.Call) and node.args:
        reject(m, node.args[0], True, message)
    assume(m, holds)


@native("torch.utils.checkpoint", "checkpoint", spread=True)
def checkpoint(m: AbstractMachine, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    own = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug")
    return m.call(function, args, {key: value for key, value in kwargs.items() if key not in own})


@native("torch.utils.checkpoint", "checkpoint_sequential")
def checkpoint_sequential(
    m: AbstractMachine,
    functions: Value,
    segments: Value,
    input: Value,
    /,
    *args: Value,
    **kwargs: Value,
) -> Value:
    layers = m.iterate(functions)
    if not isinstance(layers, tuple):
        return UNKNOWN
    for layer in layers:
        input = m.call(m.settle(layer), (input,), {})
    return input


@native("torch.nn.attention", "sdpa_kernel", spread=True)
@native("torch.backends.cuda", "sdp_kernel", spread=True)
@native("torch.profiler", "record_function profile", spread=True)
@native("torch.cuda", "device stream", spread=True)
def no_effect(m: AbstractMachine, /, *args: Value, **kwargs: Value) -> Value:
    return Context()


@native("torch._shapesafe", "is_script")
def is_script(m: AbstractMachine) -> Value:
    return m.log.is_script
