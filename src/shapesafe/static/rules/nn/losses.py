"""Losses that compare tensors element by element."""

from dataclasses import replace

from shapesafe.spec.conditions import Condition, all_of, any_of, equal, greater
from shapesafe.spec.sizes import Size
from shapesafe.static.rules.arguments import number_kind, read_tensor, shape_text
from shapesafe.static.rules.axes import locate
from shapesafe.static.rules.broadcasting import broadcast, require_expands
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.rules.nn.operands import (
    expect_shape,
    floating,
    full_precision,
    functional,
    if_floating,
    present,
    read_optional,
)
from shapesafe.static.rules.nn.reduction import keeps_shape, reduced
from shapesafe.static.rules.promotion import (
    INEXACT,
    promote,
    promote_types,
    restrict,
    same_dtype,
)
from shapesafe.static.values import FLOATING, DType, Shape, TensorValue, Value


def _compared(call: OperatorCall, x: TensorValue, target: TensorValue) -> Shape:
    """Input and target broadcast, but if both must stretch the loss is not the one meant."""
    shape = broadcast(call, x.shape, target.shape)
    if x.sizes is not None and target.sizes is not None and isinstance(shape, tuple):
        stretched = [
            any_of(
                *(
                    greater(full, 1)
                    for axis, full in enumerate(shape, -len(shape))
                    if side.size(axis) in (None, 1)
                )
            )
            for side in (x, target)
        ]
        call.warn(
            "broadcast",
            lambda: (
                f"{call.subject} broadcasts {shape_text(call, x.shape)} and "
                f"{shape_text(call, target.shape)} to {shape_text(call, shape)}, comparing every "
                "input with every target; give them one shape"
            ),
            any_of(all_of(*stretched), _is_square_against_line(x.sizes, target.sizes)),
        )
    return shape


def _is_square_against_line(one: tuple[Size, ...], other: tuple[Size, ...]) -> Condition:
    """As `[batch]` against `[batch, batch]`, which an earlier `[batch] + [batch, 1]` has made."""
    for square, line in ((one, other), (other, one)):
        match square:
            case (n, m) if n == m and not isinstance(n, int) and line in ((n,), (n, 1)):
                return greater(n, 1)
    return False


def _mixed(call: OperatorCall, *tensors: TensorValue) -> DType | None:
    """The promoted dtype, where losses agree on it: some widen a tensor of no axes, some do not."""
    dtype = promote(call, *tensors)
    return if_floating(dtype) if dtype == promote_types(*(t.dtype for t in tensors)) else None


def _regression(
    call: OperatorCall, input: Value, target: Value, weight: Value, keep: bool | None
) -> TensorValue:
    x, y, scale = full_precision(call, input), full_precision(call, target), read_optional(weight)
    shape = _compared(call, x, y)
    if scale:
        expect_shape(call, scale.shape, x.shape, "a weight")
    operands = present(x, y, scale)
    return reduced(call, keep, shape, _mixed(call, *operands), *operands)


@functional("mse_loss l1_loss")
def mse_loss(
    call: OperatorCall,
    input: Value,
    target: Value,
    size_average: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
    weight: Value = None,
) -> TensorValue:
    return _regression(call, input, target, weight, keeps_shape(reduction, size_average, reduce))


@functional("smooth_l1_loss")
def smooth_l1_loss(
    call: OperatorCall,
    input: Value,
    target: Value,
    size_average: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
    beta: Value = None,
) -> TensorValue:
    return _regression(call, input, target, None, keeps_shape(reduction, size_average, reduce))


@functional("huber_loss")
def huber_loss(
    call: OperatorCall,
    input: Value,
    target: Value,
    reduction: Value = "mean",
    delta: Value = None,
    weight: Value = None,
) -> TensorValue:
    loss = _regression(call, input, target, weight, keeps_shape(reduction))
    # With mixed dtypes, some kernels keep the input's and others promote.
    is_plain = loss.dtype == full_precision(call, input).dtype
    return loss if is_plain else replace(loss, dtype=None)


@functional("kl_div")
def kl_div(
    call: OperatorCall,
    input: Value,
    target: Value,
    size_average: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
    log_target: Value = None,
) -> TensorValue:
    floating(call, read_tensor(target), "a target")
    return _regression(call, input, target, None, keeps_shape(reduction, size_average, reduce))


@functional("poisson_nll_loss")
def poisson_nll_loss(
    call: OperatorCall,
    input: Value,
    target: Value,
    log_input: Value = None,
    full: Value = None,
    size_average: Value = None,
    eps: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
) -> TensorValue:
    return _regression(call, input, target, None, keeps_shape(reduction, size_average, reduce))


