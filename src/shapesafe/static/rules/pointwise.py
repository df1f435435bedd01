"""Operators that work element by element. Most are one word in a table, by how dtypes flow."""

import math

from shapesafe.static.rules.accidental_broadcast import note_outer_broadcast, with_remarks
from shapesafe.static.rules.arguments import (
    detached,
    number_kind,
    read_tensor,
    read_text,
    reshaped,
)
from shapesafe.static.rules.axes import with_rank
from shapesafe.static.rules.broadcasting import broadcast
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.naming import function, function_and_method, method
from shapesafe.static.rules.promotion import (
    INEXACT,
    MASKS,
    NUMERIC,
    REAL,
    WHOLE,
    promote,
    restrict,
    same_dtype,
    to_complex,
    to_floating,
    to_real,
)
from shapesafe.static.values import (
    BOOL,
    FLOATING,
    INT64,
    UNKNOWN,
    DType,
    NamedResult,
    TensorValue,
    Value,
)

_HALF = DType.named("float16")


def elementwise(call: OperatorCall, dtype: DType | None, *operands: Value) -> TensorValue:
    """The result for these tensors and numbers, broadcast together."""
    shapes = [read_tensor(operand).shape for operand in operands if not number_kind(operand)]
    return with_remarks(call.result(broadcast(call, *shapes), dtype, *operands), *operands)


@function_and_method("clone conj conj_physical resolve_conj resolve_neg sgn")
@function("alias_copy")
@method("contiguous")
def unchanged(call: OperatorCall, input: Value, *, memory_format: Value = None) -> Value:
    tensor = read_tensor(input)
    if call.name.endswith("contiguous") and call.grad_enabled is not True and tensor.requires_grad:
        return call.result(tensor.shape, tensor.dtype, tensor, UNKNOWN)  # it may be `tensor` itself
    return reshaped(call, tensor, tensor.shape)


@function_and_method("neg negative positive")
@method("__neg__ __pos__")
def negative(call: OperatorCall, input: Value) -> Value:
    return elementwise(call, restrict(call, read_tensor(input).dtype, NUMERIC), input)


@function_and_method("ceil floor trunc fix frac sign relu")
def real_valued(call: OperatorCall, input: Value) -> Value:
    return elementwise(call, restrict(call, read_tensor(input).dtype, REAL), input)


@function_and_method("round")
@function("special.round")
def round_(call: OperatorCall, input: Value, decimals: Value = 0) -> Value:
    return elementwise(call, read_tensor(input).dtype, input)


@function_and_method("nan_to_num")
def nan_to_num(
    call: OperatorCall, input: Value, nan: Value = 0, posinf: Value = None, neginf: Value = None
) -> Value:
    return elementwise(call, read_tensor(input).dtype, input)


@function_and_method("bitwise_not")
@method("__invert__")
def invert(call: OperatorCall, input: Value) -> Value:
    return elementwise(call, restrict(call, read_tensor(input).dtype, WHOLE), input)


@function_and_method("abs absolute real imag")
@method("__abs__")
def magnitude(call: OperatorCall, input: Value) -> Value:
    return elementwise(call, to_real(read_tensor(input).dtype), input)


@function_and_method("angle")
def angle(call: OperatorCall, input: Value) -> Value:
    return elementwise(call, to_real(to_floating(call, read_tensor(input).dtype)), input)


@function_and_method("square")
def square(call: OperatorCall, input: Value) -> Value:
    return elementwise(call, promote(call, input, 2), input)


@function_and_method("""
    sin cos tan asin acos atan arcsin arccos arctan sinh cosh tanh asinh acosh atanh arcsinh arccosh
    arctanh sinc exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid erf erfc erfinv
    lgamma digamma i0 deg2rad rad2deg
""")
@function("""
    special.expit special.exp2 special.expm1 special.log1p special.sinc special.erf special.erfc
    special.erfcx special.erfinv special.gammaln special.digamma special.psi special.entr
    special.ndtr special.ndtri special.log_ndtr special.i0 special.i0e special.i1 special.i1e
""")
def real_function(call: OperatorCall, input: Value) -> TensorValue:
    return elementwise(call, to_floating(call, read_tensor(input).dtype), input)


@function("""
    special.airy_ai special.bessel_j0 special.bessel_j1 special.bessel_y0 special.bessel_y1
    special.modified_bessel_i0 special.modified_bessel_i1 special.modified_bessel_k0
    special.modified_bessel_k1 special.scaled_modified_bessel_k0 special.scaled_modified_bessel_k1
    special.spherical_bessel_j0
""")
def without_derivative(call: OperatorCall, input: Value) -> Value:
    return detached(real_function(call, input))


