"""One batch, in whatever structure the user gave it."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from shapesafe.torch_compat import containers

Batch: TypeAlias = Any


def arguments(batch: Batch) -> tuple[Any, ...]:
    """What follows the model in the call of the loss function."""
    spread = isinstance(batch, tuple | list) and not isinstance(batch, PackedSequence)
    return tuple(batch) if spread else (batch,)


def is_leaf(value: object) -> bool:
    """Whether a container is one member of a batch: packed sequences, or a list of numbers."""
    if isinstance(value, PackedSequence):
        return True
    return isinstance(value, tuple | list) and all(isinstance(v, str | int | float) for v in value)


def leaves(batch: Batch) -> Iterator[Any]:
    """The tensors, arrays, lists of strings or numbers, and other values that a batch holds."""
    return containers.leaves(batch, is_leaf)


def map_leaves(change: Callable[[Any], Any], batch: Batch) -> Batch:
    return containers.map_nested(change, batch, is_leaf)


def shape_of(leaf: object) -> tuple[int, ...]:
    """Empty for a constant, and for a leaf that cannot be indexed by example."""
    if isinstance(leaf, Tensor | np.ndarray):
        return () if getattr(leaf, "is_nested", False) else tuple(leaf.shape)
    if isinstance(leaf, list | tuple) and not isinstance(leaf, PackedSequence):
        return (len(leaf),)
    return ()


def is_constant(leaf: object) -> bool:
    return isinstance(leaf, str | bytes | int | float | None) or getattr(leaf, "ndim", None) == 0


def element_count(batch: Batch) -> int:
    return sum(leaf.numel() for leaf in leaves(batch) if isinstance(leaf, Tensor))


def tensor_types(batch: Batch) -> tuple[object, ...]:
    """Equal for batches that a preflight cannot tell apart."""
    return tuple(
        (leaf.shape, leaf.dtype, leaf.device)
        for leaf in leaves(batch)
        if isinstance(leaf, Tensor) and not leaf.is_nested
    )


def move(batch: Batch, device: torch.device) -> Batch:
    # A copy to the CPU that does not block could be read before it has arrived.
    quick = device.type == "cuda"

    def move_leaf(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf.to(device, non_blocking=quick)
        return leaf.to(device) if hasattr(leaf, "to") else leaf

    return map_leaves(move_leaf, batch)


def copied(batch: Batch) -> Batch:
    """The batch as it is now, safe from an iterable that refills its memory for the next."""
    has_tensors = any(isinstance(leaf, Tensor | np.ndarray) for leaf in leaves(batch))

    def copy_leaf(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf.clone()
        if isinstance(leaf, np.ndarray | list):
            return copy.copy(leaf)
        # Beside tensors, an object that cannot be moved is a handle that the loss may write to.
        if (hasattr(leaf, "to") or not has_tensors) and not isinstance(leaf, nn.Module):
            with suppress(RuntimeError, TypeError):  # it holds a graph, a file or a lock
                return copy.deepcopy(leaf)
        return leaf

    return map_leaves(copy_leaf, batch)
