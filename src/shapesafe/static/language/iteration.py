"""What a `for` loop, or a `*`, takes out of a value."""

from dataclasses import replace

from shapesafe.spec.sizes import opaque
from shapesafe.static.language.truth import is_present
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.operators import call_operator
from shapesafe.static.objects.definitions import ClassValue, DictValue, Instance
from shapesafe.static.objects.heap import (
    ITEMS,
    MAX_ITEMS,
    MISSING,
    REST,
    Conditional,
    Items,
    ListValue,
    Mutable,
)
from shapesafe.static.state.branching import each_option
from shapesafe.static.values import SOME_STR, UNKNOWN, Many, OpenShape, TensorValue, Value

_MAX_ROWS = 64


def iterate(m: AbstractMachine, iterable: Value) -> Items:
    match m.settle(iterable):
        case tuple() as items:
            return tuple(items)
        case Many() as many:
            return many
        case ListValue(items=items, kind=kind) as container:
            if kind == "iterator":  # what is left depends on how far the consumer goes
                m.store.write(container, ITEMS, Many())
            return items
        case range() as numbers:
            if not numbers[MAX_ITEMS:]:
                return tuple(numbers)
            return counted(numbers) if m.is_in_script else replace(counted(numbers), turns=None)
        case str() as text:
            return tuple(text) if len(text) <= MAX_ITEMS else Many(SOME_STR)
        case DictValue() as table:
            pairs = entries(m, table)
            return tuple(key for key, _ in pairs) if pairs is not None else Many()
        case OpenShape():
            return Many(opaque())
        case TensorValue() as tensor:
            return _rows(m, tensor)
        case Conditional() as choice:
            joined = each_option(m, choice, lambda option: iterate(m, option))
            return joined if isinstance(joined, tuple | Many) else Many()
        case Instance() as instance:
            return _of_instance(m, instance)
        case ClassValue(record="enum") as cls:
            members = (v for v in cls.slots.values() if isinstance(v, Instance) and v.cls is cls)
            return tuple(dict.fromkeys(members))
    return Many()


def counted(numbers: range, *, has_begun: bool = False) -> Many:
    """A range that is too long to unroll, or what is left of one."""
    first, last = numbers[0], numbers[-1]
    element = opaque(0 if min(first, last) >= 0 else None)
    if first < 0 or numbers.step != 1 or (last - first < 2 and not has_begun):
        return Many(element)
    turns = (None, opaque(first), last) if has_begun else (first, opaque(first + 1), last)
    return Many(element, last - first + 1, turns)


def entries(m: AbstractMachine, table: Mutable) -> list[tuple[Value, Value]] | None:
    """The keys and values; None unless it is known which keys there are."""
    pairs: list[tuple[Value, Value]] = []
    for key, value in table.slots.items():
        present = key is not REST and (type(value) is not Conditional or is_present(m, value))
        if present is True:
            pairs.append((key, value))
        elif present is not False or key is REST:
            return None
    return pairs


def _rows(m: AbstractMachine, tensor: TensorValue) -> Items:
    count = tensor.size(0)
    if count is None:
        return Many()
    count = m.path.facts.simplify(count)
    if count == 0:
        return ()
    row = call_operator(m, "torch.Tensor.__getitem__", (tensor, 0), {})
    if isinstance(count, int) and count <= _MAX_ROWS:
        return tuple(replace(row) if isinstance(row, TensorValue) else row for _ in range(count))
    return Many(row, count)


def _of_instance(m: AbstractMachine, instance: Instance) -> Items:
    if instance.cls.find("__iter__") is not MISSING:
        iterator = m.call_method(instance, "__iter__")
        return Many() if isinstance(iterator, Instance) else iterate(m, iterator)
    if instance.cls.record == "namedtuple":
        return tuple(instance.slots.get(field.name, UNKNOWN) for field in instance.cls.fields)
    return Many()
