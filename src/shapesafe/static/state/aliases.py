"""Changes that reach an object through a name that may, or may not, refer to it."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, Final

from shapesafe.static.objects.callables import Bound, Partial
from shapesafe.static.objects.definitions import DictValue, Instance
from shapesafe.static.objects.heap import Conditional, ListValue, Mutable, Spread
from shapesafe.static.state.state import State
from shapesafe.static.values import UNKNOWN, Many, OpenShape, TensorValue, Value

TENSOR_FIELDS: Final = ("shape", "dtype", "device", "requires_grad", "layout")


def forget_tensor(m: State, tensor: TensorValue, fields: Collection[str] = TENSOR_FIELDS) -> None:
    """Make these parts of a tensor's type unknown, under every name that it has."""
    if isinstance(current := m.settle(tensor), TensorValue):
        unknown: dict[str, Any] = {f: OpenShape.unknown() if f == "shape" else None for f in fields}
        m.replace_tensor(current, replace(current, **unknown))


def change_tensor(
    m: State, old: TensorValue, new: TensorValue, assigned: Collection[str] = ()
) -> TensorValue:
    """Change a tensor in place. Those that may be the same object lose what has changed.

    `assigned` are the fields that may have changed even if they are unknown before and after.
    """
    if fields := [f for f in TENSOR_FIELDS if f in assigned or getattr(old, f) != getattr(new, f)]:
        found = [old.first_form or old]
        seen = set(found)
        for tensor in found:
            fresh = [alias for alias in dict.fromkeys(tensor.aliases or ()) if alias not in seen]
            seen.update(fresh)
            found += fresh
        for alias in found[1:]:
            forget_tensor(m, alias, fields)
    return m.replace_tensor(old, new)


def reachable(values: Iterable[Value]) -> list[Value]:
    """These values and all that they hold, each once, short of what functions capture."""
    found, seen = [], set()
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        if isinstance(value, int | float | str) or id(value) in seen:
            continue
        seen.add(id(value))
        found.append(value)
        match value:
            case tuple():
                waiting += value
            case Many() | Spread():
                waiting.append(value.element)
            case Conditional():
                waiting += (value.yes, value.no)
            case Bound():
                waiting.append(value.receiver)
            case Partial():
                waiting += (value.function, *value.args, *value.kwargs.values())
            case DictValue():
                waiting += (value.owner, *value.slots.values())
            case ListValue() | Instance():
                waiting += value.slots.values()
    return found


def escape(m: State, *values: Value) -> Value:
    """An unknown value that may be any of these, or any part of them."""
    m.escaped += [value for value in values if isinstance(value, Mutable | TensorValue | tuple)]
    return UNKNOWN


def forget_escaped_tensors(m: State, fields: Collection[str]) -> None:
    for value in reachable(m.escaped):
        if isinstance(value, TensorValue):
            forget_tensor(m, value, fields)


def set_on_unknown(m: State, name: Value) -> None:
    """`unknown.name = ...` may change any object that has escaped."""
    if name in ("data", "requires_grad"):
        forget_escaped_tensors(m, TENSOR_FIELDS if name == "data" else ["requires_grad"])
    elif isinstance(name, str):
        for value in reachable(m.escaped):
            if isinstance(value, Instance) and name in value.slots:
                m.store.write(value, name, UNKNOWN)
