"""Along which axis a batch holds its examples: counting them, and taking some of them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from shapesafe.torch_compat.containers import members
from shapesafe.training.data.batches import (
    Batch,
    is_constant,
    is_leaf,
    leaves,
    map_leaves,
    shape_of,
)

BatchDim: TypeAlias = int | Sequence[Any] | Mapping[Any, Any] | None
Axes: TypeAlias = tuple[int | None, ...]
"""For each leaf of a batch, its axis of examples. None for a leaf that has none."""


class Count(NamedTuple):
    """How many examples a batch has, going by the first axis unless more is known."""

    size: int
    other: int
    """The number on another reading of its shapes, if there is one. Else `size` again."""
    ambiguity: Literal["none", "second axis", "crossed axes", "unrelated axes", "object"] = "none"
    """As in `[6, 4]` with `[6, 4]`, with `[4]` and with `[3]`; or the tensors are an object's."""
    items: int = 0
    """The length of its members, if all are lists of tensors, which may be one for each example."""


def count_examples(batch: Batch, drawn: int | None = None) -> Count:
    """`drawn` is how many a sampler drew. It prevails unless the batch shows that some are gone."""
    if drawn is not None and drawn in _lengths(batch):
        return Count(drawn, drawn)
    indexable = [leaf for leaf in leaves(batch) if shape_of(leaf)]
    if not indexable:
        size = drawn or next(_lengths(batch), 1)
        if held := list(held_tensors(batch).values()):
            return Count(size, size) if drawn else Count(size, len(held[0]), "object")
        return Count(size, size)
    return _by_shapes(indexable)._replace(items=_common_length(batch))


def held_tensors(batch: Batch) -> dict[str, Tensor]:
    """The public attributes that are tensors with an axis, if the batch is an object of no kind."""
    if isinstance(batch, Tensor) or members(batch) is not None:
        return {}
    return {
        name: value
        for name, value in getattr(batch, "__dict__", {}).items()
        if isinstance(value, Tensor) and shape_of(value) and not name.startswith("_")
    }


def _common_length(batch: Batch) -> int:
    inside = (members(batch) or {}).values()
    lengths = {len(each) if type(each) in (list, tuple) else 0 for each in inside}
    return lengths.pop() if len(lengths) == 1 else 0


def _by_shapes(indexable: list[Any]) -> Count:
    size = len(max(indexable, key=lambda leaf: isinstance(leaf, Tensor)))
    shapes = list(map(shape_of, indexable))
    firsts = [shape[0] for shape in shapes]
    if (second := _common_second_axis(shapes)) is not None:
        return Count(size, second, "second axis" if len(set(firsts)) == 1 else "crossed axes")
    if firsts.count(size) == 1 and len(firsts) > 1:
        return Count(size, next(n for n in reversed(firsts) if n != size), "unrelated axes")
    return Count(size, size)


def evident_axes(batch: Batch, size: int | None = None) -> Axes | None:
    """The axes if the shapes allow only one reading, given the number of examples if known."""
    shapes = [shape_of(leaf) for leaf in leaves(batch)]
    sized = [shape for shape in shapes if shape]
    if not sized:
        return None
    if size is None:
        return first_axes(batch) if _common_second_axis(sized) is None else None
    if any(shape[:2].count(size) != 1 for shape in sized):
        return None
    return tuple(shape.index(size) if shape else None for shape in shapes)


def first_axes(batch: Batch) -> Axes | None:
    """The first axis of each leaf, if they are equally long."""
    axes = tuple(0 if shape_of(leaf) else None for leaf in leaves(batch))
    return None if size_along(batch, axes) is None else axes


def declared_axes(batch: Batch, batch_dim: BatchDim, name: str) -> Axes:
    """What `batch_dim` means for this batch of the data `name`. Raises if it does not fit."""
    axes = tuple(_spread(batch, batch_dim, name))
    if size_along(batch, axes) is None and any(axis is not None for axis in axes):
        shapes = ", ".join(str(list(shape_of(leaf))) for leaf in leaves(batch) if shape_of(leaf))
        raise ValueError(
            f"batch_dim={batch_dim!r} does not give one number of examples for a batch of {name}, "
            f"whose shapes are {shapes}. Give an axis for each member, and None for one that is "
            "the same for all examples, as in batch_dim=(1, 0, None)."
        )
    return axes


def size_along(batch: Batch, axes: Axes) -> int | None:
    """The number of examples, if the leaves have these axes and agree."""
    shapes = list(map(shape_of, leaves(batch)))
    if len(shapes) != len(axes):
        return None
    sizes = {
        shape[axis] if axis < len(shape) else None
        for shape, axis in zip(shapes, axes, strict=True)
        if axis is not None
    }
    return sizes.pop() if len(sizes) == 1 else None


def can_take(batch: Batch) -> bool:
    """Whether each leaf is a constant or can be indexed."""
    return all(
        is_constant(leaf)
        or (shape_of(leaf) and getattr(leaf, "layout", torch.strided) == torch.strided)
        for leaf in leaves(batch)
    )


def take(batch: Batch, axes: Axes, rows: slice | list[int]) -> Batch:
    remaining = iter(axes)

    def take_leaf(leaf: Any) -> Any:
        if (axis := next(remaining)) is None:
            return leaf
        if isinstance(leaf, Tensor | np.ndarray):
            part = leaf[(*[slice(None)] * axis, rows)]
            # A slice along a later axis has gaps, which the model's `view` would not expect.
            return part.contiguous() if axis and isinstance(part, Tensor) else part
        return leaf[rows] if isinstance(rows, slice) else type(leaf)(leaf[row] for row in rows)

    return map_leaves(take_leaf, batch)


def check_batch_dim(batch_dim: object) -> None:
    if (inside := members(batch_dim)) is not None:
        for member in inside.values():
            check_batch_dim(member)
    elif batch_dim is not None and (type(batch_dim) is not int or batch_dim < 0):
        raise ValueError(
            "batch_dim must be an axis from 0 up, or a tuple or dict with an axis or None for "
            f"each member of a batch, got {batch_dim!r}."
        )


def _spread(value: Any, axis: Any, name: str) -> Iterator[int | None]:
    if (given := members(axis)) is None:
        for shape in map(shape_of, leaves(value)):
            yield None if axis is None or not shape else 0 if len(shape) == 1 else axis
        return
    inside = None if is_leaf(value) else members(value)
    if inside is None or set(inside) != set(given):
        has = "no members" if inside is None else f"the members {list(inside)}"
        raise ValueError(
            f"batch_dim has axes for {list(given)}, but a batch of {name} has {has} there."
        )
    for key, member in inside.items():
        yield from _spread(member, given[key], name)


def _common_second_axis(shapes: list[tuple[int, ...]]) -> int | None:
    """A size that some leaf has on its second axis, and each other on one of its first two."""
    seconds = (shape[1] for shape in shapes if len(shape) > 1)
    return next((n for n in seconds if all(n in shape[:2] for shape in shapes)), None)


def _lengths(batch: Batch) -> Iterator[int]:
    """The sizes that could be the number of examples, in the members of a batch."""
    for member in ((None if is_leaf(batch) else members(batch)) or {0: batch}).values():
        if isinstance(member, PackedSequence):
            yield int(member.batch_sizes[0])
        else:
            yield from shape_of(member)[:2]
