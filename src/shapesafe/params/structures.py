"""Mapping over the tensors in tuples, lists, NamedTuples, dataclasses and dicts."""

import copy
import dataclasses
import operator
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping, ValuesView
from typing import Any, TypeAlias

from torch import Tensor, nn

from shapesafe.params.naming import describe, held_parameters
from shapesafe.params.tuples import ByParameter, TensorTuple, current_tensors

Leaf: TypeAlias = Tensor | TensorTuple[Any, Tensor]


def map_leaves(fn: Callable[[Leaf], object], structure: object) -> Any:
    """Rebuilds `structure` with the same classes, and `fn(leaf)` in place of each leaf.

    A leaf is a tensor or a parameter tuple. Other values stay.
    """
    return _rebuilt(structure, fn, (Tensor, TensorTuple))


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
    """`value` with a tuple in place of each model, or of an iterator like `model.parameters()`."""
    if isinstance(value, Iterator | ValuesView):
        value = tuple(value)
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
    if is_dataclass or isinstance(value, Tensor | nn.Module | tuple | list | Mapping):
        return _rebuilt(value, lambda model: current_tensors(held_parameters(model)), (nn.Module,))
    raise TypeError(
        f"{function} takes a model, a tensor, or a tuple, dataclass or dict of tensors; "
        f"got {describe(value)}"
    )


def _rebuilt(structure: Any, fn: Callable[[Any], object], leaves: tuple[type, ...]) -> Any:
    if isinstance(structure, leaves):
        return fn(structure)
    if isinstance(structure, Mapping):
        values = {key: _rebuilt(value, fn, leaves) for key, value in structure.items()}
        return _like_mapping(structure, values)
    if isinstance(structure, tuple | list):
        return _like_sequence(structure, [_rebuilt(member, fn, leaves) for member in structure])
    if dataclasses.is_dataclass(structure) and not isinstance(structure, type):
        # A copy, since `__init__` may convert or check fields, and need not take them all.
        rebuilt = copy.copy(structure)
        for field in dataclasses.fields(structure):
            if hasattr(structure, field.name):
                value = _rebuilt(getattr(structure, field.name), fn, leaves)
                object.__setattr__(rebuilt, field.name, value)
        return rebuilt
    return structure


def _like_sequence(original: Any, members: list[Any]) -> Any:
    if isinstance(original, tuple) and all(map(operator.is_, original, members)):
        return original
    if isinstance(original, ByParameter):
        return type(original)(members, original.roster)
    return getattr(original, "_make", type(original))(members)


def _like_mapping(original: Any, values: dict[Any, Any]) -> Any:
    if not isinstance(original, dict | UserDict):
        return type(original)(values)
    rebuilt = copy.copy(original)  # keeps a defaultdict's factory
    for key, value in values.items():
        rebuilt[key] = value
    return rebuilt
