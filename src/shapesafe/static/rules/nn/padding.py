"""`F.pad`"""

from shapesafe.spec.conditions import all_of, at_least, at_most, less
from shapesafe.spec.sizes import Size
from shapesafe.static.rules.arguments import read_size, shape_text
from shapesafe.static.rules.axes import split_last
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.rules.nn.operands import expect_rank, full_precision, functional, read_input
from shapesafe.static.rules.wording import size_text
from shapesafe.static.values import OpenShape, TensorValue, Value, shape_of


@functional("pad")
def pad(
    call: OperatorCall, input: Value, pad: Value, mode: Value = "constant", value: Value = None
) -> TensorValue:
    x = (read_input if mode in ("constant", "circular") else full_precision)(call, input)
    if not isinstance(pad, tuple | list):
        unknown = x.sizes and tuple(call.unknown_size() for _ in x.sizes)
        return call.result(OpenShape.unknown() if unknown is None else unknown, x.dtype, x)
    axes, odd = divmod(len(pad), 2)
    if odd or (x.rank is not None and axes > x.rank):
        call.fail(
            "shape",
            f"{call.subject} takes two amounts for each axis, from the last one backwards, "
            f"but got {len(pad)} for {shape_text(call, x.shape)}",
        )
    if mode in ("reflect", "replicate", "circular"):
        expect_rank(call, x, (axes + 1, axes + 2))
    leading, sizes = split_last(call, x, axes)
    amounts = [read_size(call, amount) for amount in reversed(pad)]
    padded = [
        _padded(call, size, amounts[2 * index + 1], amounts[2 * index], mode)
        for index, size in enumerate(sizes)
    ]
    return call.result(shape_of([*leading, *padded]), x.dtype, x)


def _padded(call: OperatorCall, size: Size, left: Size, right: Size, mode: Value) -> Size:
    def refusal(verb: str) -> str:
        amounts = f"{size_text(call, left)} and {size_text(call, right)}"
        return f"{call.subject} cannot {verb} an axis of size {size_text(call, size)} by {amounts}"

    total = size + left + right
    left_over = [total]
    if mode == "constant":  # it crops first, and pads what is left
        left_over += [size + amount for amount in (left, right) if isinstance(amount, int)]
    fits = all_of(*(at_least(rest, 0) for rest in left_over))
    call.require(fits, "shape", lambda: refusal("crop"), domain=True)
    if mode in ("reflect", "circular"):
        within, verb = (less, "reflect") if mode == "reflect" else (at_most, "wrap")
        fits = all_of(within(left, size), within(right, size))
        call.require(fits, "shape", lambda: refusal(verb), domain=True)
    return total
