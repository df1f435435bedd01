"""Finding the axes that `dim` arguments name, also in shapes of unknown rank."""

from collections.abc import Sequence
from dataclasses import dataclass

from shapesafe.spec.conditions import Condition, at_least, comparisons, equal
from shapesafe.spec.sizes import Size
from shapesafe.static.rules.arguments import Part, parts_of, read_int, shape_text
from shapesafe.static.rules.call import Message, NotUnderstood, OperatorCall
from shapesafe.static.values import Axes, OpenShape, Shape, TensorValue, Value, shape_of

MAX_RANK = 64


@dataclass(frozen=True)
class LocatedAxis:
    """One axis, and what lies on each side of it."""

    before: tuple[Part, ...]
    size: Size
    after: tuple[Part, ...]
    real: bool = True
    """False for a tensor of no axes, which many operators let one address as if it had one."""

    def replaced(self, *parts: Part) -> Shape:
        """The shape with these in place of the axis."""
        return shape_of((*self.before, *parts, *self.after)) if self.real else ()


def normalise(call: OperatorCall, dim: int, rank: int) -> int:
    """The axis counted from the front. As in torch, a tensor of no axes takes 0 and -1."""
    span = max(rank, 1)
    if not -span <= dim < span:
        call.fail("shape", f"{call.subject} got dim {dim}, but only {-span} to {span - 1} exist")
    return dim % span


def check_dims(call: OperatorCall, tensor: TensorValue, dims: Value) -> None:
    """For an operator that keeps the shape: report dims that are known not to exist or repeat."""
    listed = dims if isinstance(dims, tuple | list) else [dims]
    if tensor.rank is not None:
        locate_all(call, tensor.shape, [dim for dim in listed if type(dim) is int])


def locate(call: OperatorCall, shape: Shape, dim: Value, *, scalar: bool = True) -> LocatedAxis:
    """Find the axis of a dim. With `scalar`, a tensor of no axes has one of size 1."""
    parts, (position,) = locate_all(call, shape, [read_int(dim)])
    if not parts:
        if not scalar:
            call.fail("shape", f"{call.subject} needs a tensor with at least 1 axis, got none")
        return LocatedAxis((), 1, (), real=False)
    return LocatedAxis(
        tuple(parts[:position]), size_at(parts, position), tuple(parts[position + 1 :])
    )


def locate_all(
    call: OperatorCall, shape: Shape, dims: Sequence[int], *, distinct: bool = True
) -> tuple[list[Part], list[int]]:
    """The shape's parts, and the index among them of each dim."""
    if isinstance(shape, OpenShape):
        parts = list(_expose(call, shape, dims).parts())
        positions = [dim % len(parts) for dim in dims]
    else:
        parts, span = list(shape), max(len(shape), 1)
        for dim in dims:
            if not -span <= dim < span:
                has = f"{shape_text(call, shape)} has {count(len(shape), 'axis', 'axes')}"
                call.fail("shape", f"{call.subject} got dim {dim}, but {has}")
        positions = [dim % span for dim in dims]
    if distinct and len(set(positions)) < len(positions):
        call.fail("shape", f"{call.subject} got the same axis twice in {tuple(dims)}")
    return parts, positions


def _expose(call: OperatorCall, shape: OpenShape, dims: Sequence[int]) -> OpenShape:
    """The same shape, with each of these dims outside its open part."""
    hidden = [dim for dim in dims if shape.size(dim) is None]
    if not hidden:
        return shape
    if (min(dims) < 0 <= max(dims)) or max(map(abs, dims)) > MAX_RANK:
        raise NotUnderstood  # counted from both ends, two dims may or may not be the same axis
    if hidden[0] >= 0:
        more = (call.unknown_size() for _ in range(max(dims) + 1 - len(shape.before)))
        return OpenShape((*shape.before, *more), Axes(), ())
    more = (call.unknown_size() for _ in range(-min(dims) - len(shape.after)))
    return OpenShape((), Axes(), (*more, *shape.after))


def size_at(parts: Sequence[Part], position: int) -> Size:
    part = parts[position] if parts else 1
    if isinstance(part, Axes):
        raise NotUnderstood
    return part


