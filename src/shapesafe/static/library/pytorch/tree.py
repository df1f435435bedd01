"""A module's children, parameters and buffers, as torch registers them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from shapesafe.static.objects.definitions import FunctionValue, Instance, is_module
from shapesafe.static.objects.heap import MISSING, REST, Conditional, Sentinel
from shapesafe.static.state.state import State
from shapesafe.static.values import UNKNOWN, TensorValue, Value

BUFFER: Final = "<buffer>"
"""`(BUFFER, name)` is a key of an instance that has such a buffer, and holds `persistent`."""
CHILD: Final = "<child>"
"""Likewise for a name given to `add_module`, which is a child even if we do not know its value."""
UNNAMED: Final = Sentinel("unnamed")
"""The key of a value that covers the children whose names we do not know."""


_NO_MODULES: Final = frozenset({int, float, bool, str, tuple})


@dataclass
class Members:
    """A module's children or tensors, by name. Unless `is_complete`, the list is inexact."""

    named: list[tuple[str, Value]] = field(default_factory=list)
    is_complete: bool = True


def options(value: Value) -> list[Value]:
    return value.options() if isinstance(value, Conditional) else [value]


def children(m: State, module: Instance) -> Members:
    """Return the children as `_modules` has them: one may come twice, or be None."""
    found = Members(is_complete=REST not in module.slots and not module.cls.is_open)
    for key, slot in module.slots.items():
        if type(slot) in _NO_MODULES or not (isinstance(key, str) or key is UNNAMED):
            continue
        if (slot is None or type(slot) is TensorValue) and (CHILD, key) not in module.slots:
            continue
        value = m.settle(slot)
        possible = options(value)
        is_added = module.slots.get((CHILD, key)) is True and not any(
            o is MISSING for o in possible
        )
        if key is not UNNAMED and (is_added or all(map(is_module, possible))):
            found.named.append((str(key), value))
        elif key is UNNAMED or value is UNKNOWN or any(map(is_module, possible)):
            found.is_complete = False
            found.named += [("?", o) for o in possible if o is UNKNOWN or is_module(o)]
    if REST in module.slots:
        found.named.append(("?", UNKNOWN))
    return found


def distinct_children(m: State, module: Instance) -> Members:
    """As `children()` gives them: each once, and without None."""
    listed = children(m, module)
    found = Members(is_complete=listed.is_complete)
    seen: set[int] = set()
    for name, child in listed.named:
        if child is not None and (child is UNKNOWN or id(child) not in seen):
            seen.add(id(child))
            found.named.append((name, child))
            found.is_complete = found.is_complete and None not in options(child)
    return found


def modules(m: State, root: Instance) -> Members:
    """The module and all below it, each once."""
    found = Members()
    seen: set[Instance] = set()
    waiting: list[tuple[str, Value]] = [("", root)]
    while waiting:
        name, value = waiting.pop()
        found.is_complete = found.is_complete and (isinstance(value, Instance) or value is None)
        for module in options(value):
            if isinstance(module, Instance) and module not in seen:
                seen.add(module)
                found.named.append((name, module))
                below = children(m, module)
                found.is_complete = found.is_complete and below.is_complete
                waiting += [(_dotted(name, key), child) for key, child in reversed(below.named)]
    return found


def instances(m: State, root: Instance) -> Iterator[Instance]:
    return (module for _, module in modules(m, root).named if isinstance(module, Instance))


def tensors(m: State, root: Instance, *, buffers: bool, recurse: bool = True) -> Members:
    """The parameters, or else the buffers; one that is tied comes once."""
    owners = modules(m, root) if recurse else Members([("", root)], children(m, root).is_complete)
    found = Members(is_complete=owners.is_complete)
    seen: set[TensorValue] = set()
    for prefix, owner in owners.named:
        for key, slot in owner.slots.items() if isinstance(owner, Instance) else ():
            is_buffer = isinstance(owner, Instance) and (BUFFER, key) in owner.slots
            value = m.settle(slot)
            for option in options(value) if isinstance(key, str) else ():
                tensor = m.settle(option)
                if not isinstance(tensor, TensorValue) or tensor in seen:
                    continue
                if is_buffer if buffers else tensor.is_parameter:
                    seen.add(tensor)
                    found.named.append((_dotted(prefix, str(key)), tensor))
                    found.is_complete = found.is_complete and option is value
    return found


def movable_tensors(m: State, root: Instance) -> list[TensorValue]:
    """What `.to()` moves. A module that overrides it does so to move its other tensors."""
    found: dict[TensorValue, None] = {}
    for owner in instances(m, root):
        for key, slot in owner.slots.items():
            for option in options(slot) if type(slot) in (TensorValue, Conditional) else ():
                if isinstance(option, TensorValue) and (
                    option.is_parameter or (BUFFER, key) in owner.slots or _overrides_to(owner)
                ):
                    tensor = m.settle(option)
                    found[tensor if isinstance(tensor, TensorValue) else option] = None
    return list(found)


def _overrides_to(module: Instance) -> bool:
    return any(type(module.cls.find(name)) is FunctionValue for name in ("to", "_apply"))


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name
