"""Operators that reduce axes, or run along one."""

from shapesafe.spec.conditions import at_least, at_most
from shapesafe.static.rules.accidental_broadcast import warn_if_outer_broadcast
from shapesafe.static.rules.arguments import (
    parts_of,
    read_dtype,
    read_flag,
    read_ints,
    read_length,
    read_size,
    read_tensor,
    reshaped,
    shape_text,
    sizes_of,
)
from shapesafe.static.rules.axes import (
    check_dims,
    locate,
    locate_all,
    require_elements,
)
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.naming import function, function_and_method, short_name
from shapesafe.static.rules.pointwise import arithmetic
from shapesafe.static.rules.promotion import (
    INEXACT,
    map_dtype,
    restrict,
    restrict_unless_empty,
    to_accumulator,
    to_floating,
    to_real,
)
from shapesafe.static.values import (
    FLOATING,
    INT64,
    UNKNOWN,
    Axes,
    DType,
    NamedResult,
    OpenShape,
    Shape,
    TensorValue,
    Value,
    is_size,
    shape_of,
)


def reduced(
    call: OperatorCall,
    tensor: TensorValue,
    dim: Value,
    keepdim: Value,
    *,
    needs_elements: bool = False,
) -> Shape:
    """The shape without these axes, or with 1 for each. No dim, or `()`, means all of them."""
    try:
        keep, dims = read_flag(keepdim), () if dim is None else read_ints(dim)
        parts, positions = locate_all(call, tensor.shape, dims)
    except NotUnderstood:
        return OpenShape.unknown()
    positions = positions or list(range(len(parts)))
    for position, part in enumerate(parts):
        if needs_elements and position in positions and is_size(part):
            require_elements(call, part)
    if not keep:
        return shape_of(part for position, part in enumerate(parts) if position not in positions)
    ones = (Axes() if isinstance(part, Axes) else 1 for part in parts)
    pairs = enumerate(zip(parts, ones, strict=True))
    return shape_of(one if position in positions else part for position, (part, one) in pairs)


@function_and_method("sum nansum prod")
def total(
    call: OperatorCall,
    input: Value,
    dim: Value = None,
    keepdim: Value = False,
    *,
    dtype: Value = None,
) -> Value:
    tensor = read_tensor(input)
    kind = read_dtype(dtype, to_accumulator(tensor.dtype))
    result = call.result(reduced(call, tensor, dim, keepdim), kind, tensor)
    warn_if_outer_broadcast(call, tensor, result)
    return result


@function_and_method("mean nanmean")
def mean(
    call: OperatorCall,
    input: Value,
    dim: Value = None,
    keepdim: Value = False,
    *,
    dtype: Value = None,
) -> Value:
    tensor = read_tensor(input)
    kind = restrict(call, read_dtype(dtype, tensor.dtype), INEXACT)
    return total(call, tensor, dim, keepdim, dtype=kind or UNKNOWN)


@function_and_method("std var")
def spread(
    call: OperatorCall,
    input: Value,
    dim: Value = None,
    unbiased: Value = True,
    keepdim: Value = False,
    *,
    correction: Value = None,
) -> TensorValue:
    tensor = read_tensor(input)
    shape = reduced(call, tensor, None if isinstance(dim, bool) else dim, keepdim)
    return call.result(shape, to_real(restrict(call, tensor.dtype, INEXACT)), tensor)


@function("std_mean var_mean")
def spread_and_mean(
    call: OperatorCall,
    input: Value,
    dim: Value = None,
    unbiased: Value = True,
    keepdim: Value = False,
    *,
    correction: Value = None,
) -> Value:
    result = spread(call, input, dim, unbiased, keepdim)
    return result, reshaped(call, read_tensor(input), result.shape)


@function_and_method("all any")
def all_(call: OperatorCall, input: Value, dim: Value = None, keepdim: Value = False) -> Value:
    tensor = read_tensor(input)
    shape = tensor.shape if dim in ((), []) else reduced(call, tensor, dim, keepdim)
    dtype = map_dtype(tensor.dtype, lambda name: name if name == "uint8" else "bool")
    return call.result(shape, dtype, tensor)


@function_and_method("count_nonzero")
def count_nonzero(call: OperatorCall, input: Value, dim: Value = None) -> Value:
    tensor = read_tensor(input)
    return call.result(reduced(call, tensor, dim, False), INT64, tensor)


@function_and_method("hash_tensor")
def hash_tensor(
    call: OperatorCall, input: Value, dim: Value = None, *, keepdim: Value = False, mode: Value = 0
) -> Value:
    tensor = read_tensor(input)
    return call.result(reduced(call, tensor, dim, keepdim), DType.named("uint64"), tensor)


@function_and_method("logsumexp")
@function("special.logsumexp")
def logsumexp(call: OperatorCall, input: Value, dim: Value, keepdim: Value = False) -> Value:
    tensor = read_tensor(input)
    return call.result(reduced(call, tensor, dim, keepdim), to_floating(call, tensor.dtype), tensor)


@function_and_method("amax amin")
def amax(
    call: OperatorCall, input: Value, dim: Value = None, keepdim: Value = False
) -> TensorValue:
    tensor = read_tensor(input)
    shape = reduced(call, tensor, dim, keepdim, needs_elements=True)
    return call.result(shape, tensor.dtype, tensor)


