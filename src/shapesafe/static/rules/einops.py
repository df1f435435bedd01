"""einops: `rearrange`, `reduce`, `repeat`, `pack`, `unpack` and `parse_shape`."""

import re
from functools import lru_cache
from typing import TypeAlias

from shapesafe.spec.conditions import at_least, divisible, equal
from shapesafe.spec.sizes import Size, product
from shapesafe.static.rules.arguments import (
    Part,
    read_length,
    read_parts,
    read_sequence,
    read_tensor,
    read_text,
    reshaped,
)
from shapesafe.static.rules.autocast import to_full_precision
from shapesafe.static.rules.axes import require_sizes, split_ends
from shapesafe.static.rules.call import NotUnderstood, OperatorCall, rule
from shapesafe.static.rules.joining import cat, split_with_sizes, stack
from shapesafe.static.rules.promotion import to_accumulator
from shapesafe.static.rules.reshaping import regroup
from shapesafe.static.values import (
    BOOL,
    Axes,
    OpenShape,
    Shape,
    TensorValue,
    TorchSize,
    Value,
    shape_of,
)

_Group: TypeAlias = tuple[str, ...]
"""The names that make up one axis. A bare `...` is `_ELLIPSIS`, and `(...)` is `("...", "1")`."""

_ELLIPSIS: _Group = ("...",)
_NAME = r"\.\.\.|\w+"
_SIDE = re.compile(r"(?:[\w .]|\([\w .]*\))*")


@lru_cache(maxsize=1024)
def _parse(side: str) -> tuple[_Group, ...]:
    if not _SIDE.fullmatch(side) or "." in side.replace("...", "", 1):
        raise NotUnderstood
    found = re.findall(rf"\(([^)]*)\)|({_NAME})", side)
    return tuple((name,) if name else (*re.findall(_NAME, group), "1") for group, name in found)


def _names(groups: tuple[_Group, ...]) -> list[str]:
    return [name for group in groups for name in group if not name.isdecimal()]


def _read_input(call: OperatorCall, value: Value) -> TensorValue:
    """einops also takes other libraries' arrays, so an unknown value is not taken for a tensor."""
    if isinstance(value, tuple | list) and any(isinstance(item, TensorValue) for item in value):
        value = stack(call, value)
    if not isinstance(value, TensorValue):
        raise NotUnderstood
    return value


@rule("einops.rearrange", "einops.repeat")
def rearrange(call: OperatorCall, tensor: Value, pattern: Value, **lengths: Value) -> Value:
    source = _read_input(call, tensor)
    may_add = call.name.endswith("repeat")
    return reshaped(call, source, _transform(call, source, pattern, lengths, may_add, False))


@rule("einops.reduce")
def reduce(
    call: OperatorCall, tensor: Value, pattern: Value, reduction: Value, **lengths: Value
) -> Value:
    source = _read_input(call, tensor)
    shape = _transform(call, source, pattern, lengths, False, True)
    dtype = source.dtype if reduction in ("min", "max", "mean") else None
    if reduction in ("sum", "prod"):
        dtype = to_accumulator(read_tensor(to_full_precision(call, source)).dtype)
    elif reduction in ("any", "all") and source.dtype and "uint8" not in source.dtype.members:
        dtype = BOOL
    left, right = map(_parse, read_text(pattern).split("->"))
    if set(_names(left)) == set(_names(right)) and dtype != source.dtype:
        dtype = None  # with no named axis to reduce, the tensor may pass through
    return call.result(shape, dtype, source)


def _transform(
    call: OperatorCall,
    tensor: TensorValue,
    pattern: Value,
    lengths: dict[str, Value],
    may_add: bool,
    may_drop: bool,
) -> Shape:
    if read_text(pattern).count("->") != 1:
        raise NotUnderstood
    left, right = map(_parse, read_text(pattern).split("->"))
    before, after = _names(left), _names(right)
    for name in (*before, *after, *lengths):
        if before.count(name) > 1 or after.count(name) > 1:
            call.fail("shape", f"{call.subject} has {name!r} twice on one side of {pattern!r}")
        if name not in before and name not in after:
            call.fail("shape", f"{call.subject} got a size for {name!r}, which {pattern!r} lacks")
        if name not in before and may_add and name not in lengths:
            call.fail("shape", f"{call.subject} needs the size of the new axis: pass `{name}=`")
        if (name not in before and not may_add) or (name not in after and not may_drop):
            call.fail("shape", f"{call.subject} has {name!r} on only one side of {pattern!r}")
    if -1 in lengths.values():
        raise NotUnderstood
    sizes = {name: read_length(call, length) for name, length in lengths.items()}
    middle = _match(call, tensor, left, sizes, repr(pattern))
    parts: list[Part] = []
    for group in right:
        factors = [f for name in group for f in (middle if name == "..." else [_size(name, sizes)])]
        known = [factor for factor in factors if not isinstance(factor, Axes)]
        if group == _ELLIPSIS:
            parts += middle
        else:
            parts.append(
                call.facts.simplify(product(known)) if known == factors else call.unknown_size()
            )
    return shape_of(parts)


