"""The order of a tensor's axes in memory, so that `x.transpose(1, 2).view(...)` can be refused."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Final

from shapesafe.spec.conditions import all_of, any_of, equal, greater, unequal
from shapesafe.spec.sizes import Size, is_opaque, product
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.requirements import CallSite
from shapesafe.static.rules.arguments import shape_text
from shapesafe.static.values import UNKNOWN, TensorValue, Value

# Attention is in neither of these: its result may be laid out otherwise.
_CONTIGUOUS: Final = frozenset(
    {"contiguous", "linear", "matmul", "__matmul__", "bmm", "mm", "embedding"}
    | {"zeros", "ones", "rand", "randn", "new_zeros", "new_ones"}
)
_KEEPS_CONTIGUOUS: Final = frozenset(
    {"conv1d", "conv2d", "conv3d", "batch_norm", "layer_norm", "max_pool2d", "avg_pool2d"}
    | {"relu", "gelu", "silu", "tanh", "sigmoid", "softmax", "log_softmax", "dropout", "float"}
    | {"__add__", "__sub__", "__mul__", "__rmul__", "__truediv__"}
)


def is_contiguous(tensor: TensorValue) -> bool:
    return tensor.order is not None and tensor.order == tuple(range(len(tensor.order)))


def follow_order(m: AbstractMachine, name: str, args: Sequence[Value], result: TensorValue) -> None:
    """Set the result's `order`, where that is sure."""
    short, first = name.rpartition(".")[2], args[0] if args else None
    if result.rank is None or result is first:
        return
    plain = tuple(range(result.rank))
    if short in _CONTIGUOUS:
        result.order = plain
    elif isinstance(first, TensorValue) and first.order is not None:
        if short in ("transpose", "permute", "t", "T", "mT"):
            axes = _permutation(short, args[1:], len(plain))
            result.order = axes and tuple(first.order[axis] for axis in axes)
        elif short in ("view", "reshape", "flatten") and is_contiguous(first):
            result.order = plain
        elif short in _KEEPS_CONTIGUOUS and is_contiguous(first):
            result.order = plain if all(map(_leaves_order, args[1:2])) else None
        elif short == "__getitem__" and is_contiguous(first):
            result.order = _sliced_order(CallSite(m, name), first, args[1], result)
        elif short == "view" and first.sizes and result.sizes:
            _check_view(CallSite(m, name), first.sizes, first.order, result.sizes)


def _leaves_order(operand: Value) -> bool:
    if isinstance(operand, TensorValue):
        return operand.is_parameter or is_contiguous(operand)
    return operand is not UNKNOWN


def _sliced_order(
    site: CallSite, whole: TensorValue, key: Value, part: TensorValue
) -> tuple[int, ...] | None:
    """A shortened axis leaves a place empty between itself and the axis before it."""
    keys = key if isinstance(key, tuple) else (key,)
    if not all(k is ... or (isinstance(k, slice) and k.step is None) for k in keys):
        return None
    order: list[int] = []
    place = -1
    for old, new in zip(whole.sizes or (), part.sizes or (), strict=False):
        is_shorter = old != new and site.decide(greater(old, new))
        if is_shorter is None:
            return None
        place += 2 if is_shorter and order else 1
        order.append(place)
    return tuple(order) if len(order) == part.rank else None


def _permutation(short: str, args: Sequence[Value], rank: int) -> tuple[int, ...] | None:
    given = args[0] if len(args) == 1 and isinstance(args[0], tuple | list) else args
    numbers = [axis % max(rank, 1) for axis in given if isinstance(axis, int)]
    axes = list(range(rank))
    if short == "permute":
        return tuple(numbers) if sorted(numbers) == axes else None
    if short == "T":
        return tuple(axes[::-1])
    one, other, *_ = (*numbers, rank - 2, rank - 1)
    if rank < 2 or len(numbers) != (2 if short == "transpose" else 0):
        return None
    axes[one], axes[other] = other, one
    return tuple(axes)


def _check_view(
    site: CallSite, old: Sequence[Size], order: Sequence[int], new: Sequence[Size]
) -> None:
    """Two axes that are no neighbours in memory can be viewed only if they stay apart."""
    if any(map(is_opaque, (*old, *new))):
        return
    axes = [axis for axis, size in enumerate(old) if not site.decide(equal(size, 1))]
    units = {place for axis, place in enumerate(order) if axis not in axes}
    places = [place for place in range(max(order, default=0) + 1) if place not in units]
    cuts = [product(new[:end]) for end in range(len(new) + 1)]
    merges = [
        all_of(*(unequal(product(old[:axis]), cut) for cut in cuts))
        for before, axis in pairwise(axes)
        if places.index(order[axis]) != places.index(order[before]) + 1
    ]
    site.warn(
        "layout",
        lambda: (
            f"{site.subject} cannot merge axes that were transposed or sliced, from "
            f"{shape_text(site, old)} to {shape_text(site, new)}, so this works only when an axis "
            "has size 1; use .reshape()"
        ),
        all_of(any_of(*merges), *(greater(old[axis], 1) for axis in axes)),
    )
