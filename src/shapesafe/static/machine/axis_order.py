"""The warning for a `view` or `reshape` that runs, but moves one named axis across another."""

from shapesafe.spec.conditions import all_of, equal, greater, unequal
from shapesafe.spec.sizes import Origin, Size, as_symbol, is_opaque, product, symbols
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.requirements import CallSite
from shapesafe.static.rules.arguments import shape_text
from shapesafe.static.values import TensorValue, Value


def check_axis_order(m: AbstractMachine, name: str, source: Value, result: TensorValue) -> None:
    """Warn if an axis that is whole in both shapes has other axes before it than it had.

    Reshaping keeps the order of the elements, so the result's axis is then another one that only
    has the same length.
    """
    old, new = source.sizes if isinstance(source, TensorValue) else None, result.sizes
    if not (old and new) or any(map(is_opaque, old + new)):
        return
    if any(_is_padded(size) and size in new for size in old):
        return  # relative attention pads an axis and reads it so on purpose, to shift each row
    for position, size in enumerate(old):
        axis = as_symbol(size)
        if axis is None or axis.origin is not Origin.AXIS or size not in new:
            continue
        # In a square such as [seq, seq], or beside a multiple of it, the name tells no axis apart.
        if any(sum(axis in symbols(one) for one in shape) > 1 for shape in (old, new)):
            continue
        before, now_before = product(old[:position]), product(new[: new.index(size)])
        site = CallSite(m, name)
        if before != now_before and site.decide(equal(before, now_before)) is not True:
            shapes = f"{shape_text(site, old)} as {shape_text(site, new)}"
            site.warn(
                "shape",
                f"{site.subject} reads {shapes}, which moves {axis.name} across another axis and "
                "so mixes their elements; transpose or permute first",
                all_of(unequal(before, now_before), greater(size, 1)),
            )
            return


def _is_padded(size: Size) -> bool:
    return as_symbol(size - 1) is not None
