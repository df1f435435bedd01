"""Python's binary and unary operators."""

import ast
import operator
from collections.abc import Callable
from typing import Any, Final

from shapesafe.spec.conditions import Comparison, Junction, at_least
from shapesafe.spec.sizes import Polynomial, Size, opaque
from shapesafe.static.language.annotations import union_form
from shapesafe.static.language.failures import refuse_tuple
from shapesafe.static.language.kinds import type_name
from shapesafe.static.language.truth import as_ratio, truth
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.operators import call_operator
from shapesafe.static.objects.definitions import DictValue, Instance, array_type
from shapesafe.static.objects.heap import (
    ITEMS,
    MAX_ITEMS,
    MISSING,
    Conditional,
    Items,
    ListValue,
    Ratio,
)
from shapesafe.static.objects.truths import Flag, both, either, opposite
from shapesafe.static.state.branching import each_option
from shapesafe.static.state.join import elements, summarise
from shapesafe.static.values import (
    SOME_FLOAT,
    SOME_STR,
    UNKNOWN,
    Axes,
    Many,
    NamedResult,
    OpenShape,
    TensorValue,
    TorchSize,
    Value,
    is_size,
    shape_of,
)

NAMES: Final[dict[type, str]] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Mod: "mod",
    ast.FloorDiv: "floordiv",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
}
_FUNCTIONS: Final[dict[str, Callable[[Any, Any], Any]]] = {
    name: getattr(operator, f"__{name}__") for name in NAMES.values()
}
_UNARY: Final[dict[type, str]] = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
_TESTS: Final = (Flag, Comparison, Junction)
_MAX_BITS: Final = 256
_MAX_TEXT: Final = 10_000


def binary(m: AbstractMachine, name: str, left: Value, right: Value) -> Value:
    if isinstance(left, int | float | complex) and isinstance(right, int | float | complex):
        return _constants(name, left, right)
    if {type(left), type(right)} in ({TensorValue, NamedResult}, {float, NamedResult}):
        return refuse_tuple(m, left if isinstance(left, NamedResult) else right)
    if {type(left), type(right)} == {TensorValue, tuple} and name != "mul":
        return refuse_tuple(m, left if isinstance(left, tuple) else right)
    if isinstance(left, TensorValue):
        return call_operator(m, f"torch.Tensor.__{name}__", (left, right), {})
    if isinstance(left, Conditional):
        return each_option(
            m, left, lambda option: binary(m, name, option, m.settle(right)), takes_none=False
        )
    if isinstance(left, Instance) and left.cls.find(f"__{name}__") is not MISSING:
        return m.call_method(left, f"__{name}__", right)
    if isinstance(right, TensorValue):
        return call_operator(m, f"torch.Tensor.__r{name}__", (right, left), {})
    if isinstance(right, Conditional):
        return each_option(m, right, lambda option: binary(m, name, left, option))
    if isinstance(right, Instance) and right.cls.find(f"__r{name}__") is not MISSING:
        return m.call_method(right, f"__r{name}__", left)
    kinds = {type_name(left), type_name(right)}
    if kinds == {"builtins.bool"} and name in ("and", "or"):
        return (both if name == "and" else either)(truth(m, left), truth(m, right))
    if kinds <= {"builtins.int", "builtins.bool"}:
        return _sizes(name, as_size(left), as_size(right))
    if kinds <= {"builtins.int", "builtins.bool", "builtins.float"}:
        return _floats(name, left, right)
    if name == "or" and kinds != {"builtins.set"}:
        if isinstance(left, DictValue) and isinstance(right, DictValue):
            return m.new_dict(left.slots | right.slots)
        return union_form(m, left, right)
    return _sequences(m, name, left, right)


def augmented(m: AbstractMachine, name: str, left: Value, right: Value) -> Value:
    """`left += right` and the like."""
    if isinstance(left, TensorValue) and name != "matmul":
        return call_operator(m, f"torch.Tensor.__i{name}__", (left, right), {})
    if isinstance(left, Conditional):
        return each_option(m, left, lambda option: augmented(m, name, option, right))
    if isinstance(left, Instance) and left.cls.find(f"__i{name}__") is not MISSING:
        return m.call_method(left, f"__i{name}__", right)
    if isinstance(left, ListValue):
        if name == "add":
            items = concatenate(m, left.items, m.iterate(right))
        else:
            items = m.iterate(binary(m, name, left, right))
        m.store.write(left, ITEMS, items)
        return left
    if isinstance(left, DictValue):
        m.call_method(left, "update", right)
        return left
    return binary(m, name, left, right)


def unary(m: AbstractMachine, op: ast.unaryop, value: Value) -> Value:
    if isinstance(op, ast.Not):
        return opposite(truth(m, value))
    name = _UNARY[type(op)]
    if isinstance(value, TensorValue):
        return call_operator(m, f"torch.Tensor.__{name}__", (value,), {})
    if array_type(value):
        return m.call_method(value, f"__{name}__")
    if name == "invert":
        return -1 - value if is_size(value) else UNKNOWN
    if type_name(value) in ("builtins.int", "builtins.bool", "builtins.float", "builtins.complex"):
        return binary(m, "mul", value, -1 if name == "neg" else 1)
    return UNKNOWN


