"""`add_` and `+=`, derived from `add` and `+`. This file loads after the rules that it wraps."""

from typing import Final

from shapesafe.static.rules.arguments import read_tensor
from shapesafe.static.rules.broadcasting import require_expands
from shapesafe.static.rules.call import RULES, OperatorCall, Rule
from shapesafe.static.rules.in_place import written
from shapesafe.static.rules.promotion import require_storable
from shapesafe.static.values import TensorValue, Value

_METHODS: Final = """
    abs absolute neg negative ceil floor trunc fix frac sign sgn relu round nan_to_num square
    conj_physical bitwise_not sin cos tan asin acos atan arcsin arccos arctan sinh cosh tanh asinh
    acosh atanh arcsinh arccosh arctanh sinc exp exp2 expm1 log log2 log10 log1p sqrt rsqrt
    reciprocal sigmoid erf erfc erfinv lgamma digamma i0 deg2rad rad2deg logit mvlgamma polygamma
    logical_not eq ne lt le gt ge not_equal less less_equal greater greater_equal logical_and
    logical_or logical_xor add sub subtract mul multiply div divide true_divide floor_divide fmod
    remainder pow float_power hypot nextafter igamma igammac heaviside bitwise_and bitwise_or
    bitwise_xor bitwise_left_shift bitwise_right_shift gcd lcm atan2 arctan2 copysign xlogy ldexp
    clamp clip clamp_min clamp_max addcmul addcdiv lerp masked_fill masked_scatter scatter
    scatter_add scatter_reduce index_add index_copy index_reduce index_fill index_put put tril triu
    cumsum cumprod renorm addmm addmv baddbmm addr
"""
_OPERATORS: Final = "add sub mul truediv floordiv mod pow and or xor lshift rshift"


def _in_place(make_new: Rule) -> Rule:
    def in_place(call: OperatorCall, input: Value, /, *args: Value, **kwargs: Value) -> Value:
        target = read_tensor(input)
        result = make_new(call, target, *args, **kwargs)
        if isinstance(result, TensorValue):
            require_expands(call, result.shape, target.shape, "its result")
            require_storable(call, result.dtype, target.dtype)
        return written(call, target, result)

    return in_place


for _name in _METHODS.split():
    RULES[f"torch.Tensor.{_name}_"] = _in_place(RULES[f"torch.Tensor.{_name}"])
for _name in _OPERATORS.split():
    RULES[f"torch.Tensor.__i{_name}__"] = _in_place(RULES[f"torch.Tensor.__{_name}__"])
for _name in ("relu", "sigmoid", "tanh", "exp", "clamp"):
    RULES[f"torch.{_name}_"] = RULES[f"torch.Tensor.{_name}_"]
