"""Dicts."""

from shapesafe.static.language.attributes import set_attribute
from shapesafe.static.language.failures import python_error
from shapesafe.static.language.iteration import entries
from shapesafe.static.language.kinds import as_key, is_exact
from shapesafe.static.language.subscripts import look_up, set_entry
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native
from shapesafe.static.objects.callables import MORE
from shapesafe.static.objects.definitions import DictValue
from shapesafe.static.objects.heap import MISSING, REST, Conditional
from shapesafe.static.state.branching import each_option
from shapesafe.static.state.join import summarise
from shapesafe.static.values import UNKNOWN, Many, Value


@native("builtins", "dict", spread=True)
@native("collections", "OrderedDict", spread=True)
def to_dict(m: AbstractMachine, source: Value = (), /, **options: Value) -> Value:
    table = m.new_dict({})
    update(m, table, source, **options)
    return table


@native("collections", "defaultdict Counter", spread=True)
def open_dict(m: AbstractMachine, /, *args: Value, **options: Value) -> Value:
    """Make a dict that may have any key."""
    return m.new_dict({REST: UNKNOWN})


@native("builtins.dict", "update", spread=True)
def update(m: AbstractMachine, table: Value, source: Value = (), /, **options: Value) -> None:
    if not isinstance(table, DictValue):
        return
    pairs = m.iterate(source) if not isinstance(source, DictValue) else tuple(source.slots.items())
    given: list[tuple[Value, Value]] = [(REST, UNKNOWN)] if isinstance(pairs, Many) else []
    for pair in pairs if isinstance(pairs, tuple) else ():
        parts = m.iterate(pair)
        given.append(
            (parts[0], parts[1])
            if isinstance(parts, tuple) and len(parts) == 2
            else (REST, UNKNOWN)
        )
    given += [(REST if key == MORE else key, value) for key, value in options.items()]
    for key, value in sorted(given, key=lambda pair: pair[0] is not REST):
        old = table.slots.get(as_key(key), MISSING) if is_exact(key) else MISSING
        set_entry(m, table, key, _or_else(m, value, old))


def _or_else(m: AbstractMachine, value: Value, default: Value) -> Value:
    if isinstance(value, Conditional) and any(option is MISSING for option in value.options()):
        return each_option(m, value, lambda option: _or_else(m, option, default))
    return default if value is MISSING else value


@native("builtins.dict", "get")
def get(m: AbstractMachine, table: DictValue, key: Value, default: Value = None) -> Value:
    if isinstance(key, Conditional):
        return each_option(m, key, lambda option: get(m, table, option, default))
    return _or_else(m, look_up(m, table, key), default)


@native("builtins.dict", "pop")
def pop(m: AbstractMachine, table: DictValue, key: Value, default: Value = MISSING) -> Value:
    value = _or_else(m, look_up(m, table, key), default)
    set_entry(m, table, key, MISSING)
    return python_error(m, "KeyError") if value is MISSING else value


@native("builtins.dict", "setdefault")
def set_default(m: AbstractMachine, table: DictValue, key: Value, default: Value = None) -> Value:
    value = get(m, table, key, default)
    set_entry(m, table, key, value)
    return value


@native("builtins.dict", "copy")
def copy(m: AbstractMachine, table: DictValue) -> Value:
    return m.new_dict(dict(table.slots))


@native("builtins.dict", "clear")
def clear(m: AbstractMachine, table: DictValue) -> None:
    for key in list(table.slots):
        m.store.write(table, key, MISSING)
        if table.owner:
            set_attribute(m, table.owner, key, MISSING)


@native("builtins.dict", "items")
def items(m: AbstractMachine, table: DictValue) -> Value:
    pairs = entries(m, table)
    return m.new_list(Many((UNKNOWN, _any_value(m, table))) if pairs is None else tuple(pairs))


@native("builtins.dict", "keys")
def keys(m: AbstractMachine, table: DictValue) -> Value:
    return m.new_list(m.iterate(table))


@native("builtins.dict", "values")
def values(m: AbstractMachine, table: DictValue) -> Value:
    pairs = entries(m, table)
    return m.new_list(Many(_any_value(m, table)) if pairs is None else tuple(v for _, v in pairs))


def _any_value(m: AbstractMachine, table: DictValue) -> Value:
    return summarise(m, table.slots.values()).element


@native("builtins.dict", "fromkeys")
def from_keys(m: AbstractMachine, iterable: Value, value: Value = None) -> Value:
    found = m.iterate(iterable)
    return to_dict(m, tuple((key, value) for key in found) if isinstance(found, tuple) else found)
