"""Differences, integrals and covariances of series of samples."""

from shapesafe.spec.conditions import at_least, equal
from shapesafe.spec.sizes import maximum
from shapesafe.static.rules.arguments import (
    read_int,
    read_ints,
    read_length,
    read_tensor,
    reshaped,
    shape_text,
    sizes_of,
)
from shapesafe.static.rules.axes import (
    LocatedAxis,
    locate,
    locate_all,
    require_same_shape,
    with_rank,
)
from shapesafe.static.rules.broadcasting import broadcast
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.joining import cat
from shapesafe.static.rules.naming import function, function_and_method, short_name
from shapesafe.static.rules.promotion import promote, to_floating
from shapesafe.static.values import Shape, TensorValue, Value


def _shortened(call: OperatorCall, axis: LocatedAxis, by: Value = 1) -> Shape:
    return axis.replaced(call.facts.simplify(maximum(axis.size - read_length(call, by), 0)))


@function_and_method("diff")
def diff(
    call: OperatorCall,
    input: Value,
    n: Value = 1,
    dim: Value = -1,
    prepend: Value = None,
    append: Value = None,
) -> Value:
    tensor = read_tensor(input)
    if not read_int(n):
        return reshaped(call, tensor, tensor.shape)
    if prepend is not None or append is not None:
        tensor = read_tensor(
            cat(call, [t for t in (prepend, tensor, append) if t is not None], dim)
        )
    return reshaped(
        call, tensor, _shortened(call, locate(call, tensor.shape, dim, scalar=False), n)
    )


@function("gradient")
def gradient(
    call: OperatorCall,
    input: Value,
    *,
    spacing: Value = None,
    dim: Value = None,
    edge_order: Value = 1,
) -> Value:
    tensor, order = read_tensor(input), read_int(edge_order)
    sizes = sizes_of(tensor)
    dims = range(len(sizes)) if dim is None else read_ints(dim)
    lengths = [(sizes or (1,))[position] for position in locate_all(call, sizes, dims)[1]]
    for length in lengths:
        message = f"{call.subject} needs at least {order + 1} samples along an axis, got {length}"
        call.require(at_least(length, order + 1), "shape", message, domain=True)
    steps = spacing if isinstance(spacing, tuple | list) else [spacing] * len(dims)
    call.require(len(steps) == len(dims), "shape", f"{call.subject} needs a spacing for each dim")
    coordinates = [step for step in steps if isinstance(step, TensorValue) and step.rank]
    for step, length in zip(steps, lengths, strict=True):
        if isinstance(step, TensorValue) and coordinates:
            (number,) = with_rank(call, step, 1, "coordinates")
            if call.decide(equal(number, length)) is False:
                raise NotUnderstood  # some wrong numbers broadcast
    dtype = to_floating(call, promote(call, tensor, *coordinates))
    return tuple(call.result(sizes, dtype, tensor, *steps) for _ in dims)


@function("trapezoid trapz cumulative_trapezoid")
def trapezoid(
    call: OperatorCall, y: Value, x: Value = None, *, dx: Value = None, dim: Value = -1
) -> Value:
    heights = read_tensor(y)
    rank = len(sizes_of(heights))
    axis = locate(call, heights.shape, dim, scalar=False)
    dtype = to_floating(call, promote(call, heights, *[] if x is None else [x]))
    if axis.size == 0 and short_name(call) != "cumulative_trapezoid":
        return reshaped(call, heights, axis.replaced())
    shape = _shortened(call, axis)
    if x is not None:
        points = sizes_of(read_tensor(x))
        if len(points) == 1:
            require_same_shape(call, (axis.size,), points, "the samples and their positions to be")
        else:
            padded = (1,) * (rank - len(points)) + points
            shape = broadcast(call, shape, _shortened(call, locate(call, padded, len(axis.before))))
    if short_name(call) != "cumulative_trapezoid":
        shape = locate(call, shape, len(axis.before)).replaced()
    return call.result(shape, dtype, heights, x)


@function_and_method("cov corrcoef")
def cov(
    call: OperatorCall,
    input: Value,
    *,
    correction: Value = 1,
    fweights: Value = None,
    aweights: Value = None,
) -> Value:
    tensor = read_tensor(input)
    if len(sizes_of(tensor)) > 2:
        call.fail(
            "shape", f"{call.subject} needs at most 2 axes, got {shape_text(call, tensor.shape)}"
        )
    variables, samples = (1, 1, *sizes_of(tensor))[-2:]
    for weights in (fweights, aweights):
        if isinstance(weights, TensorValue) and weights.rank:
            require_same_shape(
                call, (samples,), weights.shape, "the samples and their weights to be"
            )
    is_single = call.decide(equal(variables, 1))
    if is_single is None:
        raise NotUnderstood
    shape = () if is_single else (variables, variables)
    return call.result(shape, to_floating(call, tensor.dtype), tensor)
