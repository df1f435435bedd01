"""Users' own `torch.autograd.Function`s."""

from dataclasses import replace

from shapesafe.static.machine.natives import native
from shapesafe.static.machine.state import Machine
from shapesafe.static.objects.callables import Context
from shapesafe.static.objects.heap import MISSING, ClassValue
from shapesafe.static.values import UNKNOWN, TensorValue, Value

FUNCTION = "torch.autograd.Function"


@native(FUNCTION, "apply", spread=True)
def apply(m: Machine, cls: Value, /, *args: Value, **kwargs: Value) -> Value:
    if not isinstance(cls, ClassValue):
        return UNKNOWN
    context = (UNKNOWN,) if cls.find("setup_context") is MISSING else ()
    with m.within(Context((("grad_enabled", False),))):
        result = m.call(m.attribute(cls, "forward"), (*context, *args), kwargs)
    return tuple(map(_attached, result)) if isinstance(result, tuple) else _attached(result)


def _attached(value: Value) -> Value:
    return replace(value, requires_grad=None) if isinstance(value, TensorValue) else value
