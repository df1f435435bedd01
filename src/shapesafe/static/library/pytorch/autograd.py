"""`torch.autograd`: users' own `Function`s, `grad` and `Variable`."""

from dataclasses import replace

from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native, new_instance
from shapesafe.static.objects.definitions import ClassValue, Context, DictValue
from shapesafe.static.objects.heap import MISSING
from shapesafe.static.values import UNKNOWN, TensorValue, Value

FUNCTION = "torch.autograd.Function"
_CONTEXT = "torch.autograd.context.instance"


@native(FUNCTION, "apply", spread=True)
def apply(m: AbstractMachine, cls: Value, /, *args: Value, **kwargs: Value) -> Value:
    if not isinstance(cls, ClassValue):
        return UNKNOWN
    context = (new_instance(m, _CONTEXT),) if cls.find("setup_context") is MISSING else ()
    with m.within(Context((("grad_enabled", False),))):
        result = m.call(m.attribute(cls, "forward"), (*context, *args), kwargs)
    return tuple(map(_attached, result)) if isinstance(result, tuple) else _attached(result)


@native(_CONTEXT, "save_for_backward mark_dirty mark_non_differentiable", spread=True)
def keep_for_backward(m: AbstractMachine, context: Value, /, *tensors: Value) -> None:
    pass


def _attached(value: Value) -> Value:
    return replace(value, requires_grad=None) if isinstance(value, TensorValue) else value


@native("torch.autograd", "grad")
def grad(
    m: AbstractMachine, outputs: Value, inputs: Value, *args: Value, **options: Value
) -> Value:
    """Return a gradient for each input, with that input's type."""
    tensors = (inputs,) if isinstance(inputs, TensorValue) else m.iterate(inputs)
    may_differ = any(options.get(name) for name in ("allow_unused", "is_grads_batched"))
    if (
        len(args) > 3
        or may_differ
        or isinstance(inputs, DictValue)
        or not isinstance(tensors, tuple)
    ):
        return UNKNOWN
    return tuple(_attached(t) if isinstance(t, TensorValue) else UNKNOWN for t in tensors)


@native("torch.autograd", "Variable")
def variable(
    m: AbstractMachine, data: Value, requires_grad: Value = None, **options: Value
) -> Value:
    return data if requires_grad is None else _attached(data)
