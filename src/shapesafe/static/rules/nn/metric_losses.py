"""Losses on pairs and triplets of rows."""

from shapesafe.static.rules.arguments import read_tensor, shape_text
from shapesafe.static.rules.axes import locate
from shapesafe.static.rules.broadcasting import broadcast
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.nn.operands import (
    expect_rank,
    full_precision,
    functional,
)
from shapesafe.static.rules.nn.reduction import keeps_shape, reduced
from shapesafe.static.rules.promotion import (
    promote,
    to_floating,
    to_real,
)
from shapesafe.static.values import TensorValue, Value


def _same_rank(call: OperatorCall, *values: Value) -> list[TensorValue]:
    tensors = [full_precision(call, value) for value in values]
    if len({tensor.rank for tensor in tensors} - {None}) > 1:
        got = ", ".join(shape_text(call, tensor.shape) for tensor in tensors)
        call.fail("shape", f"{call.subject} expects tensors with equally many axes, got {got}")
    return tensors


@functional("margin_ranking_loss")
def margin_ranking_loss(
    call: OperatorCall,
    input1: Value,
    input2: Value,
    target: Value,
    margin: Value = None,
    size_average: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
) -> TensorValue:
    tensors = _same_rank(call, input1, input2, target)
    shape = broadcast(call, *(tensor.shape for tensor in tensors))
    keep = keeps_shape(reduction, size_average, reduce)
    return reduced(call, keep, shape, to_floating(call, promote(call, *tensors)), *tensors)


@functional("cosine_embedding_loss")
def cosine_embedding_loss(
    call: OperatorCall,
    input1: Value,
    input2: Value,
    target: Value,
    margin: Value = None,
    size_average: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
) -> TensorValue:
    (x, y), signs = _same_rank(call, input1, input2), read_tensor(target)
    expect_rank(call, signs, (0, 1) if x.rank not in (1, 2) else (x.rank - 1,), "a target")
    expect_rank(call, x, (1, 2))
    rows = locate(call, broadcast(call, x.shape, y.shape), -1).replaced()
    shape = broadcast(call, rows, signs.shape)
    call.common_device(x, signs)
    keep = keeps_shape(reduction, size_average, reduce)
    return reduced(call, keep, shape, to_floating(call, promote(call, x, y)), x, y)


def _triplet(call: OperatorCall, keep: bool | None, *values: Value) -> TensorValue:
    anchor, *others = tensors = _same_rank(call, *values)
    pairs = (broadcast(call, anchor.shape, other.shape) for other in others)
    shape = broadcast(call, *(locate(call, pair, -1).replaced() for pair in pairs))
    dtype = to_real(to_floating(call, promote(call, *tensors)))
    return reduced(call, keep, shape, dtype, *tensors)


@functional("triplet_margin_loss")
def triplet_margin_loss(
    call: OperatorCall,
    anchor: Value,
    positive: Value,
    negative: Value,
    margin: Value = None,
    p: Value = None,
    eps: Value = None,
    swap: Value = None,
    size_average: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
) -> TensorValue:
    return _triplet(call, keeps_shape(reduction, size_average, reduce), anchor, positive, negative)


@functional("triplet_margin_with_distance_loss")
def triplet_margin_with_distance_loss(
    call: OperatorCall,
    anchor: Value,
    positive: Value,
    negative: Value,
    *,
    distance_function: Value = None,
    margin: Value = None,
    swap: Value = None,
    reduction: Value = "mean",
) -> TensorValue:
    keep = keeps_shape(reduction)
    if distance_function is None:
        return _triplet(call, keep, anchor, positive, negative)
    if keep is not False:
        raise NotUnderstood
    return TensorValue((), device=call.common_device(*_same_rank(call, anchor, positive, negative)))
