"""Small checks and conversions for the layers in `stubs/torch/nn`."""

from dataclasses import replace
from typing import Final

from shapesafe.spec.conditions import divisible, less
from shapesafe.static.rules.arguments import read_int, read_parts, read_size, read_tensor, read_text
from shapesafe.static.rules.call import OperatorCall, rule
from shapesafe.static.rules.naming import short_name
from shapesafe.static.rules.nn.operands import expect_rank, expect_shape, helper, read_input
from shapesafe.static.rules.wording import size_text
from shapesafe.static.values import SOME_STR, UNKNOWN, TensorValue, Value, is_size, shape_of

_COUNTS: Final = {"_single": 1, "_pair": 2, "_triple": 3, "_quadruple": 4}


@helper("per_axis")
def per_axis(call: OperatorCall, value: Value, axes: Value) -> Value:
    """An option as a layer stores it: `3` becomes `(3, 3)`. None and "same" stay as they are."""
    if isinstance(value, tuple | list):
        return tuple(value)
    if value is None or value == SOME_STR or isinstance(value, str):
        return value
    return (value,) * read_int(axes)


@rule(*(f"torch.nn.modules.utils.{name}" for name in _COUNTS))
def repeated(call: OperatorCall, x: Value) -> Value:
    if isinstance(x, tuple | list):
        return tuple(x)
    return (x,) * _COUNTS[short_name(call)] if x is None or is_size(x) else UNKNOWN


@helper("as_shape")
def as_shape(call: OperatorCall, value: Value) -> Value:
    return UNKNOWN if value is UNKNOWN else shape_of(read_parts(call, value))


@helper("recomputed")
def recomputed(call: OperatorCall, weight: Value) -> Value:
    """A weight that each call computes from others, which may be frozen by then."""
    return replace(read_tensor(weight), requires_grad=None)


@helper("require_divisible")
def require_divisible(
    call: OperatorCall, size: Value, size_name: Value, divisor: Value, divisor_name: Value
) -> None:
    whole, part = read_size(call, size), read_size(call, divisor)
    call.require(
        divisible(whole, part),
        "shape",
        lambda: (
            f"{call.subject} needs {size_name} ({size_text(call, whole)}) to be divisible by "
            f"{divisor_name} ({size_text(call, part)})"
        ),
        domain=True,
    )


@helper("require_less")
def require_less(
    call: OperatorCall, size: Value, size_name: Value, limit: Value, limit_name: Value
) -> None:
    small, large = read_size(call, size), read_size(call, limit)
    sizes = f"{size_name} ({size_text(call, small)}) below {limit_name} ({size_text(call, large)})"
    call.require(less(small, large), "shape", f"{call.subject} needs a {sizes}", domain=True)


@helper("require_rank")
def require_rank(call: OperatorCall, tensor: Value, *ranks: Value) -> None:
    expect_rank(call, read_input(call, tensor), [read_int(rank) for rank in ranks])


@helper("require_shape")
def require_shape(call: OperatorCall, tensor: Value, name: Value, shape: Value) -> None:
    if isinstance(tensor, TensorValue):
        expect_shape(call, tensor.shape, read_parts(call, shape), f"a {read_text(name)}")
