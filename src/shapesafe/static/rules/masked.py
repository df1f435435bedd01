"""`torch.masked`: reductions and softmax over the elements that a mask keeps."""

from shapesafe.static.rules import reductions
from shapesafe.static.rules.arguments import detached, read_dtype, read_ints, read_tensor
from shapesafe.static.rules.axes import check_dims, locate_all
from shapesafe.static.rules.broadcasting import require_expands
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.naming import function, short_name
from shapesafe.static.rules.pointwise import elementwise
from shapesafe.static.values import FLOATING, DType, TensorValue, Value


def _masked(call: OperatorCall, input: Value, mask: Value) -> TensorValue:
    tensor = read_tensor(input)
    if isinstance(mask, TensorValue):
        require_expands(call, mask.shape, tensor.shape, "a mask")
    return tensor


def _dtype(call: OperatorCall, tensor: TensorValue, dtype: Value) -> DType | None:
    """Each of these operators has its own way with integers, so only floats are followed."""
    result = read_dtype(dtype, tensor.dtype)
    return result if result and result.members <= FLOATING.members and not call.autocast else None


@function("""
    masked.sum masked.prod masked.mean masked.median masked.amax masked.amin masked.argmax
    masked.argmin masked.logsumexp
""")
def reduce(
    call: OperatorCall,
    input: Value,
    dim: Value = None,
    *,
    keepdim: Value = False,
    dtype: Value = None,
    mask: Value = None,
) -> Value:
    tensor = _masked(call, input, mask)
    if dim is None and short_name(call) == "median":
        dim = -1
    if short_name(call) == "prod" and isinstance(dim, tuple) and dim:
        _, positions = locate_all(call, tensor.shape, read_ints(dim), distinct=False)
        if len(set(positions)) < len(positions):
            raise NotUnderstood  # it reduces one dim after another, so it lets one repeat
    shape = reductions.reduced(call, tensor, dim, keepdim)
    result = call.result(shape, _dtype(call, tensor, dtype), tensor)
    return detached(result) if short_name(call).startswith("arg") else result


@function("masked.var masked.std")
def spread(
    call: OperatorCall,
    input: Value,
    dim: Value = None,
    unbiased: Value = None,
    *,
    correction: Value = None,
    keepdim: Value = False,
    dtype: Value = None,
    mask: Value = None,
) -> Value:
    return reduce(call, input, dim, keepdim=keepdim, dtype=dtype, mask=mask)


@function("masked.norm")
def norm(
    call: OperatorCall,
    input: Value,
    ord: Value = 2,
    dim: Value = None,
    *,
    keepdim: Value = False,
    dtype: Value = None,
    mask: Value = None,
) -> Value:
    return reduce(call, input, dim, keepdim=keepdim, dtype=dtype, mask=mask)


@function("masked.softmax masked.softmin masked.log_softmax masked.cumsum masked.cumprod")
def scan(
    call: OperatorCall, input: Value, dim: Value, *, dtype: Value = None, mask: Value = None
) -> Value:
    tensor = _masked(call, input, mask)
    check_dims(call, tensor, dim)
    return call.result(tensor.shape, _dtype(call, tensor, dtype), tensor)


@function("masked.normalize")
def normalize(
    call: OperatorCall,
    input: Value,
    ord: Value,
    dim: Value,
    *,
    eps: Value = 0,
    dtype: Value = None,
    mask: Value = None,
) -> Value:
    return scan(call, input, dim, dtype=dtype, mask=mask)


@function("masked.logaddexp")
def logaddexp(
    call: OperatorCall,
    input: Value,
    other: Value,
    *,
    input_mask: Value = None,
    other_mask: Value = None,
) -> Value:
    left, right = _masked(call, input, input_mask), _masked(call, other, other_mask)
    return elementwise(call, _dtype(call, left, None), left, right)
