"""Broadcasting, for sizes and ranks that may be symbolic or unknown."""

from collections.abc import Callable, Sequence

from shapesafe.spec.conditions import Condition, any_of, equal, negate, unequal
from shapesafe.spec.sizes import Size, is_opaque
from shapesafe.spec.witness import find_failure, phrase
from shapesafe.static.rules.arguments import Part, parts_of, shape_text
from shapesafe.static.rules.axes import require_sizes
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.values import Axes, OpenShape, Shape, shape_of


def broadcast(call: OperatorCall, *shapes: Shape) -> Shape:
    """The shape that these broadcast to together."""
    result: Shape = shapes[0] if shapes else ()
    for shape in shapes[1:]:
        if shape and shape != result:
            result = _broadcast_pair(call, result, shape)
    return result


def require_expands(
    call: OperatorCall, shape: Shape, target: Shape, what: str = "a tensor"
) -> None:
    """Broadcasting of one side only, as of a mask or of the right side of `+=`."""

    def message() -> str:
        shapes = f"{shape_text(call, shape)} to {shape_text(call, target)}"
        return f"{call.subject} cannot broadcast {what} of shape {shapes}"

    parts, goal = parts_of(shape), parts_of(target)
    if not isinstance(target, OpenShape) and len(_sizes(parts)) > len(goal):
        call.fail("shape", message())
    for part, wanted in zip(reversed(parts), reversed(goal), strict=False):
        if not isinstance(part, Axes) and not isinstance(wanted, Axes):
            require_stretches(call, part, wanted, message)
        elif part is not wanted:
            break


def require_stretches(
    call: OperatorCall, size: Size, target: Size, message: Callable[[], str]
) -> None:
    """Require the size to be the target, or 1."""
    if size != target and size != 1 and not _is_lost(call, size):
        _require_either(call, equal(size, target), equal(size, 1), message)


def broadcast_sizes(call: OperatorCall, one: Size, other: Size, message: Callable[[], str]) -> Size:
    if one == other or call.decide(equal(other, 1)):
        return one
    if call.decide(equal(one, 1)):
        return other
    lost = _is_lost(call, one), _is_lost(call, other)
    if any(lost):
        # A size that we lost track of may well be 1, so nothing is learnt about it.
        if all(lost) and not call.decide(equal(one, other)):
            return call.unknown_size()
        known = other if lost[0] else one
        if not all(lost):
            call.assume(unequal(known, 1))
        return known
    _require_either(call, equal(one, other), any_of(equal(one, 1), equal(other, 1)), message)
    if call.decide(equal(one, other)):
        return other if isinstance(other, int) else one
    for size in (one, other):
        if call.decide(equal(size, 1)) is False:
            return size
    return call.unknown_size()


def _is_lost(call: OperatorCall, size: Size) -> bool:
    return is_opaque(size) and is_opaque(call.facts.simplify(size))


def _require_either(
    call: OperatorCall, same: Condition, unit: Condition, message: Callable[[], str]
) -> None:
    """Sizes that can be equal are meant to be; that one of them could be 1 is beside the point."""
    either = any_of(same, unit)
    verdict = call.decide(either)
    if verdict is not None:
        call.require(verdict, "shape", message)
    elif call.decide(same) is False:
        works = phrase(call.facts, unit)
        call.warn("shape", lambda: f"{message()}: it works {works}", negate(either))
        call.require(unit, "shape", message, domain=True)
    elif call.decide(unit) is False:
        require_sizes(call, same, message)
    elif find_failure(call.facts, either) is not None:
        # Rule out the sizes that stretch, so that a warning's example really fails.
        call.assume(any_of(same, negate(unit)))
        require_sizes(call, same, message)


def _broadcast_pair(call: OperatorCall, one: Shape, other: Shape) -> Shape:
    before = call.facts  # what one axis teaches should not change how the shapes are told

    def message() -> str:
        shapes = f"{shape_text(call, one, before)} with {shape_text(call, other, before)}"
        return f"{call.subject} cannot broadcast {shapes}"

    left, right = parts_of(one), parts_of(other)
    tail: list[Part] = []
    while left and right:
        a, b = left[-1], right[-1]
        if not isinstance(a, Axes) and not isinstance(b, Axes):
            tail.insert(0, broadcast_sizes(call, a, b, message))
        elif a is b:
            tail.insert(0, a)
        else:
            return shape_of([*_unaligned(call, left, right), *tail])
        del left[-1], right[-1]
    return shape_of([*left, *right, *tail])


def _unaligned(call: OperatorCall, left: list[Part], right: list[Part]) -> list[Part]:
    """The broadcast of two runs of parts, one of which ends in an unknown number of axes."""
    open_run, other = (left, right) if isinstance(left[-1], Axes) else (right, left)
    if all(part == 1 for part in other) and len(other) < len(open_run):
        return open_run
    last: list[Part] = []
    for part in reversed(other):
        if isinstance(part, Axes):
            break
        is_unit = call.decide(equal(part, 1)) or _is_lost(call, part)
        last.insert(0, call.unknown_size() if is_unit else part)
    return [Axes(), *last]


def _sizes(parts: Sequence[Part]) -> list[Size]:
    return [part for part in parts if not isinstance(part, Axes)]