@function_and_method("logit")
@function("special.logit")
def logit(call: OperatorCall, input: Value, eps: Value = None) -> Value:
    return real_function(call, input)


@function_and_method("mvlgamma")
@function("special.multigammaln")
def mvlgamma(call: OperatorCall, input: Value, p: Value) -> Value:
    return real_function(call, input)


@function("polygamma special.polygamma")
def polygamma(call: OperatorCall, n: Value, input: Value) -> Value:
    return real_function(call, input)


@method("polygamma")
def polygamma_method(call: OperatorCall, input: Value, n: Value) -> Value:
    return real_function(call, input)


@function_and_method("frexp")
def frexp(call: OperatorCall, input: Value) -> Value:
    return NamedResult.of(
        mantissa=elementwise(call, restrict(call, read_tensor(input).dtype, FLOATING), input),
        exponent=elementwise(call, DType.named("int32"), input),
    )


@function_and_method("isnan isinf isfinite isposinf isneginf isreal signbit logical_not")
def predicate(call: OperatorCall, input: Value) -> Value:
    return elementwise(call, BOOL, input)


@function_and_method("eq ne lt le gt ge not_equal less less_equal greater greater_equal")
@function_and_method("logical_and logical_or logical_xor")
@method("__eq__ __ne__ __lt__ __le__ __gt__ __ge__")
def compare(call: OperatorCall, input: Value, other: Value) -> Value:
    if other is UNKNOWN and call.name.endswith(("__eq__", "__ne__")):
        raise NotUnderstood  # `x == None` is a plain bool
    return detached(elementwise(call, BOOL, input, other))


@function_and_method("isclose")
def isclose(
    call: OperatorCall,
    input: Value,
    other: Value,
    rtol: Value = 0,
    atol: Value = 0,
    equal_nan: Value = 0,
) -> Value:
    same_dtype(call, read_tensor(input), read_tensor(other))
    return elementwise(call, BOOL, input, other)


@function_and_method("add")
@method("__add__ __radd__")
def add(call: OperatorCall, input: Value, other: Value, *, alpha: Value = 1) -> Value:
    return note_outer_broadcast(call, arithmetic(call, input, other), input, other)


@function_and_method("sub subtract")
@function("rsub")
@method("__sub__ __rsub__")
def subtract(call: OperatorCall, input: Value, other: Value, *, alpha: Value = 1) -> Value:
    if any(isinstance(v, TensorValue) and v.dtype == BOOL for v in (input, other)):
        call.fail(
            "dtype",
            f"{call.subject} cannot subtract with a bool tensor; "
            "invert a mask with `~`, or convert it with `.float()`",
        )
    return note_outer_broadcast(call, arithmetic(call, input, other), input, other)


@function_and_method("mul multiply")
@method("__mul__ __rmul__")
def multiply(call: OperatorCall, input: Value, other: Value) -> Value:
    return note_outer_broadcast(call, arithmetic(call, input, other), input, other)


@function_and_method("""
    maximum minimum fmax fmin fmod remainder floor_divide hypot nextafter logaddexp
    logaddexp2 igamma igammac
""")
@function("special.gammainc special.gammaincc")
@method("__floordiv__ __rfloordiv__ __mod__ __rmod__ __pow__ __rpow__")
def arithmetic(call: OperatorCall, input: Value, other: Value) -> TensorValue:
    return elementwise(call, promote(call, input, other), input, other)


@function_and_method("pow")
def power(call: OperatorCall, input: Value, exponent: Value) -> Value:
    return arithmetic(call, input, exponent)


@function_and_method("float_power")
def float_power(call: OperatorCall, input: Value, exponent: Value) -> Value:
    dtype = promote(call, input, exponent)
    names = (
        {"complex128" if "complex" in n else "float64" for n in dtype.members} if dtype else None
    )
    return elementwise(call, DType(frozenset(names)) if names else None, input, exponent)


@function_and_method("heaviside")
def heaviside(call: OperatorCall, input: Value, values: Value) -> Value:
    return elementwise(
        call, same_dtype(call, read_tensor(input), read_tensor(values)), input, values
    )


@function_and_method("""
    bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift gcd lcm
""")
@method("""
    __and__ __rand__ __or__ __ror__ __xor__ __rxor__ __lshift__ __rlshift__ __rshift__ __rrshift__
""")
def bitwise(call: OperatorCall, input: Value, other: Value) -> Value:
    return elementwise(call, restrict(call, promote(call, input, other), WHOLE), input, other)


@function_and_method("true_divide atan2 arctan2 copysign xlogy")
@method("__truediv__")
@function("special.xlogy special.xlog1py special.zeta")
def real_function_of_two(call: OperatorCall, input: Value, other: Value) -> Value:
    return elementwise(call, to_floating(call, promote(call, input, other)), input, other)