def split_last(call: OperatorCall, tensor: TensorValue, axes: int) -> tuple[list[Part], list[Size]]:
    """The leading parts and the last sizes of a tensor that must have at least so many axes."""
    shape = tensor.shape
    if isinstance(shape, OpenShape):
        shape = _expose(call, shape, [-axes]) if axes else shape
    elif len(shape) < axes:
        needs = f"a tensor with at least {count(axes, 'axis', 'axes')}"
        call.fail("shape", f"{call.subject} needs {needs}, got {shape_text(call, shape)}")
    parts = parts_of(shape)
    cut = len(parts) - axes
    return parts[:cut], [size_at(parts, position) for position in range(cut, len(parts))]


def with_rank(
    call: OperatorCall, tensor: TensorValue, rank: int, what: str = "a tensor", purpose: str = ""
) -> list[Size]:
    """The sizes of a tensor that must have exactly so many axes."""
    shape = tensor.shape
    known = [part for part in parts_of(shape) if not isinstance(part, Axes)]
    if len(known) > rank or (tensor.rank is not None and tensor.rank < rank):
        needs = f"{what} with {count(rank, 'axis', 'axes')}{purpose}"
        call.fail("shape", f"{call.subject} needs {needs}, got {shape_text(call, shape)}")
    if not isinstance(shape, OpenShape):
        return known
    return [*shape.before, *(call.unknown_size() for _ in range(rank - len(known))), *shape.after]


def split_ends(
    call: OperatorCall, tensor: TensorValue, named: int, ellipsis: int | None, pattern: str
) -> tuple[list[Size], list[Part], list[Size]]:
    """Match a pattern that names so many axes, and may have `...` after the first `ellipsis`.

    The result is the sizes before the `...`, what it stands for, and the sizes after it.
    """
    if ellipsis is None:
        return with_rank(call, tensor, named, "a tensor", f" for {pattern}"), [], []
    if tensor.rank is not None and tensor.rank < named:
        needs = f"a tensor with at least {count(named, 'axis', 'axes')} for {pattern}"
        call.fail("shape", f"{call.subject} needs {needs}, got {shape_text(call, tensor.shape)}")

    def size(dim: int) -> Size:
        known = tensor.size(dim)
        return call.unknown_size() if known is None else known

    front, back = range(ellipsis), range(ellipsis - named, 0)
    parts = parts_of(tensor.shape)
    is_exact = all(tensor.size(dim) is not None for dim in (*front, *back))
    middle: list[Part] = parts[len(front) : len(parts) - len(back)] if is_exact else [Axes()]
    return [size(dim) for dim in front], middle, [size(dim) for dim in back]


def require_sizes(call: OperatorCall, condition: Condition, message: Message) -> None:
    """Require sizes to agree. If that only bounds one, as for `table[:seq]`, it is no finding."""
    if condition is not True:
        bounds = [part.relation == ">=" for part in comparisons(call.facts.remainder(condition))]
        call.require(condition, "shape", message, domain=bool(bounds) and all(bounds))


def require_same_shape(call: OperatorCall, one: Shape, other: Shape, what: str = "tensors") -> None:
    """Require two shapes to agree, as far as they are known."""

    def message() -> str:
        got = f"{shape_text(call, one)} and {shape_text(call, other)}"
        return f"{call.subject} needs {what} of the same shape, got {got}"

    pairs = paired_sizes(one, other)
    call.require(pairs is not None, "shape", message)
    for pair in pairs or ():
        require_sizes(call, equal(*pair), message)


def paired_sizes(one: Shape, other: Shape) -> list[tuple[Size, Size]] | None:
    """The sizes known to be at the same place if the ranks are equal; None if they cannot be."""
    if not isinstance(one, OpenShape):
        if not isinstance(other, OpenShape):
            return list(zip(one, other, strict=True)) if len(one) == len(other) else None
        pairs = paired_sizes(other, one)
        return pairs and [(b, a) for a, b in pairs]
    fixed = len(one.before) + len(one.after)
    if isinstance(other, OpenShape):
        if one.axes is other.axes and fixed != len(other.before) + len(other.after):
            return None
        front, back = other.before, other.after
    elif fixed > len(other):
        return None
    else:
        front = back = other
    return [*zip(one.before, front, strict=False), *zip(one.after[::-1], back[::-1], strict=False)]


def require_elements(call: OperatorCall, size: Size) -> None:
    """Require an axis not to be empty, as `max` does."""
    message = f"{call.subject} needs an axis that is not empty, got one of size {size}"
    call.require(at_least(size, 1), "shape", message, domain=True)


def count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"
