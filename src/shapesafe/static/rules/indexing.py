"""`x[index]` and `x[index] = value`."""

from dataclasses import dataclass

from shapesafe.spec.conditions import at_least, equal, less
from shapesafe.spec.sizes import Size, ceil_divide, is_opaque, maximum, minimum
from shapesafe.static.rules.arguments import (
    Part,
    parts_of,
    read_tensor,
    reshaped,
    shape_text,
)
from shapesafe.static.rules.autocast import CASTABLE
from shapesafe.static.rules.axes import count, locate_all, require_sizes, size_at
from shapesafe.static.rules.broadcasting import broadcast, require_expands
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.factories import tensor as tensor_from_data
from shapesafe.static.rules.in_place import written
from shapesafe.static.rules.naming import method
from shapesafe.static.rules.promotion import INDICES, MASKS, restrict, same_dtype
from shapesafe.static.rules.views import require_index
from shapesafe.static.values import (
    INT64,
    Axes,
    DType,
    OpenShape,
    Shape,
    TensorValue,
    Value,
    is_size,
    shape_of,
)


@dataclass(frozen=True)
class _Positions:
    """A tensor or list of integers, which picks along one axis."""

    shape: Shape
    known: tuple[int, ...] = ()


@dataclass(frozen=True)
class _Mask:
    """A tensor or list of bools, which picks along as many axes as it has."""

    sizes: tuple[Size, ...]
    chosen: Size


@method("__getitem__")
def get_item(call: OperatorCall, input: Value, index: Value) -> Value:
    tensor = read_tensor(input)
    return reshaped(call, tensor, indexed_shape(call, tensor, index))


@method("__setitem__")
def set_item(call: OperatorCall, input: Value, index: Value, value: Value) -> Value:
    tensor = read_tensor(input)
    region = indexed_shape(call, tensor, index)
    if isinstance(value, TensorValue):
        parts = parts_of(value.shape)
        spare = 0 if isinstance(region, OpenShape) else len(parts) - len(region)
        while spare > 0 and not isinstance(parts[0], Axes):
            if call.decide(equal(parts[0], 1)) is False:
                break
            parts, spare = parts[1:], spare - 1  # torch drops leading axes of size 1
        if spare > 0 and isinstance(parts[0], Axes):
            parts = [parts[0], *parts[1:][max(spare - 1, 0) :]]
        require_expands(call, shape_of(parts), region, "a value")
        picks = any(isinstance(item, TensorValue) and item.rank for item in _items(index))
        may_be_cast = call.autocast is not None and all(
            one.dtype is None or one.dtype.members & CASTABLE for one in (tensor, value)
        )
        if picks and not may_be_cast and any(is_size(p) and p != 1 for p in parts):
            same_dtype(call, tensor, value)
    return written(call, tensor, value)


def indexed_shape(call: OperatorCall, tensor: TensorValue, index: Value) -> Shape:
    items: list[Value] = []
    for item in _items(index):
        try:
            items.append(_read_item(call, tensor, item))
        except NotUnderstood:
            return OpenShape.unknown()
    if items.count(...) > 1:
        return OpenShape.unknown()
    cut = items.index(...) if ... in items else len(items)
    front, back = sum(map(_width, items[:cut])), sum(map(_width, items[cut + 1 :]))
    if tensor.rank is not None and front + back > tensor.rank:
        has = f"{shape_text(call, tensor.shape)} has {count(tensor.rank, 'axis', 'axes')}"
        call.fail(
            "shape", f"{call.subject} got {count(front + back, 'index', 'indices')}, but {has}"
        )
    try:
        parts, _ = locate_all(call, tensor.shape, [*range(front), *range(-back, 0)])
    except NotUnderstood:
        return OpenShape.unknown()
    skipped = len(parts) - front - back
    return _apply(call, parts, [*items[:cut], *[...] * skipped, *items[cut + 1 :]])


def _items(index: Value) -> list[Value]:
    if isinstance(index, tuple):
        return list(index)
    # Torch reads a short list as a tuple if it holds anything but numbers.
    if isinstance(index, list) and len(index) < 32:
        kinds = (TensorValue, list, tuple, slice, type(...), type(None))
        if any(isinstance(item, kinds) for item in index):
            return index
    return [index]


