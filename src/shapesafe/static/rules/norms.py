"""Vector and matrix norms."""

from shapesafe.static.rules.arguments import read_dtype, read_ints, read_tensor, reshaped
from shapesafe.static.rules.axes import check_dims, split_last, with_rank
from shapesafe.static.rules.broadcasting import broadcast
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.rules.naming import function, function_and_method
from shapesafe.static.rules.promotion import INEXACT, promote, restrict, to_real
from shapesafe.static.rules.reductions import reduced
from shapesafe.static.values import Value


@function("linalg.vector_norm")
def vector_norm(
    call: OperatorCall,
    x: Value,
    ord: Value = 2,
    dim: Value = None,
    keepdim: Value = False,
    *,
    dtype: Value = None,
) -> Value:
    tensor = read_tensor(x)
    result = to_real(restrict(call, read_dtype(dtype, tensor.dtype), INEXACT))
    return call.result(reduced(call, tensor, dim, keepdim), result, tensor)


@function("linalg.matrix_norm")
def matrix_norm(
    call: OperatorCall,
    input: Value,
    ord: Value = "fro",
    dim: Value = (-2, -1),
    keepdim: Value = False,
    *,
    dtype: Value = None,
) -> Value:
    split_last(call, read_tensor(input), 2)
    call.require(len(read_ints(dim)) == 2, "shape", f"{call.subject} needs two dims, got {dim}")
    return vector_norm(call, input, ord, dim, keepdim, dtype=dtype)


@function("linalg.norm")
def linalg_norm(
    call: OperatorCall,
    input: Value,
    ord: Value = None,
    dim: Value = None,
    keepdim: Value = False,
    *,
    dtype: Value = None,
) -> Value:
    tensor = read_tensor(input)
    if isinstance(dim, tuple | list) and len(dim) not in (1, 2):
        call.fail("shape", f"{call.subject} takes one dim or two; use `vector_norm` for {dim}")
    if dim is None and isinstance(ord, str | int | float) and tensor.rank not in (None, 1):
        with_rank(call, tensor, 2, "with `ord` and no `dim` a vector, or a tensor")
    if isinstance(ord, str):
        return matrix_norm(call, tensor, ord, (0, 1) if dim is None else dim, keepdim, dtype=dtype)
    return vector_norm(call, tensor, ord, dim, keepdim, dtype=dtype)


@function_and_method("norm")
def norm(
    call: OperatorCall,
    input: Value,
    p: Value = "fro",
    dim: Value = None,
    keepdim: Value = False,
    *,
    dtype: Value = None,
) -> Value:
    if p == "nuc":
        return linalg_norm(call, input, p, dim, keepdim, dtype=dtype)
    return vector_norm(call, input, p, dim, keepdim, dtype=dtype)


@function_and_method("dist")
def dist(call: OperatorCall, input: Value, other: Value, p: Value = 2) -> Value:
    left, right = read_tensor(input), read_tensor(other)
    broadcast(call, left.shape, right.shape)
    return call.result(
        (), to_real(restrict(call, promote(call, left, right), INEXACT)), left, right
    )


@function_and_method("renorm")
def renorm(call: OperatorCall, input: Value, p: Value, dim: Value, maxnorm: Value) -> Value:
    tensor = read_tensor(input)
    split_last(call, tensor, 2)
    check_dims(call, tensor, dim)
    return reshaped(call, tensor, tensor.shape)
