"""Built-ins and `math` functions on numbers."""

import ast
import math
from collections.abc import Callable
from functools import reduce

from shapesafe.spec.conditions import at_least
from shapesafe.spec.sizes import Polynomial, Size, maximum, minimum, opaque
from shapesafe.static.language.arithmetic import as_size, binary
from shapesafe.static.language.kinds import type_name
from shapesafe.static.language.truth import compare, truth
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import NATIVES, native
from shapesafe.static.machine.operators import call_operator
from shapesafe.static.objects.definitions import array_type
from shapesafe.static.objects.heap import MISSING, Conditional, ListValue, Ratio
from shapesafe.static.reporting.observations import has_known_shape
from shapesafe.static.state.branching import choose, each_option
from shapesafe.static.state.join import cover
from shapesafe.static.state.summaries import element_of
from shapesafe.static.values import (
    SOME_FLOAT,
    UNKNOWN,
    Many,
    OpenShape,
    TensorValue,
    Value,
    is_size,
)

_MAX_DIGITS = 40


def _fold(function: Callable[..., Value], *args: Value) -> Value:
    try:
        return function(*args)
    except (ArithmeticError, ValueError, TypeError):
        return UNKNOWN


def _floor(ratio: Ratio) -> Size:
    return ratio.numerator // ratio.denominator


@native("builtins", "int")
@native("math", "trunc")
def to_int(m: AbstractMachine, value: Value = 0) -> Value:
    if isinstance(value, int | float) or (isinstance(value, str) and len(value) < _MAX_DIGITS):
        m.possible_raises += isinstance(value, str)
        return _fold(int, value)
    if isinstance(value, Conditional):
        return each_option(m, value, lambda option: to_int(m, option))
    if isinstance(value, Ratio):
        signs = (at_least(value.numerator, 0), at_least(value.denominator, 0))
        if all(map(m.path.decide, signs)):
            return _floor(value)
    if type_name(value) == "builtins.bool":
        return choose(m, truth(m, value), lambda: 1, lambda: 0)
    if isinstance(value, Polynomial):
        return value
    m.possible_raises += 1
    return opaque(None)


@native("builtins", "float")
def to_float(m: AbstractMachine, value: Value = 0.0) -> Value:
    if isinstance(value, int | float | str):
        return _fold(float, value)
    m.possible_raises += not is_size(value)
    return Ratio(value, 1) if is_size(value) else value if isinstance(value, Ratio) else SOME_FLOAT


@native("builtins", "bool")
def to_bool(m: AbstractMachine, value: Value = False) -> Value:
    return truth(m, value)


@native("builtins", "complex")
def to_complex(m: AbstractMachine, real: Value = 0, imag: Value = 0) -> Value:
    known = isinstance(real, int | float) and isinstance(imag, int | float)
    return _fold(complex, real, imag) if known else UNKNOWN


@native("math", "floor")
def floor(m: AbstractMachine, value: Value) -> Value:
    if isinstance(value, Ratio):
        return _floor(value)
    return _fold(math.floor, value) if isinstance(value, float) else to_int(m, value)


