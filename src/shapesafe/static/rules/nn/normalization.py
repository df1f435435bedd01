"""Batch, instance, group and layer norms. Each keeps its input's shape."""

from shapesafe.spec.conditions import divisible
from shapesafe.spec.sizes import Size, product
from shapesafe.static.rules.arguments import read_int, read_parts, shape_text
from shapesafe.static.rules.autocast import HALVES
from shapesafe.static.rules.axes import locate, split_last
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.rules.nn.operands import (
    assume_nonempty,
    expect_rank,
    expect_shape,
    expect_size,
    full_precision,
    functional,
    helper,
    if_floating,
    is_empty,
    per_axis,
    present,
    read_input,
    read_optional,
)
from shapesafe.static.rules.promotion import INEXACT, restrict, restrict_unless_empty
from shapesafe.static.rules.wording import size_text
from shapesafe.static.values import FLOATING, Axes, DType, TensorValue, Value


def _tensors(*values: Value) -> list[TensorValue]:
    return present(*map(read_optional, values))


def _result(call: OperatorCall, x: TensorValue, parameters: list[TensorValue]) -> TensorValue:
    """Parameters have the input's dtype, or are float32 beside half precision."""
    if is_empty(x):
        return call.result(x.shape, x.dtype, x, *parameters)
    dtype = restrict_unless_empty(call, x.dtype, FLOATING, x)
    for parameter in parameters if call.autocast is None else ():
        if dtype and parameter.dtype:
            fitting = parameter.dtype.members
            fitting |= HALVES if "float32" in fitting else frozenset()
            if not dtype.members & fitting:
                call.fail(
                    "dtype",
                    f"{call.subject} holds {parameter.dtype} weights, but got {dtype}; "
                    "convert one with `.to(dtype)`",
                )
            dtype = DType(dtype.members & fitting, dtype.variable)
    return call.result(x.shape, dtype, x, *parameters)


def _channels(call: OperatorCall, x: TensorValue) -> Size:
    split_last(call, x, 2)
    return locate(call, x.shape, 1).size


def _one_each(call: OperatorCall, x: TensorValue, channels: Size, rows: list[TensorValue]) -> None:
    for row in rows:
        if row.sizes is not None and product(row.sizes) != channels:
            assume_nonempty(call, x)
            expect_size(call, channels, product(row.sizes), "channels")


def _require_spread(call: OperatorCall, x: TensorValue, values: Size, where: str) -> None:
    if values == 1:
        got = shape_text(call, x.shape)
        call.fail("shape", f"{call.subject} needs more than one value {where}, got {got}")


@functional("batch_norm")
def batch_norm(
    call: OperatorCall,
    input: Value,
    running_mean: Value,
    running_var: Value,
    weight: Value = None,
    bias: Value = None,
    training: Value = False,
    momentum: Value = None,
    eps: Value = None,
) -> TensorValue:
    x, rows = read_input(call, input), _tensors(running_mean, running_var, weight, bias)
    if not is_empty(x):
        _one_each(call, x, _channels(call, x), rows)
    if training is True and x.sizes:
        _require_spread(call, x, product([x.sizes[0], *x.sizes[2:]]), "per channel in training")
    return _result(call, x, rows)


@functional("instance_norm")
def instance_norm(
    call: OperatorCall,
    input: Value,
    running_mean: Value = None,
    running_var: Value = None,
    weight: Value = None,
    bias: Value = None,
    use_input_stats: Value = True,
    momentum: Value = None,
    eps: Value = None,
) -> TensorValue:
    x, rows = read_input(call, input), _tensors(running_mean, running_var, weight, bias)
    channels = _channels(call, x)
    if use_input_stats is True and x.sizes:
        _require_spread(call, x, product(x.sizes[2:]), "in each channel")
    if not is_empty(x):
        for row in rows:
            expect_rank(call, row, (0, 1), "weights and statistics")
        _one_each(call, x, channels, rows)
    call.common_device(x, *rows)
    return _result(call, x, _tensors(weight, bias))


@helper("instance_norm")
def instance_norm_layer(
    call: OperatorCall, input: Value, axes: Value, running_mean: Value, weight: Value
) -> TensorValue:
    """Unlike the function, the layer also takes an input with no batch axis."""
    x, rows, count = read_input(call, input), _tensors(running_mean, weight), read_int(axes)
    expect_rank(call, x, (count + 1, count + 2))
    _, (channels, *sizes) = split_last(call, x, count + 1)
    if running_mean is None:
        _require_spread(call, x, product(sizes), "in each channel")
    if not is_empty(x):
        _one_each(call, x, channels, rows)
    call.common_device(x, *rows)
    return _result(call, x, _tensors(weight))


@functional("group_norm")
def group_norm(
    call: OperatorCall,
    input: Value,
    num_groups: Value,
    weight: Value = None,
    bias: Value = None,
    eps: Value = None,
) -> TensorValue:
    x, rows = full_precision(call, input), _tensors(weight, bias)
    channels, (groups,) = _channels(call, x), per_axis(call, num_groups, 1, "number of groups")
    for row in rows:
        expect_rank(call, row, (1,), "a weight and a bias")
    _one_each(call, x, channels, rows)
    call.require(
        divisible(channels, groups),
        "shape",
        lambda: (
            f"{call.subject} cannot split {size_text(call, channels)} channels "
            f"into {size_text(call, groups)} groups"
        ),
        domain=True,
    )
    return _result(call, x, rows)


def _check_last_axes(
    call: OperatorCall, x: TensorValue, normalized_shape: Value, parameters: list[TensorValue]
) -> None:
    parts = read_parts(call, normalized_shape)
    wanted = [part for part in parts if not isinstance(part, Axes)]
    if len(wanted) < len(parts):
        return
    if len(wanted) == 1 and x.rank != 0:
        expect_size(call, split_last(call, x, 1)[1][0], wanted[0], "features")
    else:
        expect_shape(call, x.shape, [Axes(), *wanted], "an input")
    for parameter in parameters:
        expect_shape(call, parameter.shape, wanted, "a weight and a bias")


@functional("layer_norm", in_torch=True)
def layer_norm(
    call: OperatorCall,
    input: Value,
    normalized_shape: Value,
    weight: Value = None,
    bias: Value = None,
    eps: Value = None,
    cudnn_enable: Value = None,
) -> TensorValue:
    x, parameters = full_precision(call, input), _tensors(weight, bias)
    _check_last_axes(call, x, normalized_shape, parameters)
    return _result(call, x, parameters)


@functional("rms_norm", in_torch=True)
def rms_norm(
    call: OperatorCall,
    input: Value,
    normalized_shape: Value,
    weight: Value = None,
    eps: Value = None,
) -> TensorValue:
    x, parameters = full_precision(call, input), _tensors(weight)
    _check_last_axes(call, x, normalized_shape, parameters)
    dtype = restrict(call, x.dtype, INEXACT)
    if (
        dtype
        and dtype.exact
        and any(not p.dtype or p.dtype.exact != dtype.exact for p in parameters)
    ):
        dtype = None  # Older versions of torch promote it with the weight's.
    return call.result(x.shape, dtype, x, *parameters)


@functional("local_response_norm")
def local_response_norm(
    call: OperatorCall, input: Value, size: Value, alpha: Value = 0, beta: Value = 0, k: Value = 0
) -> TensorValue:
    x = full_precision(call, input)
    split_last(call, x, 3)
    return call.result(x.shape, if_floating(x.dtype), x)
