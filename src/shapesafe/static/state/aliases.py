"""Changes that reach an object through a name that may, or may not, refer to it."""

from collections.abc import Collection, Iterable
from typing import Final

from shapesafe.spec.sizes import Polynomial
from shapesafe.static.objects.callables import Bound, External, Partial
from shapesafe.static.objects.definitions import ClassValue, DictValue, Instance
from shapesafe.static.objects.heap import Conditional, ListValue, Spread
from shapesafe.static.objects.truths import Flag
from shapesafe.static.state.state import State
from shapesafe.static.values import UNKNOWN, Many, OpenShape, Scalar, TensorValue, Unknown, Value

TENSOR_FIELDS: Final = ("shape", "dtype", "device", "requires_grad", "layout")
_MAX_ALIASES: Final = 64
_HOLD_NOTHING: Final = frozenset(
    {int, float, str, bool, type(None), Unknown, Polynomial, Scalar, External, ClassValue, Flag}
)


def forget_tensor(m: State, tensor: TensorValue, fields: Collection[str] = TENSOR_FIELDS) -> None:
    """Make these parts of a tensor's type unknown, under every name that it has."""
    current = m.settle(tensor)
    if isinstance(current, TensorValue) and any(getattr(current, f) is not None for f in fields):
        unknown = TensorValue(*(getattr(current, name) for name in TENSOR_FIELDS))
        for name in fields:
            setattr(unknown, name, OpenShape.unknown() if name == "shape" else None)
        m.replace_tensor(current, unknown)


def change_tensor(
    m: State, old: TensorValue, new: TensorValue, assigned: Collection[str] = ()
) -> TensorValue:
    """Change a tensor in place. Those that may be the same object lose what has changed.

    `assigned` are the fields that may have changed even if they are unknown before and after.
    """
    if fields := [f for f in TENSOR_FIELDS if f in assigned or getattr(old, f) != getattr(new, f)]:
        aliases = aliases_of(old)
        is_crowd = len(aliases) > _MAX_ALIASES
        for alias in aliases:
            forget_tensor(m, alias, TENSOR_FIELDS if is_crowd else fields)
            if is_crowd:  # nothing is left to forget, so later changes need not walk them again
                alias.aliases = None
        if is_crowd:
            (old.first_form or old).aliases = None
    return m.replace_tensor(old, new)


def aliases_of(tensor: TensorValue) -> list[TensorValue]:
    """The other tensors that may be this very object, each in its first form."""
    found = [tensor.first_form or tensor]
    seen = set(found)
    for one in found:
        fresh = [alias for alias in dict.fromkeys(one.aliases or ()) if alias not in seen]
        seen.update(fresh)
        found += fresh
    return found[1:]


def reachable(values: Iterable[Value]) -> list[Value]:
    """These values and all that they hold, each once, short of what functions capture."""
    found, seen = [], set()
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        if type(value) in _HOLD_NOTHING or id(value) in seen:
            continue
        seen.add(id(value))
        found.append(value)
        match value:
            case TensorValue():
                pass
            case ListValue() | Instance():
                waiting += value.slots.values()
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
    return found


def escape(m: State, *values: Value) -> Value:
    """Return an unknown value that may be any of these, or any part of them."""
    containers = (value for value in values if not isinstance(value, Instance))
    for value in (*values, *reachable(containers)):
        if isinstance(value, Instance | TensorValue):
            m.escaped[value] = None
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
