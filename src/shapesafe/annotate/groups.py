"""Decides which of a function's axes are one and the same, and which are plain numbers.

A name that stands once is true of any size. So only a number, or a name that stands twice, needs
evidence: that the size could not be changed, or that two sizes changed together.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from shapesafe.annotate.forms import Axis, Extent, TensorForm
from shapesafe.dryrun.script.recording.records import FunctionCalls
from shapesafe.spec.shapes import is_batch_axis

_BATCH_ENDINGS = ("batch_size", "batchsize", "batch_sz", "_bs", "bsz")


@dataclass(eq=False)
class AxisGroup:
    """Axes that get one name."""

    members: list[tuple[TensorForm, int]]
    """Each tensor with the axis's place in it."""
    extents: dict[int, Extent]
    name: str = ""

    @property
    def axes(self) -> Iterator[Axis]:
        return (tensor.axes[place] for tensor, place in self.members)

    @property
    def is_variadic(self) -> bool:
        return next(self.axes).is_variadic

    def is_at(self, place: int) -> bool:
        return not self.is_variadic and self.members[0][1] == place


def is_batch_size(name: str) -> bool:
    return is_batch_axis(name) or name.lower().endswith(_BATCH_ENDINGS)


def group_axes(function: FunctionCalls, tensors: Sequence[TensorForm]) -> list[AxisGroup]:
    """Give the axes that need no name their text, and return the others."""
    settings = [*function.sizes.items(), *(s for c in function.calls for s in c.settings.items())]
    widths = {size for name, size in settings if not is_batch_size(name)}
    groups: list[AxisGroup] = []
    for tensor in tensors:
        for place, axis in enumerate(tensor.axes):
            # What only a probe with another setting returns was seen at just one size.
            is_real = not all(function.calls[call].is_probe for call in axis.extents)
            size = _only_size(axis)
            if axis.is_irregular:
                axis.text = "..." if axis.is_variadic else "_"
            elif (is_real and size in function.fixed) or (size == 1 and _spreads(tensor, place)):
                axis.text = str(size)
            elif group := next((g for g in groups if _belongs(axis, place, g, widths)), None):
                group.members.append((tensor, place))
                group.extents |= axis.extents
            else:
                groups.append(AxisGroup([(tensor, place)], dict(axis.extents)))
    for group in groups:
        if group.is_variadic and len(group.members) == 1:
            next(group.axes).text = "..."
    return [group for group in groups if not next(group.axes).text]


def _only_size(axis: Axis) -> Extent | None:
    first, *others = set(axis.extents.values())
    return None if others else first


def _spreads(tensor: TensorForm, place: int) -> bool:
    """Whether an axis of size 1 is there to be broadcast, as those in the middle of a mask are."""
    return "mask" in tensor.owner and 0 < place < len(tensor.axes) - 1


def _belongs(axis: Axis, place: int, group: AxisGroup, widths: Collection[int]) -> bool:
    shared = axis.extents.keys() & group.extents.keys()
    if any(axis.extents[call] != group.extents[call] for call in shared):
        return False
    extents = {axis.extents[call] for call in shared}
    # Where no probe worked: leading axes that agree, and that no setting explains, count samples.
    return len(extents) > 1 or (
        bool(extents) and not place and group.is_at(0) and extents.isdisjoint(widths)
    )
