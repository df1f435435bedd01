"""The one walker of nested tuples, lists, NamedTuples, mappings and dataclasses.

torch's own (pytree) is private, and sees only the classes that were registered with it.
"""

import copy
import dataclasses
import operator
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from torch import Tensor

IsLeaf: TypeAlias = Callable[[Any], bool]


def members(value: Any) -> Mapping[Any, Any] | None:
    """A container's members by position, key or field name. None for any other value."""
    if isinstance(value, Tensor):
        return None
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return None


def with_members(original: Any, new: dict[Any, Any]) -> Any:
    """A container of the same class as `original`, with `new` in place of `members(original)`."""
    if isinstance(original, tuple | list):
        if isinstance(original, tuple) and all(map(operator.is_, original, new.values())):
            return original
        return getattr(original, "_make", type(original))(list(new.values()))
    if isinstance(original, Mapping) and not isinstance(original, dict | UserDict):
        mapping_class: Any = type(original)
        return mapping_class(new)
    # A copy keeps a defaultdict's factory. A dataclass's `__init__` may convert or check fields.
    rebuilt = copy.copy(original)
    assign: Any = operator.setitem if isinstance(original, Mapping) else object.__setattr__
    for key, member in new.items():
        assign(rebuilt, key, member)
    return rebuilt


def leaves(structure: object, is_leaf: IsLeaf | None = None) -> Iterator[Any]:
    """Each value in `structure` that is no container, or that `is_leaf` accepts."""
    if (is_leaf and is_leaf(structure)) or (inside := members(structure)) is None:
        yield structure
    else:
        for member in inside.values():
            yield from leaves(member, is_leaf)


def map_nested(fn: Callable[[Any], object], structure: Any, is_leaf: IsLeaf | None = None) -> Any:
    """`structure` rebuilt with the same classes, and `fn(leaf)` in place of each of its leaves."""
    if (is_leaf and is_leaf(structure)) or (inside := members(structure)) is None:
        return fn(structure)
    new = {key: map_nested(fn, member, is_leaf) for key, member in inside.items()}
    return with_members(structure, new)


def map_instances(fn: Callable[[Any], object], structure: Any, kinds: tuple[type, ...]) -> Any:
    """As `map_nested`, but only instances of `kinds` are leaves, and other values stay."""
    return map_nested(
        lambda leaf: fn(leaf) if isinstance(leaf, kinds) else leaf,
        structure,
        lambda value: isinstance(value, kinds),
    )


def tensors_in(structure: object) -> list[Tensor]:
    """The tensors of `structure`, in the order in which `map_nested` meets them."""
    return [leaf for leaf in leaves(structure) if isinstance(leaf, Tensor)]
