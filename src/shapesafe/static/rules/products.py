"""Matrix products whose shapes no one signature describes."""

from dataclasses import replace
from itertools import zip_longest

from shapesafe.spec.conditions import equal
from shapesafe.spec.sizes import Size
from shapesafe.static.rules.arguments import (
    parts_of,
    read_ints,
    read_sequence,
    read_tensor,
    read_tensors,
    reshaped,
    shape_text,
    sizes_of,
)
from shapesafe.static.rules.axes import (
    locate,
    locate_all,
    require_same_shape,
    require_sizes,
    split_last,
    with_rank,
)
from shapesafe.static.rules.broadcasting import broadcast, broadcast_sizes, require_expands
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.naming import function, function_and_method, method, short_name
from shapesafe.static.rules.pointwise import arithmetic
from shapesafe.static.rules.promotion import INEXACT, promote, promote_types, restrict, same_dtype
from shapesafe.static.values import Axes, OpenShape, Shape, TensorValue, Value, shape_of


def product_of(call: OperatorCall, shape: Shape, *tensors: TensorValue) -> TensorValue:
    """The result of a matrix kernel: it does not promote, and CUDA has none for integers."""
    result = call.result(shape, same_dtype(call, *tensors), *tensors)
    on_gpu = result.device is not None and result.device.kind == "cuda"
    if on_gpu and not any(0 in parts_of(tensor.shape) for tensor in tensors):
        restrict(call, result.dtype, INEXACT, "GPU tensors")
    return result


def require_inner(
    call: OperatorCall, left: TensorValue, right: TensorValue, one: Size, other: Size
) -> None:
    def message() -> str:
        shapes = f"{shape_text(call, left.shape)} by {shape_text(call, right.shape)}"
        inner = " and ".join(str(call.facts.simplify(size)) for size in (one, other))
        return f"{call.subject} cannot multiply {shapes}: the inner sizes are {inner}"

    require_sizes(call, equal(one, other), message)


def _is_matrix(tensor: TensorValue) -> bool | None:
    """Whether it has two axes or more."""
    known = sum(not isinstance(part, Axes) for part in parts_of(tensor.shape))
    return known >= 2 or (None if tensor.rank is None else False)


@function_and_method("matmul")
@function("linalg.matmul")
@method("__matmul__")
def matmul(call: OperatorCall, input: Value, other: Value) -> Value:
    left, right = read_tensor(input), read_tensor(other)
    leading, (inner,) = split_last(call, left, 1)
    if _is_matrix(right) is None:
        return product_of(call, OpenShape.unknown(), left, right)
    if not _is_matrix(right):
        require_inner(call, left, right, inner, split_last(call, right, 1)[1][0])
        return product_of(call, shape_of(leading), left, right)
    batch, (rows, columns) = split_last(call, right, 2)
    require_inner(call, left, right, inner, rows)
    if not batch or left.rank == 1:
        leading = [*batch, *leading]
    elif _is_matrix(left):
        own, (height, _) = split_last(call, left, 2)
        leading = [*parts_of(broadcast(call, shape_of(own), shape_of(batch))), height]
    else:
        leading = [Axes()]
    return product_of(call, shape_of([*leading, columns]), left, right)


@method("__rmatmul__")
def matmul_reflected(call: OperatorCall, input: Value, other: Value) -> Value:
    return matmul(call, other, input)


@function_and_method("inner")
def inner(call: OperatorCall, input: Value, other: Value) -> Value:
    left, right = read_tensor(input), read_tensor(other)
    if not sizes_of(left) or not sizes_of(right):
        return arithmetic(call, left, right)
    require_inner(call, left, right, sizes_of(left)[-1], sizes_of(right)[-1])
    return product_of(call, sizes_of(left)[:-1] + sizes_of(right)[:-1], left, right)


@function("tensordot")
def tensordot(call: OperatorCall, a: Value, b: Value, dims: Value = 2) -> Value:
    left, right = read_tensor(a), read_tensor(b)
    if type(dims) is int and 0 <= dims <= 64:
        split_last(call, left, dims)
        dims = [range(-dims, 0), range(dims)]
    pair = [read_ints(side) for side in read_sequence(dims)]
    if len(pair) != 2:
        raise NotUnderstood
    if len(pair[0]) != len(pair[1]):
        call.fail("shape", f"{call.subject} needs as many dims of each tensor, got {dims}")
    kept: list[Size] = []
    summed: list[list[Size]] = []
    for tensor, chosen in zip((left, right), pair, strict=True):
        sizes = sizes_of(tensor)
        positions = locate_all(call, sizes, chosen)[1]
        kept += [size for position, size in enumerate(sizes) if position not in positions]
        summed.append([(sizes or (1,))[position] for position in positions])
    shapes = f"{shape_text(call, left.shape)} with {shape_text(call, right.shape)}"
    for one, other in zip(*summed, strict=True):
        broadcast_sizes(call, one, other, lambda: f"{call.subject} cannot contract {shapes}")
    return product_of(call, tuple(kept), left, right)


@function_and_method("kron")
def kron(call: OperatorCall, input: Value, other: Value) -> Value:
    left, right = read_tensor(input), read_tensor(other)
    pairs = zip_longest(sizes_of(left)[::-1], sizes_of(right)[::-1], fillvalue=1)
    return call.result(
        tuple(a * b for a, b in pairs)[::-1], promote(call, left, right), left, right
    )


