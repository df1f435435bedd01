"""In-place operators. Each gives its receiver as it is afterwards."""

from dataclasses import replace

from shapesafe.static.rules.arguments import read_flag, read_shape, read_tensor
from shapesafe.static.rules.axes import with_rank
from shapesafe.static.rules.broadcasting import require_expands
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.rules.naming import function, function_and_method, method
from shapesafe.static.rules.promotion import INEXACT, restrict
from shapesafe.static.values import UNKNOWN, OpenShape, TensorValue, Value


def written(call: OperatorCall, target: TensorValue, *sources: Value) -> TensorValue:
    """The tensor after values computed from `sources` were stored in it."""
    if target.requires_grad or call.grad_enabled is False:
        return target
    tensors = [read_tensor(s) for s in sources if s is UNKNOWN or isinstance(s, TensorValue)]
    flag = call.gradient_flag(target.dtype, target, *tensors)
    return target if flag is target.requires_grad else replace(target, requires_grad=flag)


@method("zero_ random_ bernoulli_ geometric_ fill_diagonal_ share_memory_")
@function("zero_")
def refill(call: OperatorCall, input: Value, *args: Value, **kwargs: Value) -> Value:
    return read_tensor(input)


@method("normal_ uniform_ exponential_ cauchy_ log_normal_")
def resample(call: OperatorCall, input: Value, *args: Value, **kwargs: Value) -> Value:
    tensor = read_tensor(input)
    restrict(call, tensor.dtype, INEXACT)
    return tensor


@method("fill_")
def fill(call: OperatorCall, input: Value, value: Value) -> Value:
    if isinstance(value, TensorValue):
        with_rank(call, value, 0, "a value")
    return written(call, read_tensor(input), value)


@method("copy_")
def copy(call: OperatorCall, input: Value, other: Value, non_blocking: Value = False) -> Value:
    tensor = read_tensor(input)
    if isinstance(other, TensorValue):
        require_expands(call, other.shape, tensor.shape)
    return written(call, tensor, other)


@method("requires_grad_")
def set_requires_grad(call: OperatorCall, input: Value, requires_grad: Value = True) -> Value:
    tensor = read_tensor(input)
    flag = read_flag(requires_grad) if isinstance(requires_grad, int) else None
    if flag:
        restrict(call, tensor.dtype, INEXACT)
    return replace(tensor, requires_grad=flag)


@method("resize_")
def resize(call: OperatorCall, input: Value, *size: Value, memory_format: Value = None) -> Value:
    return replace(read_tensor(input), shape=read_shape(call, *size))


@function_and_method("resize_as_")
def resize_as(
    call: OperatorCall, input: Value, the_template: Value, *, memory_format: Value = None
) -> Value:
    return replace(read_tensor(input), shape=read_tensor(the_template).shape)


@method("set_")
def set_storage(call: OperatorCall, input: Value, *args: Value, **kwargs: Value) -> Value:
    return replace(read_tensor(input), shape=OpenShape.unknown())
