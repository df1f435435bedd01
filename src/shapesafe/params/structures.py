"""Mapping over the tensors and parameter tuples in nested containers."""

from collections.abc import Callable, Iterator, ValuesView
from typing import Any, TypeAlias

from torch import Tensor, nn

from shapesafe.params.naming import describe, held_parameters
from shapesafe.params.tuples import TensorTuple, current_tensors
from shapesafe.torch_compat.containers import map_instances, members

Leaf: TypeAlias = Tensor | TensorTuple[Any, Tensor]


def map_leaves(fn: Callable[[Leaf], object], structure: object) -> Any:
    """Rebuilds `structure` with the same classes, and `fn(leaf)` in place of each leaf.

    A leaf is a tensor or a parameter tuple. Other values stay.
    """
    return map_instances(fn, structure, (Tensor, TensorTuple))


def map_tensors(fn: Callable[[Tensor], Tensor], structure: Any) -> Any:
    """As `map_leaves`, but also within parameter tuples."""
    return map_leaves(
        lambda leaf: fn(leaf) if isinstance(leaf, Tensor) else leaf.like(map(fn, leaf)), structure
    )


def detached(structure: Any) -> Any:
    return map_tensors(lambda tensor: tensor.detach(), structure)


def require_structure(value: object, function: str) -> object:
    """`value` with a tuple in place of each model, or of an iterator like `model.parameters()`."""
    if isinstance(value, Iterator | ValuesView):
        value = tuple(value)
    if isinstance(value, Tensor | nn.Module) or members(value) is not None:
        return map_instances(
            lambda model: current_tensors(held_parameters(model)), value, (nn.Module,)
        )
    raise TypeError(
        f"{function} takes a model, a tensor, or a tuple, dataclass or dict of tensors; "
        f"got {describe(value)}"
    )
