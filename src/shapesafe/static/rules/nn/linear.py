"""Linear layers, and distances between rows."""

from shapesafe.static.rules.arguments import read_flag
from shapesafe.static.rules.axes import locate, split_last, with_rank
from shapesafe.static.rules.broadcasting import broadcast, require_expands
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.rules.nn.operands import (
    expect_rank,
    expect_shape,
    expect_size,
    floating,
    full_precision,
    functional,
    low_precision,
    present,
    read_optional,
)
from shapesafe.static.rules.promotion import promote, restrict, same_dtype, to_floating, to_real
from shapesafe.static.values import FLOATING, TensorValue, Value, shape_of


@functional("linear")
def linear(call: OperatorCall, input: Value, weight: Value, bias: Value = None) -> TensorValue:
    x, matrix, offset = low_precision(call, input), low_precision(call, weight), read_optional(bias)
    expect_rank(call, matrix, (1, 2), "a weight")
    batch, (features,) = split_last(call, x, 1)
    outputs, (inputs,) = split_last(call, matrix, 1)
    expect_size(call, features, inputs, "features")
    shape = shape_of([*batch, *outputs])
    if offset and matrix.rank == 2 and (offset.rank == 1 or x.rank == 2):
        require_expands(call, offset.shape, shape, "a bias")
    return call.result(shape, same_dtype(call, x, matrix), *present(x, matrix, offset))


@functional("bilinear", in_torch=True)
def bilinear(
    call: OperatorCall, input1: Value, input2: Value, weight: Value, bias: Value = None
) -> Value:
    x, y, cube = (full_precision(call, value) for value in (input1, input2, weight))
    offset = read_optional(bias)
    batch, (left,) = split_last(call, x, 1)
    _, (right,) = split_last(call, y, 1)
    outputs, wanted_left, wanted_right = with_rank(call, cube, 3, "a weight")
    expect_size(call, left, wanted_left, "features in its first input")
    expect_size(call, right, wanted_right, "features in its second input")
    expect_shape(call, y.shape, [*batch, right], "a second input")
    shape = shape_of([*batch, outputs])
    if offset:
        expect_size(call, locate(call, offset.shape, 0, scalar=False).size, outputs, "biases")
        shape = broadcast(call, shape, offset.shape)
    return call.result(shape, same_dtype(call, x, y, cube), *present(x, y, cube, offset))


@functional("cosine_similarity", in_torch=True)
def cosine_similarity(
    call: OperatorCall, x1: Value, x2: Value, dim: Value = 1, eps: Value = None
) -> TensorValue:
    x, y = full_precision(call, x1), full_precision(call, x2)
    shape = locate(call, broadcast(call, x.shape, y.shape), dim).replaced()
    return call.result(shape, restrict(call, promote(call, x, y), FLOATING), x, y)


@functional("pairwise_distance", in_torch=True)
def pairwise_distance(
    call: OperatorCall,
    x1: Value,
    x2: Value,
    p: Value = 2,
    eps: Value = None,
    keepdim: Value = False,
) -> TensorValue:
    x, y = full_precision(call, x1), full_precision(call, x2)
    axis = locate(call, broadcast(call, x.shape, y.shape), -1)
    shape = axis.replaced(1) if read_flag(keepdim) else axis.replaced()
    return call.result(shape, to_real(to_floating(call, promote(call, x, y))), x, y)


@functional("pdist", in_torch=True)
def pdist(call: OperatorCall, input: Value, p: Value = 2) -> TensorValue:
    x = full_precision(call, input)
    rows, _ = with_rank(call, x, 2)
    return call.result((rows * (rows - 1) // 2,), floating(call, x), x)
