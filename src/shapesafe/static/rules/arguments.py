"""Reading a rule's arguments. Each reader raises `NotUnderstood` for a value of another kind."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Final, TypeAlias

from shapesafe.spec.conditions import at_least
from shapesafe.spec.facts import Facts
from shapesafe.spec.sizes import Size, is_opaque
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.values import (
    BOOL,
    INT64,
    UNKNOWN,
    Axes,
    DeviceValue,
    DType,
    OpenShape,
    Scalar,
    Shape,
    TensorValue,
    Value,
    is_size,
    shape_of,
)

Part: TypeAlias = Size | Axes

MADE_A_COLUMN: Final = object()
"""The remark on a tensor whose last axis of 1 was put there on purpose."""

_DEVICE = re.compile(r"([a-z]+)(?::(\d{1,4}))?")
_PYTHON_DTYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: DType.named("float64")}


def read_tensor(value: Value) -> TensorValue:
    """Read a tensor argument. An unknown value is a tensor of which nothing is known."""
    if isinstance(value, TensorValue):
        return value
    if value is UNKNOWN:
        return TensorValue(OpenShape.unknown(), layout=None)
    raise NotUnderstood


def read_tensors(value: Value) -> list[TensorValue]:
    return [read_tensor(item) for item in read_sequence(value)]


def read_sequence(value: Value) -> Sequence[Value]:
    if isinstance(value, tuple | list) or (isinstance(value, range) and len(value[:65]) < 65):
        return value
    raise NotUnderstood


def read_int(value: Value) -> int:
    if type(value) is int:
        return value
    raise NotUnderstood


def read_ints(value: Value) -> tuple[int, ...]:
    """One int or several, all known."""
    return (value,) if type(value) is int else tuple(map(read_int, read_sequence(value)))


def read_flag(value: Value) -> bool:
    if isinstance(value, int) or value is None:
        return bool(value)
    raise NotUnderstood


def read_text(value: Value) -> str:
    if isinstance(value, str):
        return value
    raise NotUnderstood


def read_size(call: OperatorCall, value: Value) -> Size:
    """An int, known or not. It may be negative."""
    if is_size(value):
        return value
    if value is UNKNOWN or isinstance(value, TensorValue):
        return call.unknown_size(None)
    raise NotUnderstood


def read_length(call: OperatorCall, value: Value, what: str = "size") -> Size:
    """An int that must not be negative."""
    size = read_size(call, value)
    message = f"{call.subject} needs a {what} of at least 0, got {size}"
    call.require(at_least(size, 0), "shape", message, domain=True)
    return size


def read_parts(call: OperatorCall, *values: Value) -> list[Part]:
    """Sizes given one by one, as in `view(2, 3)`, or together, as in `view((2, 3))`."""
    if len(values) == 1:
        (only,) = values
        if isinstance(only, OpenShape):
            return list(only.parts())
        if only is UNKNOWN or isinstance(only, TensorValue):
            return [Axes()]
        if not is_size(only) and not isinstance(only, Axes):
            values = tuple(read_sequence(only))
    return [value if isinstance(value, Axes) else read_size(call, value) for value in values]


def read_shape(call: OperatorCall, *values: Value) -> Shape:
    """Like `read_parts`, where no size may be negative."""
    parts = read_parts(call, *values)
    return shape_of(p if isinstance(p, Axes) else read_length(call, p) for p in parts)


def read_dtype(value: Value, default: DType | None) -> DType | None:
    """A `dtype=` argument."""
    if value is None:
        return default
    if isinstance(value, type):
        return _PYTHON_DTYPES.get(value)
    return value if isinstance(value, DType) else None


def read_device(value: Value, default: DeviceValue | None) -> DeviceValue | None:
    """A `device=` argument."""
    if value is None:
        return default
    if type(value) is int:
        return DeviceValue("cuda", value)
    if isinstance(value, str) and (match := _DEVICE.fullmatch(value)):
        return DeviceValue(match[1], int(match[2]) if match[2] and match[1] != "cpu" else None)
    return value if isinstance(value, DeviceValue) else None


def number_kind(value: Value) -> type | None:
    """bool, int, float or complex, for a Python number whether its value is known or not."""
    kind = value.kind if isinstance(value, Scalar) else int if is_size(value) else type(value)
    return kind if kind in (bool, int, float, complex) else None


def parts_of(shape: Shape) -> list[Part]:
    return list(shape.parts() if isinstance(shape, OpenShape) else shape)


def sizes_of(tensor: TensorValue) -> tuple[Size, ...]:
    """The shape, for a rule that cannot do without the rank."""
    if isinstance(tensor.shape, OpenShape):
        raise NotUnderstood
    return tensor.shape


def shape_text(
    call: OperatorCall, shape: Shape | Sequence[Part], facts: Facts | None = None
) -> str:
    """`[batch, 64]`"""
    parts = shape.parts() if isinstance(shape, OpenShape) else shape
    simplify = (facts or call.facts).simplify
    simple = (part if isinstance(part, Axes) else simplify(part) for part in parts)
    texts = ("?" if is_size(part) and is_opaque(part) else str(part) for part in simple)
    return f"[{', '.join(texts)}]"


def reshaped(call: OperatorCall, tensor: TensorValue, shape: Shape) -> TensorValue:
    """A differentiable result with the tensor's dtype and device."""
    result = call.result(shape, tensor.dtype, tensor)
    is_new_column = result.size(-1) == 1 and shape != tensor.shape
    return replace(result, remark=MADE_A_COLUMN) if is_new_column else result


def detached(tensor: TensorValue) -> TensorValue:
    return replace(tensor, requires_grad=False)