def as_size(value: Value) -> Size:
    """Convert an int or a bool, known or not, to a size."""
    return value + 0 if isinstance(value, int | Polynomial) else opaque(0)


def concatenate(m: AbstractMachine, one: Items, other: Items) -> Items:
    if isinstance(one, tuple) and isinstance(other, tuple) and len(one + other) <= MAX_ITEMS:
        return one + other
    return summarise(m, (*elements(one), *elements(other)))


def _constants(name: str, left: complex, right: complex) -> Value:
    if isinstance(left, int) and isinstance(right, int):
        bits = left.bit_length() * right if name == "pow" else right if name == "lshift" else 0
        if max(bits, left.bit_length(), right.bit_length()) > _MAX_BITS:
            return opaque(None)
    try:
        return _FUNCTIONS[name](left, right)
    except (ArithmeticError, TypeError, ValueError):
        return UNKNOWN


def _sizes(name: str, left: Size, right: Size) -> Value:
    if name in ("floordiv", "mod", "truediv") and right == 0:
        return UNKNOWN
    if name in ("add", "sub", "mul", "floordiv", "mod"):
        return _FUNCTIONS[name](left, right)
    if name == "truediv":
        return Ratio(left, right)
    if name == "pow":
        if isinstance(right, int):
            return left**right if right >= 0 else SOME_FLOAT
        return opaque(1) if isinstance(left, int) and left > 0 else UNKNOWN
    if name in ("lshift", "rshift") and isinstance(right, int) and 0 <= right < 64:
        return left * 2**right if name == "lshift" else left // 2**right
    if name == "and" and isinstance(right, int) and right >= 0 and (right + 1).bit_count() == 1:
        return left % (right + 1)
    return opaque(None)


def _floats(name: str, left: Value, right: Value) -> Value:
    """Apply an operator to floats. The result stays a ratio only if no rounding can occur."""
    one, other = as_ratio(left), as_ratio(right)
    if not (one and other and _is_binary(one) and _is_binary(other)):
        return SOME_FLOAT
    (a, b), (c, d) = (one.numerator, one.denominator), (other.numerator, other.denominator)
    if name == "mul":
        return Ratio(a * c, b * d)
    if name in ("add", "sub"):
        return Ratio(_FUNCTIONS[name](a * d, c * b), b * d)
    return Ratio(a * d, b * c) if name == "truediv" and c != 0 else SOME_FLOAT


def _is_binary(ratio: Ratio) -> bool:
    return isinstance(ratio.denominator, int) and ratio.denominator.bit_count() == 1


def _sequences(m: AbstractMachine, name: str, left: Value, right: Value) -> Value:
    if name == "mul" and type_name(left) in ("builtins.int", "builtins.bool"):
        left, right = right, left
    if type_name(left) == "builtins.str":
        return _text(name, left, right)
    if isinstance(left, ListValue) and left.kind == "list":
        if name == "add":
            return m.new_list(concatenate(m, left.items, m.iterate(right)))
        return m.new_list(_repeat(m, left.items, right)) if name == "mul" else UNKNOWN
    if name == "mul" and isinstance(left, tuple | Many):
        return _repeat(m, left, right)
    if name != "add" or not all(isinstance(s, tuple | Many | OpenShape) for s in (left, right)):
        return UNKNOWN
    if isinstance(left, OpenShape) or isinstance(right, OpenShape):
        return open_tuple([*_parts(left), *_parts(right)])
    joined = concatenate(m, m.iterate(left), m.iterate(right))
    return (
        TorchSize(joined) if isinstance(left, TorchSize) and isinstance(joined, tuple) else joined
    )


def _parts(value: Value) -> tuple[Value, ...]:
    if isinstance(value, OpenShape):
        return value.parts()
    return value if isinstance(value, tuple) else (Axes(),)


def open_tuple(parts: list[Value]) -> Value:
    """A tuple that has the axes of a `*batch` among its items."""
    known = [part for part in parts if is_size(part) or isinstance(part, Axes)]
    return shape_of(known) if len(known) == len(parts) else Many()


def _repeat(m: AbstractMachine, items: Items, count: Value) -> Items:
    if isinstance(items, tuple) and isinstance(count, int) and len(items) * count <= MAX_ITEMS:
        return items * max(count, 0)
    many = summarise(m, elements(items))
    if isinstance(items, tuple) and is_size(count) and m.path.decide(at_least(count, 0)):
        return Many(many.element, len(items) * count)
    return many


def _text(name: str, left: Value, right: Value) -> Value:
    if isinstance(left, str) and len(left) < _MAX_TEXT:
        if name == "add" and isinstance(right, str):
            return left + right
        if name == "mul" and isinstance(right, int) and len(left) * right < _MAX_TEXT:
            return left * max(right, 0)
        values = right if isinstance(right, tuple) else (right,)
        if name == "mod" and all(isinstance(v, int | str) for v in values) and _is_tame(left):
            try:
                return left % right
            except (TypeError, ValueError, OverflowError):
                return UNKNOWN
    return SOME_STR


def _is_tame(template: str) -> bool:
    """Whether no field of it can ask for a huge width."""
    return "*" not in template and sum(map(str.isdigit, template)) <= 3