@function("linalg.multi_dot")
def multi_dot(call: OperatorCall, tensors: Value) -> Value:
    chain = read_tensors(tensors)
    call.require(len(chain) >= 2, "shape", f"{call.subject} needs at least 2 tensors")
    for position, tensor in enumerate(chain):
        if position not in (0, len(chain) - 1) or len(sizes_of(tensor)) != 1:
            with_rank(call, tensor, 2)
    result = chain[0]
    for tensor in chain[1:]:
        result = read_tensor(matmul(call, result, tensor))
    return result


@function("linalg.vecdot")
def vecdot(call: OperatorCall, x: Value, y: Value, *, dim: Value = -1) -> Value:
    left, right = read_tensor(x), read_tensor(y)
    if left.rank == right.rank == 1:
        require_inner(call, left, right, *sizes_of(left), *sizes_of(right))
        dim = 0  # torch does not look at it then
    axis = locate(call, broadcast(call, left.shape, right.shape), dim)
    return call.result(axis.replaced(), same_dtype(call, left, right), left, right)


@function("linalg.cross")
def cross_last(call: OperatorCall, input: Value, other: Value, *, dim: Value = -1) -> Value:
    left, right = read_tensor(input), read_tensor(other)
    if left.rank is not None:
        with_rank(call, right, left.rank)
    for tensor in (left, right):
        size = locate(call, tensor.shape, dim, scalar=False).size
        require_sizes(call, equal(size, 3), f"{call.subject} needs vectors of 3, got {size}")
    shape = broadcast(call, left.shape, right.shape)
    return call.result(shape, same_dtype(call, left, right), left, right)


@function_and_method("cross")
def cross(call: OperatorCall, input: Value, other: Value, dim: Value = None) -> Value:
    if dim is None:
        verdicts = [call.decide(equal(size, 3)) for size in sizes_of(read_tensor(input))]
        if all(verdict is False for verdict in verdicts):
            call.fail("shape", f"{call.subject} needs an axis of size 3")
        dim = next((n for n, verdict in enumerate(verdicts) if verdict), None)
    return cross_last(call, input, other, dim=dim)


@function("cdist")
def cdist(
    call: OperatorCall, x1: Value, x2: Value, p: Value = 2, compute_mode: Value = None
) -> Value:
    left, right = read_tensor(x1), read_tensor(x2)
    own, (rows, width) = split_last(call, left, 2)
    batch, (columns, other_width) = split_last(call, right, 2)
    message = f"{call.subject} needs points of one width, got {width} and {other_width}"
    require_sizes(call, equal(width, other_width), message)
    leading = parts_of(broadcast(call, shape_of(own), shape_of(batch)))
    return product_of(call, shape_of([*leading, rows, columns]), left, right)


@function_and_method("outer ger")
def outer(call: OperatorCall, input: Value, vec2: Value) -> TensorValue:
    left, right = read_tensor(input), read_tensor(vec2)
    shape = (*with_rank(call, left, 1), *with_rank(call, right, 1))
    return call.result(shape, promote(call, left, right), left, right)


def _accumulate(call: OperatorCall, input: Value, product: TensorValue) -> Value:
    tensor = read_tensor(input)
    require_expands(call, tensor.shape, product.shape)
    return product_of(call, product.shape, tensor, product)


def _ranked_product(
    call: OperatorCall, one: Value, other: Value, ranks: tuple[int, int]
) -> TensorValue:
    left, right = read_tensor(one), read_tensor(other)
    a, b = with_rank(call, left, ranks[0]), with_rank(call, right, ranks[1])
    batch = len(a) - 2
    require_same_shape(call, tuple(a[:batch]), tuple(b[:batch]), "batches")
    require_inner(call, left, right, a[-1], b[batch])
    return product_of(call, (*a[:-1], *b[batch + 1 :]), left, right)


@function_and_method("addmm")
def addmm(
    call: OperatorCall, input: Value, mat1: Value, mat2: Value, *, beta: Value = 1, alpha: Value = 1
) -> Value:
    return _accumulate(call, input, _ranked_product(call, mat1, mat2, (2, 2)))


@function_and_method("addmv")
def addmv(
    call: OperatorCall, input: Value, mat: Value, vec: Value, *, beta: Value = 1, alpha: Value = 1
) -> Value:
    if 0 in parts_of(read_tensor(mat).shape):
        raise NotUnderstood  # torch then returns `input` without broadcasting it
    product = _ranked_product(call, mat, vec, (2, 1))
    # Older versions of torch convert `input`, whatever its dtype.
    return _accumulate(call, replace(read_tensor(input), dtype=product.dtype), product)


@function_and_method("baddbmm addbmm")
@method("addbmm_")  # unlike other in-place operators, it resizes its receiver
def baddbmm(
    call: OperatorCall,
    input: Value,
    batch1: Value,
    batch2: Value,
    *,
    beta: Value = 1,
    alpha: Value = 1,
) -> Value:
    product = _ranked_product(call, batch1, batch2, (3, 3))
    if short_name(call).startswith("addbmm"):
        product = reshaped(call, product, sizes_of(product)[1:])
    return _accumulate(call, input, product)


@function_and_method("addr")
def addr(
    call: OperatorCall, input: Value, vec1: Value, vec2: Value, *, beta: Value = 1, alpha: Value = 1
) -> Value:
    tensor, product = read_tensor(input), outer(call, vec1, vec2)
    require_expands(call, tensor.shape, product.shape)
    return call.result(product.shape, promote_types(tensor.dtype, product.dtype), tensor, product)