@native("math", "ceil")
def ceil(m: AbstractMachine, value: Value) -> Value:
    if isinstance(value, Ratio):
        return -(-value.numerator // value.denominator)
    return _fold(math.ceil, value) if isinstance(value, float) else to_int(m, value)


@native("builtins", "round")
def round_number(m: AbstractMachine, number: Value, ndigits: Value = None) -> Value:
    if isinstance(number, int | float) and (ndigits is None or ndigits in range(_MAX_DIGITS)):
        return _fold(round, number, ndigits)
    if is_size(number) and ndigits is None:
        return number
    return opaque(None) if ndigits is None and type_name(number) == "builtins.float" else UNKNOWN


@native("builtins", "abs")
def absolute(m: AbstractMachine, value: Value) -> Value:
    if isinstance(value, TensorValue):
        return call_operator(m, "torch.abs", (value,), {})
    if array_type(value):
        return m.call_method(value, "copy")
    if isinstance(value, Polynomial):
        return m.path.facts.simplify(maximum(value, -value))
    return abs(value) if isinstance(value, int | float | complex) else UNKNOWN


@native("builtins", "divmod")
def quotient_and_remainder(m: AbstractMachine, left: Value, right: Value) -> Value:
    return binary(m, "floordiv", left, right), binary(m, "mod", left, right)


@native("builtins", "pow")
def power(m: AbstractMachine, base: Value, exp: Value) -> Value:
    return binary(m, "pow", base, exp)


@native("builtins", "sum")
def total(m: AbstractMachine, iterable: Value, start: Value = 0) -> Value:
    items = m.iterate(iterable)
    if isinstance(items, tuple):
        return reduce(lambda a, b: binary(m, "add", a, m.settle(b)), items, start)
    item = element_of(items)
    if isinstance(item, TensorValue) and has_known_shape(item, m.path.facts):
        is_filled = items.length and m.path.decide(at_least(items.length, 1))
        return binary(m, "add", start, item) if is_filled else UNKNOWN
    return opaque(None) if is_size(item) and is_size(start) else UNKNOWN


@native("numpy", "sum")
def total_of_ints(m: AbstractMachine, numbers: Value) -> Value:
    items = m.iterate(numbers) if isinstance(numbers, tuple | ListValue) else None
    are_ints = isinstance(items, tuple) and items and all(map(is_size, items))
    return total(m, items) if are_ints else UNKNOWN


@native("math", "prod")
@native("numpy", "prod")
def product(m: AbstractMachine, iterable: Value) -> Value:
    items = (iterable,) if is_size(iterable) else m.iterate(iterable)
    if isinstance(items, Many):
        return opaque() if isinstance(iterable, OpenShape) else UNKNOWN
    return reduce(lambda a, b: binary(m, "mul", a, m.settle(b)), (1, *items))


def _extreme(op: ast.cmpop, on_sizes: Callable[[Size, Size], Size]) -> Callable[..., Value]:
    def better(m: AbstractMachine, one: Value, other: Value) -> Value:
        if is_size(one) and is_size(other):
            return m.path.facts.simplify(on_sizes(one, other))
        if UNKNOWN in (one, other) or TensorValue in (type(one), type(other)):
            return UNKNOWN
        return choose(m, truth(m, compare(m, op, other, one)), lambda: other, lambda: one)

    def extreme(
        m: AbstractMachine, *args: Value, key: Value = None, default: Value = MISSING
    ) -> Value:
        items = m.iterate(args[0]) if len(args) == 1 else args
        if isinstance(items, Many):
            return element_of(items) if default is MISSING else UNKNOWN
        if not items:
            return UNKNOWN if default is MISSING else default
        return reduce(lambda a, b: better(m, a, b), items) if key is None else cover(m, items)

    return extreme


native("builtins", "min")(_extreme(ast.Lt(), minimum))
native("builtins", "max")(_extreme(ast.Gt(), maximum))


@native("operator", "index")
@native("torch", "sym_int")
def index(m: AbstractMachine, value: Value) -> Value:
    return as_size(value) if type_name(value) in ("builtins.int", "builtins.bool") else opaque(None)


@native("builtins.int", "bit_length")
def bit_length(m: AbstractMachine, number: Value) -> Value:
    return number.bit_length() if isinstance(number, int) else opaque()


@native("builtins.float", "is_integer")
def is_integer(m: AbstractMachine, number: Value) -> Value:
    return number.is_integer() if isinstance(number, float) else UNKNOWN


@native("math", "comb")
def ways_to_choose(m: AbstractMachine, n: Value, k: Value) -> Value:
    is_small = isinstance(n, int) and n <= _MAX_DIGITS
    return _fold(math.comb, n, k) if is_small and isinstance(k, int) else opaque()


def _folded(function: Callable[..., Value], otherwise: Callable[[], Value]) -> Callable[..., Value]:
    def compute(m: AbstractMachine, *args: Value) -> Value:
        known = all(isinstance(arg, int | float) for arg in args)
        return _fold(function, *args) if known else otherwise()

    return compute


for _name in ("sqrt", "log", "log2", "log10", "exp", "pow", "sin", "cos", "tanh", "erf", "fabs"):
    NATIVES[f"math.{_name}"] = _folded(getattr(math, _name), lambda: SOME_FLOAT)
for _name in ("gcd", "lcm", "isqrt"):
    NATIVES[f"math.{_name}"] = _folded(getattr(math, _name), opaque)
for _name in ("sqrt", "log", "log2", "exp"):
    NATIVES[f"numpy.{_name}"] = _folded(getattr(math, _name), lambda: UNKNOWN)
NATIVES["numpy.ceil"] = _folded(lambda number: float(math.ceil(number)), lambda: UNKNOWN)
NATIVES["numpy.floor"] = _folded(lambda number: float(math.floor(number)), lambda: UNKNOWN)
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "matmul"):
    NATIVES[f"operator.{_name}"] = lambda m, a, b, *, name=_name: binary(m, name, a, b)
