"""Losses whose targets are classes."""

from dataclasses import replace
from typing import Final

from shapesafe.spec.conditions import equal
from shapesafe.spec.sizes import Size, product
from shapesafe.static.rules.arguments import read_tensor, shape_text, sizes_of
from shapesafe.static.rules.axes import locate, split_last
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.rules.nn.embedding import require_indices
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
from shapesafe.static.rules.nn.reduction import keeps_shape, reduced
from shapesafe.static.rules.promotion import promote_types, same_dtype
from shapesafe.static.values import (
    FLOATING,
    INT64,
    INTEGRAL,
    DType,
    OpenShape,
    Shape,
    TensorValue,
    Value,
    shape_of,
)

_CLASSES: Final = DType(frozenset({"int64", "uint8"}))


def _classes_and_rest(call: OperatorCall, x: TensorValue) -> tuple[Size, Shape]:
    """The classes are on axis 1, or on the only one."""
    if x.rank is None and x.size(1) is None:
        return call.unknown_size(), OpenShape.unknown()
    axis = locate(call, x.shape, 0 if x.rank in (0, 1) else 1, scalar=False)
    return axis.size, axis.replaced()


def _holds_probabilities(x: TensorValue, target: TensorValue) -> bool | None:
    if target.rank is not None and x.rank is not None and target.rank != x.rank:
        return False
    if target.dtype is None:
        return None if x.rank is None or target.rank is None or x.rank == 1 else True
    is_float = {name in FLOATING.members for name in target.dtype.members}
    return is_float.pop() if len(is_float) == 1 else None


def _class_loss(
    call: OperatorCall, input: Value, target: Value, weight: Value, keep: bool | None, soft: bool
) -> TensorValue:
    """With `soft`, the target may also give each class a probability."""
    x, y = full_precision(call, input), read_tensor(target)
    scale = None if weight is None else full_precision(call, weight)
    classes, shape = _classes_and_rest(call, x)
    dtype = floating(call, x)
    if scale and scale.sizes is not None:
        expect_size(call, classes, product(scale.sizes), "classes, one for each weight")
        if x.rank in (1, 2):
            expect_rank(call, scale, (0, 1), "class weights")
    probabilities = soft and _holds_probabilities(x, y)
    if probabilities:
        expect_shape(call, y.shape, x.shape, "probabilities")
        dtype = promote_types(*(tensor.dtype for tensor in present(x, y, scale)))
    elif probabilities is None:
        dtype = None
    else:
        if x.rank == y.rank == 1 and call.decide(equal(sizes_of(y)[0], 1)) is not False:
            sample = f"{shape_text(call, x.shape)} as the class scores of one sample"
            expect_size(call, sizes_of(y)[0], 1, f"target (it reads {sample})")
        else:
            advice = "it takes axis 1 of its input for the classes" if (x.rank or 0) > 2 else ""
            expect_shape(call, y.shape, shape, "targets", advice)
        require_indices(call, y, _CLASSES, "classes")
        shape = y.shape if isinstance(shape, OpenShape) and y.rank != 1 else shape
        if scale and dtype:
            dtype = same_dtype(call, replace(x, dtype=dtype), scale)
    return reduced(call, keep, shape, dtype, *present(x, y, scale))


@functional("cross_entropy")
def cross_entropy(
    call: OperatorCall,
    input: Value,
    target: Value,
    weight: Value = None,
    size_average: Value = None,
    ignore_index: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
    label_smoothing: Value = None,
) -> TensorValue:
    keep = keeps_shape(reduction, size_average, reduce)
    return _class_loss(call, input, target, weight, keep, soft=True)


@functional("nll_loss")
def nll_loss(
    call: OperatorCall,
    input: Value,
    target: Value,
    weight: Value = None,
    size_average: Value = None,
    ignore_index: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
) -> TensorValue:
    keep = keeps_shape(reduction, size_average, reduce)
    return _class_loss(call, input, target, weight, keep, soft=False)


