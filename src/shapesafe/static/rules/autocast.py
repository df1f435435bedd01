"""What `torch.autocast` does to an operator's operands."""

from dataclasses import replace
from typing import Final

from shapesafe.spec.autocast import CPU_ONLY, functions_with
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.values import FLOAT32, DType, TensorValue, Value

# The names after each table's are of functions that Python or torch builds from those in it.
_PRODUCTS: Final = functions_with("lower") | {"__matmul__", "__rmatmul__", "inner", "tensordot"}
# Those that on some device run in float32, or in the widest dtype among their operands.
_DELICATE: Final = (
    functions_with("float32", "float32 result", "widest")
    | CPU_ONLY
    | {"square", "__pow__", "__rpow__", "__rtruediv__"}
)
HALVES: Final = frozenset({"float16", "bfloat16"})
CASTABLE: Final = HALVES | {"float32"}


def to_low_precision(call: OperatorCall, value: Value) -> Value:
    """An operand, or a list of them, as a matrix product or a convolution sees it."""
    target = call.autocast
    if target is None:
        return value
    if isinstance(target, DType):
        return _cast(value, target.members, certain=True)
    return _cast(value, HALVES, certain=False)


def to_full_precision(call: OperatorCall, value: Value) -> Value:
    """An operand as `softmax`, `sum` or a loss sees it."""
    return value if call.autocast is None else _cast(value, FLOAT32.members, certain=False)


_CASTS: Final = {
    **dict.fromkeys(_DELICATE, to_full_precision),
    **dict.fromkeys(_PRODUCTS, to_low_precision),
}


def cast_operands(
    call: OperatorCall, name: str, args: tuple[Value, ...], kwargs: dict[str, Value]
) -> tuple[tuple[Value, ...], dict[str, Value]]:
    """The arguments as the operator of this name receives them."""
    is_spectral = call.name.startswith(("torch.fft.", "torch.linalg."))
    cast = _CASTS.get(name, to_full_precision if is_spectral else None)
    if cast is None:
        return args, kwargs
    return tuple(cast(call, v) for v in args), {key: cast(call, v) for key, v in kwargs.items()}


def _cast(value: Value, target: frozenset[str], certain: bool) -> Value:
    if type(value) in (list, tuple) and isinstance(value, list | tuple):
        return [_cast(item, target, certain) for item in value]
    if not isinstance(value, TensorValue) or not value.dtype or not value.dtype.members & CASTABLE:
        return value
    # Autocast acts on one kind of device, so a tensor elsewhere may keep its dtype.
    on_gpu = certain and value.device is not None and value.device.kind == "cuda"
    kept = value.dtype.members - CASTABLE if on_gpu else value.dtype.members
    return replace(value, dtype=DType(kept | target))