@function_and_method("aminmax")
def aminmax(
    call: OperatorCall, input: Value, *, dim: Value = None, keepdim: Value = False
) -> Value:
    return NamedResult.of(min=amax(call, input, dim, keepdim), max=amax(call, input, dim, keepdim))


@function_and_method("argmax argmin")
def argmax(call: OperatorCall, input: Value, dim: Value = None, keepdim: Value = False) -> Value:
    values = amax(call, input, dim, keepdim)
    return call.result(values.shape, INT64, values)


def with_indices(call: OperatorCall, values: TensorValue) -> NamedResult:
    return NamedResult.of(values=values, indices=call.result(values.shape, INT64, values))


@function_and_method("max min")
def extreme(
    call: OperatorCall,
    input: Value,
    dim: Value = None,
    keepdim: Value = False,
    *,
    other: Value = None,
) -> Value:
    if other is not None or isinstance(dim, TensorValue):
        return arithmetic(call, input, dim if other is None else other)
    if dim is UNKNOWN:
        raise NotUnderstood
    values = amax(call, input, dim, keepdim)
    return values if dim is None else with_indices(call, values)


@function_and_method("median nanmedian")
def median(call: OperatorCall, input: Value, dim: Value = None, keepdim: Value = False) -> Value:
    return (
        reshaped(call, read_tensor(input), ()) if dim is None else mode(call, input, dim, keepdim)
    )


@function_and_method("mode")
def mode(call: OperatorCall, input: Value, dim: Value = -1, keepdim: Value = False) -> Value:
    return with_indices(call, amax(call, input, dim, keepdim))


@function_and_method("kthvalue")
def kthvalue(
    call: OperatorCall, input: Value, k: Value, dim: Value = -1, keepdim: Value = False
) -> Value:
    size, rank = locate(call, read_tensor(input).shape, dim).size, read_size(call, k)
    message = f"{call.subject} cannot take value number {k} of {size}"
    for condition in (at_least(rank, 1), at_most(rank, size)):
        call.require(condition, "shape", message, domain=True)
    return mode(call, input, dim, keepdim)


@function_and_method("quantile nanquantile")
def quantile(
    call: OperatorCall,
    input: Value,
    q: Value,
    dim: Value = None,
    keepdim: Value = False,
    **options: Value,
) -> Value:
    tensor = read_tensor(input)
    levels = () if isinstance(q, int | float) else sizes_of(read_tensor(q))
    if len(levels) > 1:
        call.fail(
            "shape", f"{call.subject} needs q with at most 1 axis, got {shape_text(call, levels)}"
        )
    if 0 in parts_of(tensor.shape):
        require_elements(call, 0)
    shape = shape_of([*levels, *parts_of(reduced(call, tensor, dim, keepdim))])
    return call.result(shape, restrict(call, tensor.dtype, FLOATING), tensor)


@function_and_method("cumsum cumprod")
def cumsum(call: OperatorCall, input: Value, dim: Value, *, dtype: Value = None) -> Value:
    tensor = read_tensor(input)
    check_dims(call, tensor, dim)
    return call.result(tensor.shape, read_dtype(dtype, to_accumulator(tensor.dtype)), tensor)


@function_and_method("softmax log_softmax logcumsumexp")
@function("special.softmax special.log_softmax")
def softmax(call: OperatorCall, input: Value, dim: Value, dtype: Value = None) -> Value:
    tensor = read_tensor(input)
    check_dims(call, tensor, dim)
    result = restrict_unless_empty(call, read_dtype(dtype, tensor.dtype), INEXACT, tensor)
    return call.result(tensor.shape, result, tensor)


@function_and_method("cummax cummin")
def cummax(call: OperatorCall, input: Value, dim: Value) -> Value:
    tensor = read_tensor(input)
    # `dim` goes unchecked for an empty tensor, and in older versions of torch for a scalar.
    if (0 not in parts_of(tensor.shape) and tensor.rank != 0) or short_name(call) == "sort":
        check_dims(call, tensor, dim)
    return with_indices(call, reshaped(call, tensor, tensor.shape))


@function_and_method("sort")
def sort(
    call: OperatorCall,
    input: Value,
    dim: Value = -1,
    descending: Value = False,
    *,
    stable: Value = False,
) -> Value:
    return cummax(call, input, dim)


@function_and_method("argsort")
def argsort(
    call: OperatorCall,
    input: Value,
    dim: Value = -1,
    descending: Value = False,
    *,
    stable: Value = False,
) -> Value:
    tensor = read_tensor(input)
    check_dims(call, tensor, dim)
    return call.result(tensor.shape, INT64, tensor)


@function_and_method("msort")
def msort(call: OperatorCall, input: Value) -> Value:
    tensor = read_tensor(input)
    return reshaped(call, tensor, tensor.shape)


@function_and_method("topk")
def topk(
    call: OperatorCall,
    input: Value,
    k: Value,
    dim: Value = -1,
    largest: Value = True,
    sorted: Value = True,
) -> Value:
    tensor, taken = read_tensor(input), read_length(call, k, "k")
    axis = locate(call, tensor.shape, dim)
    message = f"{call.subject} cannot take the top {taken} of {axis.size}"
    call.require(at_most(taken, axis.size), "shape", message, domain=True)
    return with_indices(call, reshaped(call, tensor, axis.replaced(taken)))
