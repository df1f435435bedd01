"""Lists, tuples and sets."""

from shapesafe.spec.sizes import opaque
from shapesafe.static.language.arithmetic import concatenate
from shapesafe.static.language.sets import distinct, new_set
from shapesafe.static.language.subscripts import get_item, set_item
from shapesafe.static.language.truth import equals
from shapesafe.static.library.python.iterators import sort_items
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native
from shapesafe.static.objects.heap import ITEMS, MISSING, Items, ListValue
from shapesafe.static.state.join import elements, summarise
from shapesafe.static.values import UNKNOWN, Many, OpenShape, Value


@native("builtins", "list")
def to_list(m: AbstractMachine, iterable: Value = ()) -> Value:
    return m.new_list(m.iterate(iterable))


@native("builtins", "tuple")
def to_tuple(m: AbstractMachine, iterable: Value = ()) -> Value:
    return iterable if isinstance(iterable, OpenShape) else m.iterate(iterable)


@native("builtins", "set frozenset")
def to_set(m: AbstractMachine, iterable: Value = ()) -> Value:
    return new_set(m, m.iterate(iterable))


@native("builtins", "slice")
def to_slice(
    m: AbstractMachine, first: Value, second: Value = MISSING, step: Value = None
) -> Value:
    return slice(first) if second is MISSING else slice(first, second, step)


def _put(m: AbstractMachine, container: ListValue, items: Items) -> None:
    m.store.write(container, ITEMS, distinct(m, items) if container.kind == "set" else items)


@native("builtins.list", "append")
@native("builtins.set", "add")
def append(m: AbstractMachine, container: Value, item: Value) -> None:
    extend(m, container, (item,))


@native("builtins.list", "extend")
@native("builtins.set", "update")
def extend(m: AbstractMachine, container: Value, iterable: Value) -> None:
    if isinstance(container, ListValue):
        _put(m, container, concatenate(m, container.items, m.iterate(iterable)))


@native("builtins.list", "insert")
def insert(m: AbstractMachine, container: Value, index: Value, item: Value) -> None:
    set_item(m, container, slice(index, index), (item,))


@native("builtins.list", "pop")
def pop(m: AbstractMachine, container: ListValue, index: Value = -1) -> Value:
    item = get_item(m, container, index)
    set_item(m, container, index, MISSING)
    return item


@native("builtins.set", "pop")
def pop_any(m: AbstractMachine, container: ListValue) -> Value:
    rest = summarise(m, elements(container.items))
    m.store.write(container, ITEMS, rest)
    return rest.element


@native("builtins.list", "clear")
@native("builtins.set", "clear")
def clear(m: AbstractMachine, container: ListValue) -> None:
    _put(m, container, ())


@native("builtins.list", "copy")
@native("builtins.set", "copy")
def copy(m: AbstractMachine, container: ListValue) -> Value:
    return m.new_list(container.items, container.kind)


@native("builtins.list", "reverse")
def reverse_in_place(m: AbstractMachine, container: ListValue) -> None:
    if isinstance(container.items, tuple):
        _put(m, container, container.items[::-1])


@native("builtins.list", "sort")
def sort(
    m: AbstractMachine, container: ListValue, key: Value = None, reverse: Value = False
) -> None:
    _put(m, container, sort_items(m, container.items, key, reverse))


def _matches(m: AbstractMachine, sequence: Value, item: Value) -> list[bool | None]:
    items = m.iterate(sequence)
    if isinstance(items, Many):
        return [None]
    return [m.path.decide(equals(m, item, other)) for other in items]


@native("builtins.list", "index")
@native("builtins.tuple", "index")
def index(m: AbstractMachine, sequence: Value, item: Value) -> Value:
    matches = _matches(m, sequence, item)
    if True in matches and None not in matches[: matches.index(True)]:
        return matches.index(True)
    m.possible_raises += 1
    return opaque() if None in matches else UNKNOWN


@native("builtins.list", "count")
@native("builtins.tuple", "count")
def count(m: AbstractMachine, sequence: Value, item: Value) -> Value:
    matches = _matches(m, sequence, item)
    return opaque() if None in matches else matches.count(True)


@native("builtins.list", "remove")
@native("builtins.set", "remove discard")
def remove(m: AbstractMachine, container: ListValue, item: Value) -> None:
    position = index(m, container, item)
    if position is not UNKNOWN:
        set_item(m, container, position, MISSING)