@functional("linear_cross_entropy")
def linear_cross_entropy(
    call: OperatorCall,
    input: Value,
    linear_weight: Value,
    target: Value,
    *,
    linear_bias: Value = None,
    weight: Value = None,
    reduction: Value = "mean",
    ignore_index: Value = None,
    label_smoothing: Value = None,
    options: Value = None,
) -> TensorValue:
    x, table = low_precision(call, input), low_precision(call, linear_weight)
    offset = read_optional(linear_bias)
    split_last(call, table, 2)
    *outputs, inputs = sizes_of(table)
    expect_rank(call, x, (1, 2) if len(outputs) == 1 else (2,))
    batch, (features,) = split_last(call, x, 1)
    expect_size(call, features, inputs, "features")
    if offset:
        expect_shape(call, offset.shape, outputs, "a bias")
    shape, dtype = shape_of([*batch, *outputs]), same_dtype(call, x, table)
    logits = call.result(shape, dtype, *present(x, table, offset))
    return _class_loss(call, logits, target, weight, keeps_shape(reduction), soft=True)


@functional("multi_margin_loss")
def multi_margin_loss(
    call: OperatorCall,
    input: Value,
    target: Value,
    p: Value = None,
    margin: Value = None,
    weight: Value = None,
    size_average: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
) -> TensorValue:
    x, y, scale = full_precision(call, input), read_tensor(target), read_optional(weight)
    expect_rank(call, x, (0, 1, 2))
    expect_rank(call, y, (0, 1), "a target")
    require_indices(call, y, INT64, "classes")
    if x.sizes is not None:
        rows, classes = (1, 1, *x.sizes)[-2:]
        if y.sizes is not None:
            expect_size(call, product(y.sizes), rows, "targets")
        if scale and scale.sizes is not None:
            expect_rank(call, scale, (0, 1), "class weights")
            expect_size(call, classes, product(scale.sizes), "classes, one for each weight")
    keep = keeps_shape(reduction, size_average, reduce)
    return reduced(call, keep, y.shape, floating(call, x), *present(x, y, scale))


@functional("multilabel_margin_loss")
def multilabel_margin_loss(
    call: OperatorCall,
    input: Value,
    target: Value,
    size_average: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
) -> TensorValue:
    x, y = full_precision(call, input), read_tensor(target)
    expect_rank(call, x, (0, 1, 2))
    require_indices(call, y, INT64, "classes")
    if {x.shape, y.shape} != {(), (1,)}:
        expect_shape(call, y.shape, x.shape, "a target")
    keep = keeps_shape(reduction, size_average, reduce)
    return reduced(call, keep, locate(call, x.shape, -1).replaced(), floating(call, x), x, y)


@functional("ctc_loss")
def ctc_loss(
    call: OperatorCall,
    log_probs: Value,
    targets: Value,
    input_lengths: Value,
    target_lengths: Value,
    blank: Value = 0,
    reduction: Value = "mean",
    zero_infinity: Value = None,
) -> TensorValue:
    x, labels = full_precision(call, log_probs), read_tensor(targets)
    expect_rank(call, x, (2, 3))
    expect_rank(call, labels, (1, 2), "targets")
    keep = keeps_shape(reduction)
    if x.sizes is None:
        return reduced(call, keep, OpenShape.unknown(), floating(call, x), x)
    batch, classes = x.sizes[1:-1], x.sizes[-1]
    if isinstance(blank, int) and isinstance(classes, int) and not 0 <= blank < classes:
        call.fail("shape", f"{call.subject} got blank {blank}, but there are {classes} classes")
    for lengths in (input_lengths, target_lengths):
        if isinstance(lengths, tuple | list):
            expect_size(call, len(lengths), product(batch), "lengths, one for each sequence")
        elif isinstance(lengths, TensorValue) and lengths.sizes is not None:
            require_indices(call, lengths, INTEGRAL, "lengths")
            count = product(lengths.sizes)
            expect_size(call, count, product(batch), "lengths, one for each sequence")
    if labels.sizes and labels.rank == 2:
        expect_size(call, labels.sizes[0], product(batch), "rows of targets")
    return reduced(call, keep, batch, floating(call, x), x)
