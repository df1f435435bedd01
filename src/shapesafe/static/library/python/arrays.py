"""The one NumPy array that models are built from: a `linspace` of rates, one for each layer."""

from typing import Final

from shapesafe.static.language.subscripts import get_item
from shapesafe.static.machine.natives import native
from shapesafe.static.machine.state import Machine
from shapesafe.static.objects.heap import ITEMS, MAX_ITEMS, ClassValue, Instance, Items, Many
from shapesafe.static.values import SOME_FLOAT, UNKNOWN, Value

ARRAY: Final = "numpy.linspace.array"


def _array(m: Machine, items: Items) -> Value:
    cls = m.resolve(ARRAY)
    assert isinstance(cls, ClassValue)
    cls.is_open = True
    array = Instance(m.store.clock, cls)
    array.slots[ITEMS] = items
    return array


@native("numpy", "linspace")
def linspace(m: Machine, start: Value, stop: Value, num: Value = 50) -> Value:
    is_plain = all(isinstance(end, int | float) for end in (start, stop))
    if is_plain and isinstance(num, int) and 0 <= num <= MAX_ITEMS:
        return _array(m, (SOME_FLOAT,) * num)
    return UNKNOWN


@native(ARRAY, "__iter__")
def elements(m: Machine, array: Instance) -> Value:
    return array.slots[ITEMS]


@native(ARRAY, "tolist")
def to_list(m: Machine, array: Instance) -> Value:
    return m.new_list(m.iterate(array))


@native(ARRAY, "__getitem__")
def item(m: Machine, array: Instance, key: Value) -> Value:
    if not isinstance(key, int | slice):
        return UNKNOWN
    part = get_item(m, array.slots[ITEMS], key)
    return _array(m, part) if isinstance(part, tuple | Many) else part