@method("__rtruediv__")
def divide_by_tensor(call: OperatorCall, input: Value, other: Value) -> Value:
    return arithmetic(call, real_function(call, input), other)


@function_and_method("ldexp")
def ldexp(call: OperatorCall, input: Value, other: Value) -> Value:
    tensor, exponent = read_tensor(input), read_tensor(other)
    is_plain = tensor.dtype == exponent.dtype == call.default_dtype
    return elementwise(call, tensor.dtype if is_plain else None, input, other)


@function("""
    special.chebyshev_polynomial_t special.chebyshev_polynomial_u special.chebyshev_polynomial_v
    special.chebyshev_polynomial_w special.shifted_chebyshev_polynomial_t
    special.shifted_chebyshev_polynomial_u special.shifted_chebyshev_polynomial_v
    special.shifted_chebyshev_polynomial_w special.hermite_polynomial_h
    special.hermite_polynomial_he special.laguerre_polynomial_l special.legendre_polynomial_p
""")
def polynomial(call: OperatorCall, x: Value, n: Value) -> Value:
    return detached(elementwise(call, to_floating(call, promote(call, x, n)), x, n))


@function_and_method("div divide")
def divide(call: OperatorCall, input: Value, other: Value, *, rounding_mode: Value = None) -> Value:
    if rounding_mode is None:
        return real_function_of_two(call, input, other)
    read_text(rounding_mode)
    return arithmetic(call, input, other)


@function("polar")
def polar(call: OperatorCall, abs: Value, angle: Value) -> Value:
    return make_complex(call, abs, angle)


@function("complex")
def make_complex(call: OperatorCall, real: Value, imag: Value) -> Value:
    dtype = restrict(call, same_dtype(call, read_tensor(real), read_tensor(imag)), FLOATING)
    return elementwise(call, to_complex(dtype), real, imag)


@function_and_method("clamp clip")
def clamp(call: OperatorCall, input: Value, min: Value = None, max: Value = None) -> Value:
    operands = [input, *(bound for bound in (min, max) if bound is not None)]
    return elementwise(call, promote(call, *operands), *operands)


@function_and_method("clamp_min")
def clamp_min(call: OperatorCall, input: Value, min: Value) -> Value:
    return clamp(call, input, min)


@function_and_method("clamp_max")
def clamp_max(call: OperatorCall, input: Value, max: Value) -> Value:
    return clamp(call, input, max)


@function_and_method("addcmul addcdiv")
def addcmul(
    call: OperatorCall, input: Value, tensor1: Value, tensor2: Value, *, value: Value = 1
) -> Value:
    return elementwise(call, promote(call, input, tensor1, tensor2), input, tensor1, tensor2)


@function_and_method("lerp")
def lerp(call: OperatorCall, input: Value, end: Value, weight: Value) -> Value:
    dtype = restrict(call, same_dtype(call, read_tensor(input), read_tensor(end)), INEXACT)
    return elementwise(call, dtype, input, end, weight)


@function("where")
def where(call: OperatorCall, condition: Value, input: Value = None, other: Value = None) -> Value:
    mask = read_tensor(condition)
    if input is None:
        return positions_of_nonzero(call, mask)
    restrict(call, mask.dtype, MASKS, "a condition")
    return elementwise(call, promote(call, input, other), mask, input, other)


@method("where")
def where_method(call: OperatorCall, input: Value, condition: Value, other: Value) -> Value:
    return where(call, condition, input, other)


def positions_of_nonzero(call: OperatorCall, tensor: TensorValue) -> Value:
    if tensor.rank is None:
        raise NotUnderstood
    return (call.result((call.unknown_size(),), INT64, tensor),) * max(tensor.rank, 1)


@function_and_method("masked_fill")
def masked_fill(call: OperatorCall, input: Value, mask: Value, value: Value) -> Value:
    tensor, chosen = read_tensor(input), read_tensor(mask)
    restrict(call, chosen.dtype, BOOL, "a mask")
    if tensor.dtype == _HALF and isinstance(value, int | float) and 65520 <= abs(value) < math.inf:
        advice = "use `torch.finfo(x.dtype).min`"
        call.fail("dtype", f"{call.subject} cannot store {value:g} in float16; {advice}")
    if isinstance(value, TensorValue):
        with_rank(call, value, 0, "a value")
        return elementwise(call, tensor.dtype, tensor, chosen, value)
    return elementwise(call, tensor.dtype, tensor, chosen)


@function("fill")
def fill(call: OperatorCall, input: Value, value: Value) -> Value:
    return unchanged(call, input)
