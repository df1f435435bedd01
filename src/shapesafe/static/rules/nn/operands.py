"""What the rules for layers share: reading their operands, and wording what a layer expects."""

from collections.abc import Callable, Collection, Sequence

from shapesafe.spec.conditions import all_of, equal, unequal
from shapesafe.spec.sizes import Size, is_opaque
from shapesafe.static.rules.arguments import (
    Part,
    parts_of,
    read_sequence,
    read_size,
    read_tensor,
    shape_text,
)
from shapesafe.static.rules.autocast import to_full_precision, to_low_precision
from shapesafe.static.rules.axes import paired_sizes, require_sizes, split_last
from shapesafe.static.rules.call import OperatorCall, R, rule
from shapesafe.static.rules.promotion import restrict
from shapesafe.static.rules.wording import size_text
from shapesafe.static.values import (
    FLOATING,
    UNKNOWN,
    Axes,
    DType,
    OpenShape,
    Shape,
    TensorValue,
    Value,
    shape_of,
)


def functional(names: str, *, in_torch: bool = False) -> Callable[[R], R]:
    """Register `F.NAME`, and with `in_torch` also `torch.NAME`, for each of these names."""
    homes = ("torch.nn.functional", "torch") if in_torch else ("torch.nn.functional",)
    return rule(*(f"{home}.{name}" for home in homes for name in names.split()))


def helper(name: str) -> Callable[[R], R]:
    """Register a function that exists only for our own stubs to call."""
    return rule(f"torch._shapesafe.{name}")


def spatial_axes(call: OperatorCall) -> int:
    """2 for `conv2d` or `max_pool2d_with_indices`."""
    return int(call.name.removesuffix("_with_indices")[-2])


def read_input(call: OperatorCall, value: Value) -> TensorValue:
    if type(value) is tuple and value and isinstance(value[0], TensorValue):
        call.fail("shape", f"{call.subject} expects a tensor, got a tuple; unpack it first")
    return read_tensor(value)


def read_optional(value: Value) -> TensorValue | None:
    return None if value is None else read_tensor(value)


def present(*tensors: TensorValue | None) -> list[TensorValue]:
    return [tensor for tensor in tensors if tensor]


def low_precision(call: OperatorCall, value: Value) -> TensorValue:
    return read_tensor(to_low_precision(call, read_input(call, value)))


def full_precision(call: OperatorCall, value: Value) -> TensorValue:
    return read_tensor(to_full_precision(call, read_input(call, value)))


def floating(call: OperatorCall, tensor: TensorValue, what: str = "") -> DType | None:
    return restrict(call, tensor.dtype, FLOATING, what)


def if_floating(dtype: DType | None) -> DType | None:
    """For an operator that keeps a floating dtype, and whose result for others is irregular."""
    return dtype if dtype and dtype.members <= FLOATING.members else None


def per_axis(
    call: OperatorCall, value: Value, axes: int, what: str, least: int | None = 1
) -> list[Size]:
    """An option such as `stride`, given once for all axes or once for each."""
    items = read_sequence(value) if isinstance(value, tuple | list) else [value]
    if len(items) not in (1, axes):
        call.fail("shape", f"{call.subject} needs 1 or {axes} values for {what}, got {len(items)}")
    sizes = [
        call.unknown_size(least) if item is UNKNOWN else read_size(call, item)
        for item in list(items) * (axes // len(items))
    ]
    for size in sizes:
        if isinstance(size, int) and least is not None and size < least:
            call.fail("shape", f"{call.subject} needs a {what} of at least {least}, got {size}")
    return sizes


def expect_size(call: OperatorCall, got: Size, wanted: Size, noun: str) -> None:
    """Worded as "self.head expects 128 features, got 64"."""
    if got != wanted:
        require_sizes(
            call,
            equal(got, wanted),
            lambda: (
                f"{call.subject} expects {size_text(call, wanted)} {noun}, "
                f"got {size_text(call, got)}"
            ),
        )


def expect_shape(
    call: OperatorCall, got: Shape, wanted: Shape | Sequence[Part], what: str, advice: str = ""
) -> None:
    """Worded as "self.gru expects a hidden state of shape [1, batch, 8], got [batch, 8]"."""
    shape = wanted if isinstance(wanted, OpenShape) else shape_of(wanted)
    if got != shape:
        pairs = paired_sizes(got, shape)
        require_sizes(
            call,
            pairs is not None and all_of(*(equal(*pair) for pair in pairs)),
            lambda: (
                f"{call.subject} expects {what} of shape {shape_text(call, shape)}, "
                f"got {shape_text(call, got)}{advice and '; '}{advice}"
            ),
        )


def expect_rank(
    call: OperatorCall, tensor: TensorValue, ranks: Collection[int], what: str = "an input"
) -> None:
    known = sum(not isinstance(part, Axes) for part in parts_of(tensor.shape))
    if known > max(ranks) or (tensor.rank is not None and tensor.rank not in ranks):
        *fewer, most = sorted(ranks)
        choices = f"{', '.join(map(str, fewer))} or {most}" if fewer else most
        axes = "axis" if most == 1 else "axes"
        got = shape_text(call, tensor.shape)
        call.fail("shape", f"{call.subject} expects {what} with {choices} {axes}, got {got}")


def split_batch(
    call: OperatorCall, tensor: TensorValue, axes: int
) -> tuple[list[Part], list[Size]]:
    """The batch axis, which may be missing, and the sizes of so many axes behind it."""
    expect_rank(call, tensor, (axes, axes + 1))
    shape = tensor.shape
    if isinstance(shape, OpenShape) and len(shape.before) + len(shape.after) == axes + 1:
        sizes = [*shape.before, *shape.after]
        return [sizes[0]], sizes[1:]
    return split_last(call, tensor, axes)


def is_empty(tensor: TensorValue) -> bool:
    """Whether it is known to have no elements; torch skips many checks then."""
    return 0 in parts_of(tensor.shape)


def assume_nonempty(call: OperatorCall, *tensors: TensorValue) -> None:
    """Before a check that torch skips for an empty input, such as `x[:, 1:]` at a length of 1."""
    for size in (size for tensor in tensors for size in tensor.sizes or ()):
        if not is_opaque(size) and call.decide(unequal(size, 0)) is None:
            call.assume(unequal(size, 0))
            call.decide(unequal(size, 0))  # a failure from here on rests on it