def _read_item(call: OperatorCall, indexed: TensorValue, item: Value) -> Value:
    if item is None or item is ... or isinstance(item, slice) or is_size(item):
        return item
    if isinstance(item, bool):
        return _Mask((), int(item))
    if isinstance(item, list | tuple | range):
        if isinstance(item, list) and all(type(position) is int for position in item):
            return _Positions((len(item),), tuple(item))
        item = tensor_from_data(call, item, **({} if item else {"dtype": INT64}))
        if item.dtype == call.default_dtype:
            raise NotUnderstood
    elif isinstance(item, TensorValue) and item.rank and item.device and item.device.kind != "cpu":
        call.common_device(indexed, item, scalars=False)  # an index on the CPU goes with any device
    if not isinstance(item, TensorValue) or item.dtype is None:
        raise NotUnderstood
    if (
        item.rank == 0
        and not item.dtype.members & MASKS.members
        and "int" in min(item.dtype.members)
    ):
        return call.unknown_size(None)
    usable = restrict(call, item.dtype, DType(INDICES.members | MASKS.members), "an index")
    if usable and usable.members <= INDICES.members:
        return _Positions(item.shape)
    if usable and usable.members <= MASKS.members and item.sizes is not None:
        return _Mask(item.sizes, 0 if 0 in item.sizes else call.unknown_size())
    raise NotUnderstood


def _width(item: Value) -> int:
    """How many of the tensor's axes the item addresses."""
    return len(item.sizes) if isinstance(item, _Mask) else int(item is not None)


def _apply(call: OperatorCall, parts: list[Part], items: list[Value]) -> Shape:
    """Each `...` among the items stands for one part that is kept."""
    kept: list[Part] = []
    picks: list[Shape] = []
    places: set[int] = set()
    picked: list[tuple[Size, tuple[int, ...]]] = []
    for item in items:
        taken, parts = parts[: _width(item)], parts[_width(item) :]
        if item is None or item is ...:
            kept += taken or [1]
        elif isinstance(item, slice):
            kept.append(slice_length(call, size_at(taken, 0), item))
        elif is_size(item):
            require_index(call, item, size_at(taken, 0))
        elif isinstance(item, _Positions):
            picks.append(item.shape)
            places.add(len(kept))
            picked.append((size_at(taken, 0), item.known))
        elif isinstance(item, _Mask):
            _require_mask(call, item, taken)
            picks.append((item.chosen,))
            places.add(len(kept))
    if not picks:
        return shape_of(kept)
    together = parts_of(broadcast(call, *picks))
    if all(isinstance(part, int) and part for part in together):
        for size, known in picked:
            call.require(size != 0, "shape", f"{call.subject} cannot pick from an axis of size 0")
            for position in (min(known), max(known)) if known and 0 not in kept else ():
                require_index(call, position, size)
    # Tensors side by side put their axes in their own place; apart, they put them first.
    place = min(places) if len(places) == 1 else 0
    return shape_of([*kept[:place], *together, *kept[place:]])


def _require_mask(call: OperatorCall, mask: _Mask, parts: list[Part]) -> None:
    def message() -> str:
        shapes = f"{shape_text(call, mask.sizes)} for axes {shape_text(call, parts)}"
        return f"{call.subject} got a mask of shape {shapes}"

    for position, size in enumerate(mask.sizes):
        require_sizes(call, equal(size, size_at(parts, position)), message)


def slice_length(call: OperatorCall, size: Size, item: slice) -> Size:
    start, stop, step = item.start, item.stop, 1 if item.step is None else item.step
    if start is None and stop is None and step == 1:
        return size
    if not is_size(step):
        return call.unknown_size()
    message = f"{call.subject} needs a positive step, got {step}; use `flip` to reverse an axis"
    call.require(at_least(step, 1), "shape", message, domain=True)
    first = _from_front(call, 0 if start is None else start, size)
    last = _from_front(call, size if stop is None else stop, size)
    if first is None or last is None:
        return call.unknown_size()
    simplify = call.facts.simplify
    first = simplify(maximum(first, 0))
    span = simplify(maximum(simplify(minimum(last - first, size - first)), 0))
    return call.unknown_size() if is_opaque(span) else simplify(ceil_divide(span, step))


def _from_front(call: OperatorCall, bound: Value, size: Size) -> Size | None:
    if bound is size:
        return size
    if not is_size(bound) or (is_negative := call.decide(less(bound, 0))) is None:
        return None
    return bound + size if is_negative else bound