def _size(name: str, sizes: dict[str, Size]) -> Size:
    return int(name) if name.isdecimal() else sizes[name]


def _match(
    call: OperatorCall,
    tensor: TensorValue,
    side: tuple[_Group, ...],
    sizes: dict[str, Size],
    pattern: str,
) -> list[Part]:
    """Add the size of each name on the left side to `sizes`, and return what `...` stands for."""
    groups = [group for group in side if group != _ELLIPSIS]
    if "..." in _names(tuple(groups)):
        raise NotUnderstood
    cut = side.index(_ELLIPSIS) if _ELLIPSIS in side else None
    front, middle, back = split_ends(call, tensor, len(groups), cut, pattern)
    for group, size in zip(groups, front + back, strict=True):
        missing = [name for name in _names((group,)) if name not in sizes]
        known = product(_size(name, sizes) for name in group if name not in missing)
        text = " ".join(group[:-1] or group)
        got = f"{call.subject} got an axis of {call.facts.simplify(size)} for ({text})"
        if len(missing) > 1:
            call.fail("shape", f"{got}, and needs all but one of their sizes: pass `{missing[0]}=`")
        if not missing:
            require_sizes(call, equal(size, known), f"{got}, which should be {known}")
            continue
        message = f"{got}, which should be a multiple of {known}"
        call.require(at_least(known, 1), "shape", message, domain=True)
        require_sizes(call, divisible(size, known), message)
        sizes[missing[0]] = call.facts.simplify(size // known)
    return middle


@rule("einops.parse_shape")
def parse_shape(call: OperatorCall, x: Value, pattern: Value) -> Value:
    tensor, names = _read_input(call, x), read_text(pattern).split()
    labels = [name for name in names if name != "..."]
    if not all(label.isidentifier() for label in labels) or len(names) > len(labels) + 1:
        raise NotUnderstood
    cut = names.index("...") if "..." in names else None
    front, _, back = split_ends(call, tensor, len(labels), cut, repr(pattern))
    return {label: size for label, size in zip(labels, front + back, strict=True) if label != "_"}


def _star(pattern: Value) -> tuple[int, int]:
    """How many axes a pattern of `pack` names, and how many of them come before the `*`."""
    names = read_text(pattern).split()
    if names.count("*") != 1:
        raise NotUnderstood
    return len(names) - 1, names.index("*")


@rule("einops.pack")
def pack(call: OperatorCall, tensors: Value, pattern: Value) -> Value:
    named, cut = _star(pattern)
    flat: list[Value] = []
    shapes: list[Value] = []
    for item in read_sequence(tensors):
        tensor = _read_input(call, item)
        front, middle, back = split_ends(call, tensor, named, cut, repr(pattern))
        flat.append(reshaped(call, tensor, shape_of([*front, *regroup(call, middle, [-1]), *back])))
        shape = shape_of(middle)
        shapes.append(shape if isinstance(shape, OpenShape) else TorchSize(shape))
    return cat(call, flat, cut), shapes


@rule("einops.unpack")
def unpack(call: OperatorCall, tensor: Value, packed_shapes: Value, pattern: Value) -> Value:
    source, (named, cut) = _read_input(call, tensor), _star(pattern)
    sizes, _, _ = split_ends(call, source, named + 1, None, repr(pattern))
    shapes = [read_parts(call, shape) for shape in read_sequence(packed_shapes)]
    if 0 in sizes or any(-1 in shape for shape in shapes):
        raise NotUnderstood
    split_with_sizes(call, source, [regroup(call, shape, [-1])[0] for shape in shapes], cut)
    return [reshaped(call, source, shape_of([*sizes[:cut], *s, *sizes[cut + 1 :]])) for s in shapes]
