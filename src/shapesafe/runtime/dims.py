"""The axes that `Dim` arguments of `__init__` bind for an instance.

They live in the instance's `__dict__` as plain dicts, which `deepcopy`, pickling and export
keep and `state_dict` ignores. Each class that binds any has a table, since a subclass may hand
its base another `width` than its own; the table "" serves all other classes' methods.
"""

from collections.abc import Mapping
from typing import Final

KEY: Final = "_shapesafe_dims"
ORIGIN: Final = "a Dim of __init__"


def dims_of(instance: object, owner: str = "") -> dict[str, int]:
    """The instance's axes, as the methods of the class named `owner` see them. Read-only."""
    tables = instance.__dict__.get(KEY) if hasattr(instance, "__dict__") else None
    if tables is None:
        return {}
    table: dict[str, int] = tables[owner] if owner in tables else tables[""]
    return table


def bind_dims(instance: object, owner: str, sizes: Mapping[str, int]) -> None:
    """Record what the `__init__` of the class named `owner` was given."""
    earlier = instance.__dict__.get(KEY)
    if earlier is None or owner in earlier:  # the latter is being initialised again
        earlier = {"": {}}
    tables = {name: {**sizes, **table} for name, table in earlier.items()}
    instance.__dict__[KEY] = {**tables, owner: {**tables[""], **sizes}}


def rebind_dims(instance: object, sizes: Mapping[str, int]) -> None:
    # New dicts, as a shallow copy of the instance shares the old ones.
    earlier = instance.__dict__.get(KEY, {"": {}})
    instance.__dict__[KEY] = {name: {**table, **sizes} for name, table in earlier.items()}
