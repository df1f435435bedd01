"""One batch, in whatever structure the user gave it."""

import copy
import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

Batch: TypeAlias = Any


def arguments(batch: Batch) -> tuple[Any, ...]:
    """What follows the model in the call of the loss function."""
    spread = isinstance(batch, tuple | list) and not isinstance(batch, PackedSequence)
    return tuple(batch) if spread else (batch,)


def leaves(batch: Batch) -> Iterator[Any]:
    """The tensors, arrays, lists of strings or numbers, and other values that a batch holds."""
    if (parts := _parts(batch)) is None:
        yield batch
    else:
        for part in parts.values():
            yield from leaves(part)


def size_of(batch: Batch, drawn: int | None = None) -> int:
    """The number of examples: the first axis of the first tensor that has one.

    `drawn` is how many a loader's sampler drew. It prevails if the batch bears it out, as one
    with time on the first axis does, and one from which examples were filtered does not.
    """
    if drawn is not None and drawn in _lengths(batch):
        return drawn
    first = batch[0] if isinstance(batch, tuple | list) and batch else batch
    if isinstance(first, Tensor) and _has_rows(first) and not isinstance(batch, PackedSequence):
        return first.shape[0]  # the usual case, which comes up twice in every step
    rows = list(filter(_has_rows, leaves(batch)))
    return len(max(rows, key=lambda leaf: isinstance(leaf, Tensor))) if rows else 1


def element_count(batch: Batch) -> int:
    return sum(leaf.numel() for leaf in leaves(batch) if isinstance(leaf, Tensor))


def tensor_types(batch: Batch) -> tuple[object, ...]:
    """Equal for batches that a preflight cannot tell apart."""
    return tuple(
        (leaf.shape, leaf.dtype, leaf.device)
        for leaf in leaves(batch)
        if isinstance(leaf, Tensor) and not leaf.is_nested
    )


def is_divisible(batch: Batch) -> bool:
    """Whether everything in the batch is a constant or has one row for each example."""
    rows = [leaf for leaf in leaves(batch) if not _is_constant(leaf)]
    dense = all(leaf.layout == torch.strided for leaf in rows if isinstance(leaf, Tensor))
    return dense and all(map(_has_rows, rows)) and len({len(leaf) for leaf in rows}) == 1


def take(batch: Batch, rows: slice) -> Batch:
    return _map(lambda leaf: leaf[rows] if _has_rows(leaf) else leaf, batch)


def move(batch: Batch, device: torch.device) -> Batch:
    # A copy to the CPU that does not block could be read before it has arrived.
    quick = device.type == "cuda"

    def move_leaf(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf.to(device, non_blocking=quick)
        return leaf.to(device) if hasattr(leaf, "to") else leaf

    return _map(move_leaf, batch)


def fingerprint(batch: Batch) -> str:
    """Equal in two processes if they hold the same batch. An opaque one counts as their own."""
    digest = hashlib.sha256()
    for leaf in leaves(batch):
        if isinstance(leaf, Tensor) and leaf.layout == torch.strided and not leaf.is_nested:
            wide = torch.complex128 if leaf.is_complex() else torch.float64
            digest.update(leaf.detach().cpu().to(wide).numpy(force=True).tobytes())
        else:
            digest.update(leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(leaf).encode())
    return digest.hexdigest()


def _lengths(batch: Batch) -> Iterator[int]:
    """The sizes that could be the number of examples, in the members of a batch."""
    for member in (_parts(batch) or {0: batch}).values():
        if isinstance(member, PackedSequence):
            yield int(member.batch_sizes[0])
        elif isinstance(member, list | tuple):
            yield len(member)
        elif _has_rows(member):
            yield from member.shape[:2]


def _is_constant(leaf: object) -> bool:
    return isinstance(leaf, str | bytes | int | float | None) or getattr(leaf, "ndim", None) == 0


def _has_rows(leaf: object) -> bool:
    if isinstance(leaf, Tensor | np.ndarray):
        return leaf.ndim > 0 and not getattr(leaf, "is_nested", False)
    return isinstance(leaf, list | tuple) and not isinstance(leaf, PackedSequence)


def _parts(batch: Batch) -> Mapping[Any, Any] | None:
    """The members of a container by key, or None for a leaf."""
    if isinstance(batch, Tensor | PackedSequence):
        return None
    if isinstance(batch, tuple | list):
        is_column = all(isinstance(item, str | int | float) for item in batch)
        return None if is_column else dict(enumerate(batch))
    if isinstance(batch, Mapping):
        return batch
    if dataclasses.is_dataclass(batch):
        return {field.name: getattr(batch, field.name) for field in dataclasses.fields(batch)}
    return None


def _map(change: Callable[[Any], Any], batch: Batch) -> Batch:
    """Unlike `map_tensors`, this also meets lists of strings, packed sequences and graphs."""
    if (parts := _parts(batch)) is None:
        return change(batch)
    changed = {key: _map(change, part) for key, part in parts.items()}
    if isinstance(batch, tuple | list):
        return getattr(batch, "_make", type(batch))(changed.values())
    if isinstance(batch, Mapping) and not isinstance(batch, MutableMapping):
        return changed
    result = copy.copy(batch)
    for key, part in changed.items():
        if isinstance(batch, Mapping):
            result[key] = part
        else:
            object.__setattr__(result, key, part)  # the dataclass may be frozen
    return result
