"""`container[key]`: reading, writing and deleting."""

from dataclasses import replace

from shapesafe.spec.sizes import is_opaque, opaque
from shapesafe.static.language.annotations import subscript_form
from shapesafe.static.language.attributes import set_attribute
from shapesafe.static.language.failures import python_error, refuse_tuple
from shapesafe.static.language.kinds import as_key, is_exact
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.operators import call_operator
from shapesafe.static.objects.callables import AnnotationValue, External
from shapesafe.static.objects.definitions import ClassValue, DictValue, Instance, Module
from shapesafe.static.objects.heap import (
    ITEMS,
    MAX_ITEMS,
    MISSING,
    REST,
    Conditional,
    Items,
    ListValue,
)
from shapesafe.static.state.aliases import escape
from shapesafe.static.state.branching import each_option
from shapesafe.static.state.join import Join, cover, elements, summarise
from shapesafe.static.state.summaries import element_of
from shapesafe.static.values import (
    INT64,
    SOME_STR,
    UNKNOWN,
    Many,
    OpenShape,
    TensorValue,
    TorchSize,
    Value,
    is_size,
    shape_of,
)

_MAX_JOINED = 16
"""In a larger dict, an entry under an unknown key blurs all the others."""


def get_item(m: AbstractMachine, container: Value, key: Value) -> Value:
    if isinstance(container, TensorValue):
        return call_operator(m, "torch.Tensor.__getitem__", (container, _as_index(key)), {})
    if isinstance(key, Conditional):
        return each_option(m, key, lambda option: get_item(m, m.settle(container), option))
    match container:
        case tuple() if type(key) is tuple:
            m.possible_raises += 1
            return refuse_tuple(m, container)
        case tuple() | Many():
            item = _of_sequence(m, container, key)
            if isinstance(container, TorchSize) and isinstance(item, tuple):
                return TorchSize(item)
            return item
        case ListValue(items=items):
            item = _of_sequence(m, items, key)
            if isinstance(key, slice) and isinstance(item, tuple | Many):
                return m.new_list(item)
            return item
        case DictValue(owner=Module() as module) if isinstance(key, str) and not module.is_main:
            return m.attribute(module, key)
        case DictValue():
            value = look_up(m, container, key)
            return python_error(m, "KeyError") if value is MISSING else value
        case str() | range():
            return _of_constant(m, container, key)
        case OpenShape():
            return _of_open_shape(container, key)
        case Conditional():
            return each_option(m, container, lambda option: get_item(m, option, key))
        case Instance(cls=cls) if cls.find("__getitem__") is not MISSING:
            return m.call_method(container, "__getitem__", key)
        case Instance(cls=cls) if cls.record == "namedtuple":
            return _of_sequence(m, m.iterate(container), key)
        case ClassValue(record="enum"):
            return m.attribute(container, key) if isinstance(key, str) else UNKNOWN
        case ClassValue():
            return container
        case External(name="sys.modules"):
            module = m.frame.module
            return module if key == ("__main__" if module.is_main else module.name) else UNKNOWN
        case External() | AnnotationValue():
            return subscript_form(m, container, key)
    m.possible_raises += 1
    return UNKNOWN


def _as_index(key: Value) -> Value:
    """Replace a range of unknown length in an index with a tensor of that length."""
    if type(key) is tuple:
        return tuple(map(_as_index, key))
    if isinstance(key, Many) and key.length and is_size(key.element) and is_opaque(key.element):
        return TensorValue((key.length,), INT64, requires_grad=False)
    return key


def look_up(m: AbstractMachine, table: DictValue, key: Value) -> Value:
    """The entry; MISSING, or a `Conditional` that holds it, if there may be none."""
    if is_exact(key):
        value = m.settle(table.slots.get(as_key(key), MISSING))
        return UNKNOWN if value is MISSING and REST in table.slots else value
    m.possible_raises += 1
    return escape(m, table) if table.slots else MISSING


