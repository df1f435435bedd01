"""Mapping over the tensors in tuples, lists, NamedTuples, dataclasses and dicts."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, TypeAlias

from torch import Tensor, nn

from shapesafe.params.naming import describe, held_parameters
from shapesafe.params.tuples import ByParameter, TensorTuple, current_tensors

Leaf: TypeAlias = Tensor | TensorTuple[Any, Tensor]


def map_leaves(fn: Callable[[Leaf], object], structure: Any) -> Any:
    """Rebuilds `structure` with the same classes, and `fn(leaf)` in place of each leaf.

    A leaf is a tensor or a parameter tuple; a model counts as its tuple. Other values stay.
    """
    if isinstance(structure, Tensor | TensorTuple):
        return fn(structure)
    if isinstance(structure, nn.Module):
        return fn(current_tensors(held_parameters(structure)))
    if isinstance(structure, Mapping):
        values = {key: map_leaves(fn, value) for key, value in structure.items()}
        return _like_mapping(structure, values)
    if isinstance(structure, ByParameter):
        return type(structure)((map_leaves(fn, member) for member in structure), structure.roster)
    if isinstance(structure, tuple | list):
        members = [map_leaves(fn, member) for member in structure]
        return getattr(structure, "_make", type(structure))(members)
    if dataclasses.is_dataclass(structure) and not isinstance(structure, type):
        # A copy, since `__init__` may convert or check fields, and need not take them all.
        rebuilt = copy.copy(structure)
        for field in dataclasses.fields(structure):
            if hasattr(structure, field.name):
                value = map_leaves(fn, getattr(structure, field.name))
                object.__setattr__(rebuilt, field.name, value)
        return rebuilt
    return structure


def map_tensors(fn: Callable[[Tensor], Tensor], structure: Any) -> Any:
    """As `map_leaves`, but also within parameter tuples."""
    return map_leaves(
        lambda leaf: fn(leaf) if isinstance(leaf, Tensor) else leaf.like(map(fn, leaf)), structure
    )


def detached(structure: Any) -> Any:
    return map_tensors(lambda tensor: tensor.detach(), structure)


def tensors_in(structure: object) -> list[Tensor]:
    """The tensors of `structure`, in the order in which `map_leaves` meets them."""
    found: list[Tensor] = []

    def collect(leaf: Leaf) -> Leaf:
        found.extend([leaf] if isinstance(leaf, Tensor) else leaf)
        return leaf

    map_leaves(collect, structure)
    return found


def require_structure(value: object, function: str) -> object:
    """`value` if it can hold tensors. An iterator such as `model.parameters()` becomes a tuple."""
    if isinstance(value, Iterator):
        return tuple(value)
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
    if is_dataclass or isinstance(value, Tensor | nn.Module | tuple | list | Mapping):
        return value
    raise TypeError(
        f"{function} takes a model, a tensor, or a tuple, dataclass or dict of tensors; "
        f"got {describe(value)}"
    )


def _like_mapping(original: Any, values: dict[Any, Any]) -> Any:
    if not isinstance(original, MutableMapping):
        return type(original)(values)
    rebuilt = copy.copy(original)  # keeps a defaultdict's factory
    for key, value in values.items():
        rebuilt[key] = value
    return rebuilt
