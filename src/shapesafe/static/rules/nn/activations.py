"""Activations that look at an axis or that autocast changes. The rest are in `functional.pyi`."""

from shapesafe.spec.conditions import any_of, divisible, equal
from shapesafe.static.rules.arguments import read_dtype, shape_text
from shapesafe.static.rules.axes import check_dims, locate
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.rules.nn.operands import (
    expect_rank,
    floating,
    full_precision,
    functional,
    low_precision,
    read_input,
)
from shapesafe.static.rules.promotion import INEXACT, restrict, restrict_unless_empty, same_dtype
from shapesafe.static.rules.wording import size_text
from shapesafe.static.values import FLOATING, TensorValue, Value


@functional("softmax softmin log_softmax")
def softmax(
    call: OperatorCall, input: Value, dim: Value = None, _stacklevel: Value = 3, dtype: Value = None
) -> TensorValue:
    x = full_precision(call, input)
    check_dims(call, x, dim)
    result = restrict_unless_empty(call, read_dtype(dtype, x.dtype), FLOATING, x)
    return call.result(x.shape, result, x)


@functional("gumbel_softmax")
def gumbel_softmax(
    call: OperatorCall,
    logits: Value,
    tau: Value = 1,
    hard: Value = False,
    eps: Value = 0,
    dim: Value = -1,
) -> TensorValue:
    y = softmax(call, logits, dim)
    if isinstance(tau, int | float):
        return y
    return call.result(y.shape, None, y, tau)


@functional("softplus")
def softplus(
    call: OperatorCall, input: Value, beta: Value = 1, threshold: Value = 20
) -> TensorValue:
    x = full_precision(call, input)
    return call.result(x.shape, floating(call, x), x)


@functional("normalize")
def normalize(
    call: OperatorCall,
    input: Value,
    p: Value = 2,
    dim: Value = 1,
    eps: Value = 0,
    out: Value = None,
) -> TensorValue:
    x = full_precision(call, input)
    check_dims(call, x, dim)
    return call.result(x.shape, restrict(call, x.dtype, INEXACT), x)


@functional("glu")
def glu(call: OperatorCall, input: Value, dim: Value = -1) -> TensorValue:
    x = read_input(call, input)
    axis = locate(call, x.shape, dim, scalar=False)
    call.require(
        divisible(axis.size, 2),
        "shape",
        lambda: f"{call.subject} cannot halve an axis of size {size_text(call, axis.size)}",
    )
    return call.result(axis.replaced(axis.size // 2), floating(call, x), x)


@functional("prelu", in_torch=True)
def prelu(call: OperatorCall, input: Value, weight: Value) -> TensorValue:
    x, slopes = low_precision(call, input), low_precision(call, weight)
    expect_rank(call, slopes, (0, 1), "a weight")
    count, channels = slopes.size(0), 1 if x.rank in (0, 1) else x.size(1)
    if count is not None and channels is not None and not call.decide(equal(count, 1)):
        fits = equal(channels, count)
        call.require(
            fits if call.decide(equal(count, 1)) is False else any_of(fits, equal(count, 1)),
            "shape",
            lambda: (
                f"{call.subject} expects {size_text(call, count)} channels on axis 1, "
                f"got {shape_text(call, x.shape)}"
            ),
        )
    return call.result(x.shape, restrict(call, same_dtype(call, x, slopes), FLOATING), x, slopes)
