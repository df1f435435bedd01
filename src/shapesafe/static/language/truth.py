"""Truth values and comparisons."""

import ast
import operator
from collections.abc import Callable
from typing import Any, Final

from shapesafe.spec import conditions
from shapesafe.spec.conditions import Comparison, Condition, Junction
from shapesafe.spec.sizes import Polynomial, Size, is_opaque
from shapesafe.static.language.kinds import as_key, is_exact, is_same, type_name
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.operators import call_operator
from shapesafe.static.objects.callables import External
from shapesafe.static.objects.definitions import DictValue, Instance
from shapesafe.static.objects.heap import MISSING, REST, Conditional, ListValue, Ratio
from shapesafe.static.objects.truths import Flag, Truth, WhyUndecided, both, either, lost, opposite
from shapesafe.static.values import (
    SOME_BOOL,
    UNKNOWN,
    DeviceValue,
    DType,
    Many,
    OpenShape,
    Scalar,
    TensorValue,
    Value,
    is_size,
)

_ORDERINGS: Final[dict[type, tuple[str, str, Callable[[Size, Size], Condition]]]] = {
    ast.Eq: ("eq", "eq", conditions.equal),
    ast.NotEq: ("ne", "ne", conditions.unequal),
    ast.Lt: ("lt", "gt", conditions.less),
    ast.LtE: ("le", "ge", conditions.at_most),
    ast.Gt: ("gt", "lt", conditions.greater),
    ast.GtE: ("ge", "le", conditions.at_least),
}
_NUMBERS: Final = frozenset({"builtins.bool", "builtins.int", "builtins.float", "builtins.complex"})
_MAX_DEPTH: Final = 8
_MAX_LOST_WEIGHT: Final = 3


def truth(m: AbstractMachine, value: Value) -> Truth:
    """`bool(value)`"""
    if type(value) is bool:
        return value
    match m.settle(value):
        case Flag() | Comparison() | Junction() as test:
            verdict = m.path.decide(test)
            return test if verdict is None else verdict
        case None | int() | float() | str() | bytes() | tuple() | range() as constant:
            return bool(constant)
        case Polynomial() as size:
            return conditions.unequal(size, 0)
        case Conditional() as choice:
            return over_options(m, choice, lambda option: truth(m, option))
        case ListValue(kind="list" | "set", items=items):
            return bool(items) if isinstance(items, tuple) else lost()
        case DictValue(slots=slots):
            certain = any(key is not REST and not _may_lack(item) for key, item in slots.items())
            return certain or (bool(slots) and lost())
        case Instance() as instance:
            return _instance_truth(m, instance)
        case TensorValue():
            return Flag(WhyUndecided.DATA)
        case External(definite=definite):
            return definite or lost()
        case Scalar() | Ratio() | Many() | OpenShape():
            return lost()
        case other:
            return lost() if other is UNKNOWN or other is MISSING else True


def _instance_truth(m: AbstractMachine, instance: Instance) -> Truth:
    for name in ("__bool__", "__len__"):
        if instance.cls.find(name) is not MISSING:
            return truth(m, m.call_method(instance, name))
    if instance.cls.record == "enum":
        return as_key(instance) is instance or truth(m, instance.slots["value"])
    return lost() if instance.cls.is_open and not instance.cls.is_module else True


def _may_lack(entry: Value) -> bool:
    return isinstance(entry, Conditional) and any(option is MISSING for option in entry.options())


def over_options(m: AbstractMachine, value: Value, test: Callable[[Value], Truth | None]) -> Truth:
    """A test of a value that may be one of several. None from `test` means undecided."""
    value = m.settle(value)
    if not isinstance(value, Conditional):
        verdict = test(value)
        return lost() if verdict is None else verdict
    return select(value.test, over_options(m, value.yes, test), over_options(m, value.no, test))


def select(test: Truth, yes: Truth, no: Truth) -> Truth:
    if yes == no:
        return yes
    if isinstance(yes, bool) and isinstance(no, bool):
        return test if yes else opposite(test)
    return either(both(test, yes), both(opposite(test), no))


def is_present(m: AbstractMachine, entry: Value) -> Truth:
    """Whether a slot that holds this is there at all."""
    return over_options(m, entry, lambda option: option is not MISSING)


def compare(m: AbstractMachine, op: ast.cmpop, left: Value, right: Value) -> Value:
    """Apply a comparison. The result is a truth value, or for tensors a tensor."""
    kind = type(op)
    if kind is ast.Is or kind is ast.IsNot:
        same = _over_pairs(m, left, right, _is_same)
        return same if kind is ast.Is else opposite(same)
    if kind is ast.In or kind is ast.NotIn:
        found = _over_pairs(m, left, right, lambda item, whole: contains(m, whole, item))
        return found if kind is ast.In else opposite(found)
    name, reflected, on_sizes = _ORDERINGS[kind]
    if is_size(left) and is_size(right):
        return _worth_keeping(on_sizes(left, right))
    if left is not None and right is not None:
        if isinstance(left, TensorValue):
            return call_operator(m, f"torch.Tensor.__{name}__", (left, right), {})
        if isinstance(right, TensorValue) and left is not UNKNOWN:
            return call_operator(m, f"torch.Tensor.__{reflected}__", (right, left), {})
    if left is UNKNOWN or right is UNKNOWN:
        return UNKNOWN
    for one, other, method in ((left, right, name), (right, left, reflected)):
        if (
            isinstance(one, Instance)
            and one.cls.module is None
            and f"__{method}__" in one.cls.slots
        ):
            return m.call_method(one, f"__{method}__", other)
    if any(
        isinstance(s, Conditional) and TensorValue in map(type, s.options()) for s in (left, right)
    ):
        return UNKNOWN
    if name in ("eq", "ne"):
        same = equals(m, left, right)
        return same if name == "eq" else opposite(same)
    return _over_pairs(m, left, right, lambda a, b: _order(m, kind, a, b))


