"""Compares values up to their unknown parts, and takes an item out of a `Many`."""

from dataclasses import replace
from typing import Final

from shapesafe.spec.conditions import Comparison, Junction
from shapesafe.spec.sizes import Polynomial, Size, as_symbol, is_opaque, opaque
from shapesafe.static.objects.callables import Bound, External
from shapesafe.static.objects.definitions import FunctionValue, Instance, VariableScope
from shapesafe.static.objects.heap import Conditional, Mutable, Ratio
from shapesafe.static.objects.truths import (
    Flag,
    WhyUndecided,
    lost,
)
from shapesafe.static.values import (
    Axes,
    DeviceValue,
    DType,
    Many,
    OpenShape,
    Scalar,
    TensorValue,
    Value,
    shape_of,
)

_MAX_DEPTH: Final = 8
_PLAIN: Final = (int, float, complex, str, bytes, bool, range)
BY_VALUE: Final = frozenset(
    {*_PLAIN, Polynomial, DType, DeviceValue, External, Scalar, Ratio, Flag, Comparison, Junction}
)


def is_similar(one: Value, other: Value, depth: int = 0) -> bool:
    """Whether the two have the same form, if all that we lost track of counts as the same."""
    if one is other:
        return True
    if type(one) is not type(other) or depth > _MAX_DEPTH:
        return False
    if isinstance(one, Polynomial) and isinstance(other, Polynomial):
        return one == other or _lost_alike(one, other)
    if isinstance(one, Flag) and isinstance(other, Flag):
        return one == other or WhyUndecided.CHOSEN not in (one.uncertainty, other.uncertainty)
    if type(one) in BY_VALUE:
        return one == other
    parts, other_parts = _parts(one), _parts(other)
    if parts is None or other_parts is None or len(parts) != len(other_parts):
        return False
    return all(is_similar(a, b, depth + 1) for a, b in zip(parts, other_parts, strict=True))


def _lost_alike(one: Polynomial, other: Polynomial) -> bool:
    lows = [{symbol.low for symbol in size.symbols} for size in (one, other)]
    return is_opaque(one) and is_opaque(other) and lows[0] == lows[1]


def _parts(value: Value) -> tuple[Value, ...] | None:
    match value:
        case tuple():
            return value
        case TensorValue():
            return (value.shape, value.dtype, value.device, value.requires_grad, value.layout)
        case OpenShape():
            return (value.before, value.axes.name, value.after)
        case Many():
            return (value.element,)
        case Conditional():
            return (value.test, value.yes, value.no)
        case Bound():
            return (value.function, value.receiver)
        case FunctionValue():
            return (value.node,)
        case Instance():
            return (id(value.cls), *value.slots, *value.slots.values())
        case Mutable() if not isinstance(value, VariableScope):
            return (*value.slots, *value.slots.values())
    return None


def element_of(many: Many) -> Value:
    """Return one item of a sequence of unknown length, with fresh symbols for unknown sizes."""
    return _refresh(many.element)


def _refresh(value: Value) -> Value:
    match value:
        case Polynomial() if is_opaque(value):
            symbol = as_symbol(value)
            return opaque(symbol.low if symbol else None)
        case Flag():
            return Flag(max(value.uncertainty, WhyUndecided.DATA))
        case Conditional():
            return Conditional(lost(), _refresh(value.yes), _refresh(value.no), value.depth)
        case TensorValue():
            parts = value.shape if isinstance(value.shape, tuple) else value.shape.parts()
            item = replace(value, shape=shape_of(map(_refresh_part, parts)))
            item.may_be(value)
            return item
        case tuple() if type(value) is tuple:
            return tuple(map(_refresh, value))
    return value


def _refresh_part(part: Size | Axes) -> Size | Axes:
    if isinstance(part, Axes):
        return part if part.name else Axes()
    return opaque() if is_opaque(part) else part


def hides_opaque(value: Value, depth: int = 0, hidden: bool = False) -> bool:
    if isinstance(value, Polynomial):
        return hidden and is_opaque(value)
    if depth > _MAX_DEPTH:
        return True
    hidden = hidden or isinstance(value, Mutable)
    return any(hides_opaque(part, depth + 1, hidden) for part in _parts(value) or ())