@functional("hinge_embedding_loss")
def hinge_embedding_loss(
    call: OperatorCall,
    input: Value,
    target: Value,
    margin: Value = None,
    size_average: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
) -> TensorValue:
    x, y = full_precision(call, input), read_tensor(target)
    keep, shape = keeps_shape(reduction, size_average, reduce), _compared(call, x, y)
    call.common_device(x, y)
    return reduced(call, keep, shape, if_floating(x.dtype), x)


@functional("soft_margin_loss")
def soft_margin_loss(
    call: OperatorCall,
    input: Value,
    target: Value,
    size_average: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
) -> TensorValue:
    x, y = full_precision(call, input), read_tensor(target)
    require_expands(call, y.shape, x.shape, "a target")
    keep = keeps_shape(reduction, size_average, reduce)
    return reduced(call, keep, x.shape, restrict(call, x.dtype, INEXACT), x, y)


@functional("gaussian_nll_loss")
def gaussian_nll_loss(
    call: OperatorCall,
    input: Value,
    target: Value,
    var: Value,
    full: Value = None,
    eps: Value = None,
    reduction: Value = "mean",
) -> TensorValue:
    x, y = full_precision(call, input), full_precision(call, target)
    spread = x if number_kind(var) else full_precision(call, var)
    if x.sizes is not None and spread.sizes is not None:
        _check_variance(call, x.sizes, spread.sizes)
    shape = _compared(call, x, y)
    return reduced(call, keeps_shape(reduction), shape, _mixed(call, x, y, spread), x, y, spread)


def _check_variance(call: OperatorCall, sizes: tuple[Size, ...], spread: tuple[Size, ...]) -> None:
    """It has the input's shape, or lacks the last axis, or has a 1 in place of one axis."""
    choices = [sizes, sizes[:-1], *((*sizes[:i], 1, *sizes[i + 1 :]) for i in range(len(sizes)))]
    fits = (all_of(*map(equal, choice, spread)) for choice in choices if len(choice) == len(spread))
    if 0 not in spread and call.decide(any_of(*fits)) is False:
        expect_shape(call, spread, sizes, "a variance")


def _binary(
    call: OperatorCall, input: Value, target: Value, *weights: Value
) -> tuple[TensorValue, TensorValue, list[TensorValue]]:
    x, y = full_precision(call, input), full_precision(call, target)
    expect_shape(call, y.shape, x.shape, "a target")
    scales = present(*map(read_optional, weights))
    for scale in scales:
        require_expands(call, scale.shape, x.shape, "a weight")
    if y.dtype and y.dtype.members.isdisjoint(INEXACT.members):
        advice = "convert it with `.float()`"
        call.fail(
            "dtype", f"{call.subject} expects a floating-point target, got {y.dtype}; {advice}"
        )
    return x, y, scales


@functional("binary_cross_entropy")
def binary_cross_entropy(
    call: OperatorCall,
    input: Value,
    target: Value,
    weight: Value = None,
    size_average: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
) -> TensorValue:
    x, y, scales = _binary(call, input, target, weight)
    if isinstance(call.autocast, DType) and x.device and x.device.kind == "cuda":
        advice = "use `binary_cross_entropy_with_logits` or `BCEWithLogitsLoss`"
        call.fail("dtype", f"{call.subject} refuses to run under CUDA's autocast; {advice}")
    dtype = restrict(call, same_dtype(call, x, y), FLOATING)
    keep = keeps_shape(reduction, size_average, reduce)
    return reduced(call, keep, x.shape, dtype, x, y, *scales)


@functional("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    call: OperatorCall,
    input: Value,
    target: Value,
    weight: Value = None,
    size_average: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
    pos_weight: Value = None,
) -> TensorValue:
    x, y, scales = _binary(call, input, target, weight, pos_weight)
    floating(call, x)
    keep = keeps_shape(reduction, size_average, reduce)
    return reduced(call, keep, x.shape, restrict(call, y.dtype, INEXACT), x, y, *scales)


@functional("multilabel_soft_margin_loss")
def multilabel_soft_margin_loss(
    call: OperatorCall,
    input: Value,
    target: Value,
    weight: Value = None,
    size_average: Value = None,
    reduce: Value = None,
    reduction: Value = "mean",
) -> TensorValue:
    x = full_precision(call, input)
    operands = present(x, full_precision(call, target), read_optional(weight))
    floating(call, x)
    locate(call, x.shape, -1, scalar=False)
    whole = broadcast(call, *(tensor.shape for tensor in operands))
    shape = locate(call, whole, -1 if x.rank is None else x.rank - 1).replaced()
    keep = keeps_shape(reduction, size_average, reduce)
    return reduced(call, keep, shape, _mixed(call, *operands), *operands)
