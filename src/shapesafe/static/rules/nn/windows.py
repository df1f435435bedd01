"""The arithmetic of a window that slides along an axis."""

from collections.abc import Sequence
from dataclasses import dataclass

from shapesafe.spec.conditions import at_least
from shapesafe.spec.sizes import Size, minimum
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.rules.nn.operands import per_axis
from shapesafe.static.rules.wording import size_text
from shapesafe.static.values import Value


@dataclass(frozen=True)
class Window:
    kernel: Size
    stride: Size
    padding: Size
    dilation: Size

    @property
    def span(self) -> Size:
        return self.dilation * (self.kernel - 1) + 1

    def count(self, call: OperatorCall, size: Size, ceil: bool = False) -> Size:
        """How many places the window has along an axis of this size. It needs one."""
        # With `ceil` the last window may overhang, but must start before the far padding.
        overhang = minimum(self.stride - 1, self.span - self.padding - 1) if ceil else 0
        room = size + 2 * self.padding + overhang - self.span
        call.require(
            at_least(room, 0),
            "shape",
            lambda: (
                f"{call.subject} needs a size of at least {size_text(call, size - room)} "
                f"to fit its kernel, got {size_text(call, size)}"
            ),
            domain=True,
        )
        return room // self.stride + 1

    def cover(self, count: Size) -> Size:
        """The least size that has so many places."""
        return (count - 1) * self.stride + self.span - 2 * self.padding


def read_windows(
    call: OperatorCall, kernel: Sequence[Size], stride: Value, padding: Value, dilation: Value = 1
) -> list[Window]:
    """With no stride, as in pooling, the windows lie side by side."""
    axes = len(kernel)
    strides = kernel if stride in (None, (), []) else per_axis(call, stride, axes, "stride")
    paddings = per_axis(call, padding, axes, "padding", least=0)
    dilations = per_axis(call, dilation, axes, "dilation")
    return list(map(Window, kernel, strides, paddings, dilations))


def count_windows(
    call: OperatorCall, windows: Sequence[Window], sizes: Sequence[Size], ceil: bool = False
) -> list[Size]:
    return [window.count(call, size, ceil) for window, size in zip(windows, sizes, strict=True)]
