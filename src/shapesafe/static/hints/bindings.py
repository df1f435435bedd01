"""What the names in one call's annotations stand for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from shapesafe.spec.expressions import (
    Argument,
    Attribute,
    AxisName,
    Constant,
    Expression,
)
from shapesafe.spec.sizes import Size, divide_exactly, maximum, minimum, product
from shapesafe.static.values import UNKNOWN, DeviceValue, DType, Shape, TensorValue, Value, is_size


def _no_attribute(owner: Value, name: str) -> Value:
    return UNKNOWN


@dataclass
class AxisBindings:
    """The sizes, dtypes and devices that a call's annotation names are bound to so far."""

    axes: dict[str, Size] = field(default_factory=dict)
    runs: dict[str, Shape] = field(default_factory=dict)
    """Variadic axes, such as `*batch`."""
    dtypes: dict[str, DType] = field(default_factory=dict)
    devices: dict[str, DeviceValue] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    """What bound each axis, for messages: "argument x". A run's key starts with its `*`."""
    stretchable: set[str] = field(default_factory=set)
    """The keys that only `#` axes have bound so far, so that a 1 among them may still grow."""
    arguments: Mapping[str, Value] = field(default_factory=dict)
    """The call's arguments, for `{n}` and `{self.width}`."""
    attribute: Callable[[Value, str], Value] = _no_attribute
    """Reads an attribute of one of the program's objects. Lists come back as Python lists."""

    def copy(self) -> "AxisBindings":
        return replace(
            self,
            axes=dict(self.axes),
            runs=dict(self.runs),
            dtypes=dict(self.dtypes),
            devices=dict(self.devices),
            origins=dict(self.origins),
            stretchable=set(self.stretchable),
        )

    def bind(self, name: str, size: Size, origin: str) -> None:
        self.axes[name] = size
        self.origins[name] = origin

    def size_of(self, expression: Expression) -> Size | None:
        """The size of an axis such as `d+1`, if all that it names is known."""
        value = self._evaluate(expression)
        if isinstance(value, float) and value.is_integer():
            return int(value)
        return value if is_size(value) else None

    def _evaluate(self, expression: Expression) -> Value:
        if isinstance(expression, Constant):
            return expression.value
        if isinstance(expression, AxisName):
            return self.axes.get(expression.name, UNKNOWN)
        if isinstance(expression, Argument):
            return self.arguments.get(expression.name, UNKNOWN)
        if isinstance(expression, Attribute):
            owner = self._evaluate(expression.owner)
            if isinstance(owner, TensorValue):
                known = {"shape": owner.sizes, "ndim": owner.rank}.get(expression.name)
                return UNKNOWN if known is None else known
            return UNKNOWN if owner is UNKNOWN else self.attribute(owner, expression.name)
        operands = [self._evaluate(operand) for operand in expression.operands]
        result = _operate(expression.name, operands)
        return UNKNOWN if result is None else result


def _operate(name: str, operands: list[Value]) -> Value:
    """One of the operations that an axis may hold; None if the result is not known."""
    match name, operands:
        case "tuple", _:
            return tuple(operands)
        case "item", [tuple() | list() as items, int(index)]:
            return items[index] if -len(items) <= index < len(items) else None
        case "item", [dict() as table, str(key)]:
            return table.get(key)
        case "len", [tuple() | list() as items]:
            return len(items)
        case "len", [TensorValue() as tensor]:
            return tensor.size(0)
        case ".size", [TensorValue() as tensor, int(index)]:
            return tensor.size(index)
        case ".dim", [TensorValue() as tensor]:
            return tensor.rank
        case ".numel", [TensorValue(shape=tuple() as shape)]:
            return product(shape)
        case "min" | "max" | "sum", [tuple() | list() as items]:
            operands = list(items)
    sizes = [operand for operand in operands if is_size(operand)]
    return _arithmetic(name, sizes) if sizes and len(sizes) == len(operands) else None


def _arithmetic(name: str, sizes: list[Size]) -> Size | None:
    match name, sizes:
        case "+" | "sum", _:
            return sum(sizes)
        case "*", _:
            return product(sizes)
        case "-", [left, right]:
            return left - right
        case "neg", [size]:
            return -size
        case "int" | "round", [size]:
            return size
        case "abs", [size]:
            return maximum(size, -size)
        case "//", [left, right] if right != 0:
            return left // right
        case "%", [left, right] if right != 0:
            return left % right
        case "/", [left, right] if right != 0:
            return divide_exactly(left, right)
        case "**", [base, int(exponent)] if 0 <= exponent <= 16:
            return product([base] * exponent)
        case "<<" | ">>", [size, int(bits)] if 0 <= bits <= 64:
            return size * (1 << bits) if name == "<<" else size // (1 << bits)
        case "min" | "max", [size, *rest]:
            for other in rest:
                size = (minimum if name == "min" else maximum)(size, other)
            return size
    return None