def set_item(m: AbstractMachine, container: Value, key: Value, value: Value) -> Value:
    """Assign an item; MISSING deletes it."""
    match container:
        case TensorValue():
            call_operator(m, "torch.Tensor.__setitem__", (container, _as_index(key), value), {})
        case ListValue():
            m.store.write(container, ITEMS, _with_item(m, container.items, key, value))
        case DictValue():
            set_entry(m, container, key, value)
        case Conditional():
            each_option(m, container, lambda option: set_item(m, option, key, value))
        case Instance():
            name, values = ("__delitem__", ()) if value is MISSING else ("__setitem__", (value,))
            m.call_method(container, name, key, *values)
    return None


def set_entry(m: AbstractMachine, table: DictValue, key: Value, value: Value) -> None:
    if table.owner is not None:
        set_attribute(m, table.owner, key, value)
    if is_exact(key):
        has_room = len(table.slots) < MAX_ITEMS or as_key(key) in table.slots
        m.store.write(table, *((as_key(key), value) if has_room else (REST, UNKNOWN)))
        return
    join, is_small = Join(m), len(table.slots) <= _MAX_JOINED
    for other, old in list(table.slots.items()):
        if old is not UNKNOWN:
            m.store.write(table, other, join.values(old, value) if is_small else UNKNOWN)
    m.store.write(table, REST, UNKNOWN)


def _is_known(key: slice) -> bool:
    parts = (key.start, key.stop, key.step)
    return all(part is None or isinstance(part, int) for part in parts) and key.step != 0


def _of_sequence(m: AbstractMachine, items: Items, key: Value) -> Value:
    key = as_key(key)
    if isinstance(key, slice):
        if isinstance(items, tuple) and (_is_known(key) or not items):
            return items[key] if items else ()
        if key.start is None and key.stop is None and key.step in (None, -1):
            return replace(items, turns=None) if isinstance(items, Many) else items
        return summarise(m, elements(items))
    if isinstance(items, Many):
        return element_of(items)
    if isinstance(key, int):
        in_range = -len(items) <= key < len(items)
        return m.settle(items[key]) if in_range else python_error(m, "IndexError")
    m.possible_raises += 1
    return escape(m, items) if key is UNKNOWN else cover(m, items)


def _of_constant(m: AbstractMachine, sequence: str | range, key: Value) -> Value:
    if isinstance(key, int) or (isinstance(key, slice) and _is_known(key)):
        try:
            return sequence[key]
        except IndexError:
            return python_error(m, "IndexError")
    return SOME_STR if isinstance(sequence, str) else UNKNOWN


def _of_open_shape(shape: OpenShape, key: Value) -> Value:
    if not isinstance(key, slice):
        size = shape.size(key) if isinstance(key, int) else None
        return (UNKNOWN if key is UNKNOWN else opaque()) if size is None else size
    if _is_known(key) and key.step is None:
        # A bound must not fall within the open part.
        bounds = [bound for bound in (key.start, key.stop) if bound is not None]
        if all(-len(shape.after) <= bound <= len(shape.before) for bound in bounds):
            part = shape_of(shape.parts()[key])
            return TorchSize(part) if isinstance(part, tuple) else part
    return OpenShape.unknown()


def _with_item(m: AbstractMachine, items: Items, key: Value, value: Value) -> Items:
    new = m.iterate(value) if isinstance(key, slice) and value is not MISSING else (value,)
    if isinstance(items, tuple) and isinstance(new, tuple):
        changed = list(items)
        if isinstance(key, int) and -len(items) <= key < len(items):
            key = slice(key, key + 1 or None)
        if isinstance(key, slice) and _is_known(key) and key.step is None:
            changed[key] = () if value is MISSING else new
            return tuple(changed)
        if not isinstance(key, slice) and value is not MISSING and key is not UNKNOWN:
            return tuple(Join(m).values(item, value) for item in items)
    return summarise(
        m, (item for item in (*elements(items), *elements(new)) if item is not MISSING)
    )
