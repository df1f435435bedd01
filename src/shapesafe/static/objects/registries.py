"""Global containers that may hold more than we saw, as not every import and decorator is run."""

from typing import Final

from shapesafe.static.objects.definitions import ClassValue, DictValue, Instance, Module
from shapesafe.static.objects.heap import ITEMS, REST, ListValue
from shapesafe.static.values import UNKNOWN, Many, Value

_CONTAINERS: Final = (DictValue, ListValue)


def open_filled(module: Module, name: str, value: Value) -> None:
    """Open the global, or those of its attributes, that some function may add to."""
    if isinstance(value, _CONTAINERS):
        if module.fills(name):
            _open(value)
    elif isinstance(value, Instance | ClassValue):
        cls = value.cls if isinstance(value, Instance) else value
        for key, held in value.slots.items():
            if isinstance(held, _CONTAINERS):
                homes = (base.module for base in cls.mro if base.module and not base.module.is_stub)
                if any(home.fills(f".{key}") for home in (module, *homes)):
                    _open(held)


def open_empty(value: Value) -> None:
    """One that its own module leaves empty is there for others to fill."""
    is_list = isinstance(value, ListValue)
    if isinstance(value, _CONTAINERS) and value.slots == ({ITEMS: ()} if is_list else {}):
        _open(value)


def _open(container: DictValue | ListValue) -> None:
    if isinstance(container, DictValue):
        container.slots[REST] = UNKNOWN
    else:
        container.slots[ITEMS] = Many()