def _worth_keeping(condition: Condition) -> Truth:
    """Replace a long formula of unknown numbers, which is slow to prove from, with a flag."""
    size = condition.size if isinstance(condition, Comparison) else 0
    is_tangled = isinstance(size, Polynomial) and size.weight > _MAX_LOST_WEIGHT
    return lost() if is_tangled and is_opaque(size) else condition


def _is_same(one: Value, other: Value) -> Truth | None:
    for test, constant in ((one, other), (other, one)):
        if isinstance(test, Flag | Comparison | Junction) and isinstance(constant, bool):
            return test if constant else opposite(test)
    return is_same(one, other)


def _over_pairs(
    m: AbstractMachine, left: Value, right: Value, test: Callable[[Value, Value], Truth | None]
) -> Truth:
    return over_options(m, left, lambda a: over_options(m, right, lambda b: test(a, b)))


def _order(m: AbstractMachine, kind: type, left: Any, right: Any) -> Truth | None:
    name, _, on_sizes = _ORDERINGS[kind]
    if _is_plain(left) and _is_plain(right):
        try:
            return bool(getattr(operator, name)(left, right))
        except TypeError:
            return None
    one, other = as_ratio(left), as_ratio(right)
    if one and other:
        positive = [conditions.greater(ratio.denominator, 0) for ratio in (one, other)]
        if all(map(m.path.decide, positive)):
            sides = one.numerator * other.denominator, other.numerator * one.denominator
            return _worth_keeping(on_sizes(*sides))
    return None


def _is_plain(value: Value) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)


def as_ratio(value: Value) -> Ratio | None:
    """Convert a number to a ratio, if it is an int or a float with a short binary fraction."""
    if isinstance(value, float) and abs(value) < 2**31 and (value * 256).is_integer():
        return Ratio(*value.as_integer_ratio())
    if isinstance(value, int | Polynomial):
        return Ratio(value + 0, 1)
    return value if isinstance(value, Ratio) else None


def equals(m: AbstractMachine, left: Value, right: Value, depth: int = 0) -> Truth:
    return _over_pairs(m, left, right, lambda a, b: _equals(m, as_key(a), as_key(b), depth))


def _equals(m: AbstractMachine, left: Value, right: Value, depth: int) -> Truth | None:
    if is_size(left) and is_size(right):
        return conditions.equal(left, right)
    if is_exact(left) and is_exact(right):
        return left == right
    if isinstance(left, DType) and isinstance(right, DType):
        if left.variable and left == right:
            return True
        return None if left.members & right.members else False
    if isinstance(left, DeviceValue) and isinstance(right, DeviceValue):
        placed = left.kind and right.kind and not (left.movable or right.movable)
        return False if placed and left.kind != right.kind else left == right or None
    if isinstance(left, OpenShape) and left == right:
        return True
    if isinstance(left, ListValue) and isinstance(right, ListValue):
        if left.kind != "list" or right.kind != "list":
            return None
        left, right = left.items, right.items
    if isinstance(left, tuple) and isinstance(right, tuple) and depth < _MAX_DEPTH:
        pairs = zip(left, right, strict=False)
        return len(left) == len(right) and both(*(equals(m, a, b, depth + 1) for a, b in pairs))
    if (
        SOME_BOOL not in (left, right)
        and isinstance(right, bool)
        and type_name(left) == "builtins.bool"
    ):
        return _is_same(left, right)
    kinds = {"builtins.tuple" if k == "torch.Size" else k for k in map(type_name, (left, right))}
    if kinds <= _NUMBERS:
        return _order(m, ast.Eq, left, right)
    if left is None or right is None:
        return is_same(left, right)
    return False if len(kinds) == 2 and not kinds & {None, "torch.Tensor", "torch.device"} else None


def contains(m: AbstractMachine, whole: Value, item: Value) -> Truth | None:
    match whole:
        case str() if isinstance(key := as_key(item), str):
            return key in whole
        case range() if isinstance(item, int):
            return item in whole
        case DictValue(slots=slots) if is_exact(item):
            present = is_present(m, slots.get(as_key(item), MISSING))
            return (
                None
                if REST in slots and (present is not True or slots[as_key(item)] is UNKNOWN)
                else present
            )
        case Instance() if whole.cls.find("__contains__") is not MISSING:
            return truth(m, m.call_method(whole, "__contains__", item))
        case tuple() | ListValue(kind="list" | "set") | DictValue():
            items = m.iterate(whole)
            if isinstance(items, tuple):
                return either(*(equals(m, item, other) for other in items))
    return None
