"""Match real sizes against a shape, binding its axes. The rules are jaxtyping's."""

from collections.abc import Sequence
from typing import Any

from shapesafe.runtime.bindings import Bindings, Mismatch
from shapesafe.spec import misfits
from shapesafe.spec.errors import AnnotationError
from shapesafe.spec.expressions import argument_names, axis_names, evaluate, parse_expression
from shapesafe.spec.shapes import Anonymous, Fixed, Named, Shape, Single, Symbolic, Variadic
from shapesafe.torch_compat.tracing import surely


def match_shape(
    shape: Shape, sizes: Sequence[Any], path: str, bindings: Bindings
) -> Mismatch | None:
    rank, least = len(sizes), len(shape.before) + len(shape.after)
    if not shape.admits_rank(rank):
        wanted = f"at least {least}" if shape.variadic else least
        noun = "axis" if rank == 1 else "axes"
        return Mismatch("shape", misfits.RANK, rank, noun, wanted)
    for axes, start in ((shape.before, 0), (shape.after, rank - len(shape.after))):
        for offset, axis in enumerate(axes):
            mismatch = _match_axis(axis, sizes[start + offset], start + offset, path, bindings)
            if mismatch is not None:
                return mismatch
    if shape.variadic is None or shape.variadic.name is None:
        return None
    middle = tuple(sizes[len(shape.before) : rank - len(shape.after)])
    return _match_variadic(shape.variadic, middle, path, bindings)


def _match_axis(
    axis: Single, size: Any, index: int, path: str, bindings: Bindings
) -> Mismatch | None:
    if isinstance(axis, Anonymous) or (axis.broadcast and surely(size == 1)):
        return None
    if isinstance(axis, Fixed):
        name, expected = "", axis.size
    elif isinstance(axis, Named):
        if axis.name not in bindings.values:
            bindings.bind(axis.name, size, f"axis {index} of {path}")
            return None
        name, expected = f"{axis.name} = ", bindings.values[axis.name]
    else:
        try:
            name, expected = f"{axis.text} = ", size_of(axis, bindings)
        except AnnotationError as error:
            if bindings.skip is None:
                raise
            bindings.skip(str(error))
            return None
    if not surely(size != expected) or (axis.broadcast and not surely(size != 1)):
        return None
    template = misfits.SIZE + (misfits.OR_ONE if axis.broadcast else "")
    return Mismatch("shape", template, size, index, name, expected)


def size_of(axis: Symbolic, bindings: Bindings) -> Any:
    """Work out a symbolic axis, or raise `AnnotationError`."""
    try:
        size = evaluate(axis.expression, bindings.values, bindings.arguments)
        if isinstance(size, str):  # an argument in braces may hold an axis's name
            return evaluate(parse_expression(size), bindings.values, {})
    except (LookupError, AttributeError, TypeError, ValueError, ArithmeticError) as error:
        reason = _why_not(axis, bindings) or f"{type(error).__name__}: {error}"
        raise AnnotationError(f"axis {axis.text!r} cannot be worked out: {reason}.") from None
    if size is None or isinstance(size, (tuple, list)):
        raise AnnotationError(f"axis {axis.text!r} is {size!r}. It must be one number.")
    return size


def _why_not(axis: Symbolic, bindings: Bindings) -> str | None:
    for name in argument_names(axis.expression):
        if name not in bindings.arguments:
            return f"there is no argument {name!r}. A name in braces must be an argument's"
    for name in axis_names(axis.expression):
        if name not in bindings.values:
            if name in bindings.arguments:
                return f"{name!r} is not an axis. Annotate it as Dim, or write {{{name}}}"
            return f"{name!r} is not bound yet. Give it to an earlier argument as an axis or a Dim"
    return None


def _match_variadic(
    axis: Variadic, sizes: tuple[Any, ...], path: str, bindings: Bindings
) -> Mismatch | None:
    key = f"*{axis.name}"
    if key not in bindings.values:
        bindings.bind(key, sizes, path)
        bindings.stretchable[key] = axis.broadcast
        return None
    earlier, stretchable = bindings.values[key], bindings.stretchable.get(key, False)
    common = _broadcast(sizes, earlier) if axis.broadcast or stretchable else earlier
    if (
        common is None
        or (not axis.broadcast and _differ(common, sizes))
        or (not stretchable and _differ(common, earlier))
    ):
        verb = "broadcast with" if axis.broadcast or stretchable else "equal"
        return Mismatch("shape", misfits.VARIADIC, list(sizes), key, verb, list(earlier))
    if stretchable:
        bindings.values[key] = common
        bindings.stretchable[key] = axis.broadcast
    return None


def _differ(left: tuple[Any, ...], right: tuple[Any, ...]) -> bool:
    return len(left) != len(right) or any(surely(a != b) for a, b in zip(left, right, strict=True))


def _broadcast(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...] | None:
    rank = max(len(left), len(right))
    padded = [(1,) * (rank - len(sizes)) + sizes for sizes in (left, right)]
    common = []
    for a, b in zip(padded[0], padded[1], strict=True):
        if surely(a != 1) and surely(b != 1) and surely(a != b):
            return None
        common.append(b if surely(a == 1) else a)
    return tuple(common)
