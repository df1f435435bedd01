"""Operators that search and count, many of them with a result whose size depends on the data."""

from shapesafe.spec.sizes import Size
from shapesafe.static.rules.arguments import (
    detached,
    number_kind,
    parts_of,
    read_flag,
    read_length,
    read_parts,
    read_sequence,
    read_tensor,
    reshaped,
    sizes_of,
)
from shapesafe.static.rules.axes import locate, require_same_shape, split_last, with_rank
from shapesafe.static.rules.broadcasting import broadcast
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.naming import function, function_and_method
from shapesafe.static.rules.pointwise import positions_of_nonzero
from shapesafe.static.rules.promotion import restrict
from shapesafe.static.rules.reshaping import regroup
from shapesafe.static.values import (
    BOOL,
    INT64,
    INTEGRAL,
    Axes,
    DType,
    NamedResult,
    TensorValue,
    Value,
    is_size,
    shape_of,
)


def _positions(call: OperatorCall, tensor: TensorValue, found: Size) -> TensorValue:
    rank = call.unknown_size() if tensor.rank is None else tensor.rank
    return call.result((found, rank), INT64, tensor)


@function_and_method("nonzero argwhere")
def nonzero(call: OperatorCall, input: Value, *, as_tuple: Value = False) -> Value:
    tensor = read_tensor(input)
    if read_flag(as_tuple):
        return positions_of_nonzero(call, tensor)
    return _positions(call, tensor, call.unknown_size())


@function_and_method("nonzero_static")
def nonzero_static(
    call: OperatorCall, input: Value, *, size: Value, fill_value: Value = -1
) -> Value:
    return _positions(call, read_tensor(input), read_length(call, size))


@function_and_method("masked_select")
def masked_select(call: OperatorCall, input: Value, mask: Value) -> Value:
    tensor, chosen = read_tensor(input), read_tensor(mask)
    restrict(call, chosen.dtype, BOOL, "a mask")
    broadcast(call, tensor.shape, chosen.shape)
    return call.result((call.unknown_size(),), tensor.dtype, tensor, chosen)


@function_and_method("unique")
def unique(
    call: OperatorCall,
    input: Value,
    sorted: Value = True,
    return_inverse: Value = False,
    return_counts: Value = False,
    dim: Value = None,
) -> Value:
    return unique_consecutive(call, input, return_inverse, return_counts, dim)


@function_and_method("unique_consecutive")
def unique_consecutive(
    call: OperatorCall,
    input: Value,
    return_inverse: Value = False,
    return_counts: Value = False,
    dim: Value = None,
) -> Value:
    tensor, found = read_tensor(input), call.unknown_size()
    axis = None if dim is None else locate(call, tensor.shape, dim, scalar=False)
    results = [reshaped(call, tensor, axis.replaced(found) if axis else (found,))]
    if read_flag(return_inverse):
        results.append(call.result((axis.size,) if axis else tensor.shape, INT64, tensor))
    if read_flag(return_counts):
        results.append(call.result((found,), INT64, tensor))
    return tuple(results) if len(results) > 1 else results[0]


@function_and_method("bincount")
def bincount(
    call: OperatorCall, input: Value, weights: Value = None, minlength: Value = 0
) -> Value:
    tensor = read_tensor(input)
    with_rank(call, tensor, 1)
    restrict(call, tensor.dtype, INTEGRAL)
    return call.result((call.unknown_size(),), INT64 if weights is None else None, tensor)


@function("isin")
def isin(call: OperatorCall, elements: Value, test_elements: Value, **options: Value) -> Value:
    shape = () if number_kind(elements) else read_tensor(elements).shape
    return call.result(shape, BOOL, elements, test_elements)


@function("searchsorted")
def searchsorted(
    call: OperatorCall,
    sorted_sequence: Value,
    input: Value,
    *,
    out_int32: Value = False,
    sorter: Value = None,
    **options: Value,
) -> Value:
    table = read_tensor(sorted_sequence)
    shape = () if number_kind(input) else read_tensor(input).shape
    rows, _ = split_last(call, table, 1)
    if rows and table.rank is not None:
        leading, _ = split_last(call, TensorValue(shape), 1)
        require_same_shape(call, shape_of(rows), shape_of(leading), "leading axes")
    if isinstance(sorter, TensorValue):
        require_same_shape(call, table.shape, sorter.shape, "a sequence and a sorter")
    return call.result(shape, DType.named("int32") if read_flag(out_int32) else INT64, table, input)


@function("bucketize")
def bucketize(
    call: OperatorCall,
    input: Value,
    boundaries: Value,
    *,
    out_int32: Value = False,
    right: Value = False,
) -> Value:
    with_rank(call, read_tensor(boundaries), 1, "boundaries")
    return searchsorted(call, boundaries, input, out_int32=out_int32)


@function("unravel_index")
def unravel_index(call: OperatorCall, indices: Value, shape: Value) -> Value:
    tensor, sizes = read_tensor(indices), read_parts(call, shape)
    if any(isinstance(size, Axes) for size in sizes):
        raise NotUnderstood
    return (call.result(tensor.shape, INT64, tensor),) * len(sizes)


def _bin_count(call: OperatorCall, bins: Value) -> Size:
    if isinstance(bins, TensorValue):
        return with_rank(call, bins, 1, "bins")[0] - 1
    return read_length(call, bins, "number of bins")


@function_and_method("histc")
def histc(
    call: OperatorCall, input: Value, bins: Value = 100, min: Value = 0, max: Value = 0
) -> Value:
    return reshaped(call, detached(read_tensor(input)), (_bin_count(call, bins),))


@function_and_method("histogram")
def histogram(
    call: OperatorCall, input: Value, bins: Value = 100, *, weight: Value = None, **options: Value
) -> Value:
    tensor, number = read_tensor(input), _bin_count(call, bins)
    if isinstance(weight, TensorValue):
        wanted, got = (shape_of(regroup(call, parts_of(t.shape), [-1])) for t in (tensor, weight))
        require_same_shape(call, wanted, got, "values and weights, once flattened,")
    return NamedResult.of(
        hist=reshaped(call, tensor, (number,)), bin_edges=reshaped(call, tensor, (number + 1,))
    )


@function("histogramdd")
def histogramdd(
    call: OperatorCall, input: Value, bins: Value, *, weight: Value = None, **options: Value
) -> Value:
    tensor = read_tensor(input)
    split_last(call, tensor, 2)
    *points, width = sizes_of(tensor)
    if is_size(bins) and type(width) is int and width <= 64:
        bins = [bins] * width
    numbers = tuple(_bin_count(call, item) for item in read_sequence(bins))
    require_same_shape(call, (width,), (len(numbers),), "points and bins")
    if isinstance(weight, TensorValue):
        require_same_shape(call, tuple(points), weight.shape, "points and weights")
    edges = tuple(reshaped(call, tensor, (number + 1,)) for number in numbers)
    return NamedResult.of(hist=reshaped(call, tensor, numbers), bin_edges=edges)
