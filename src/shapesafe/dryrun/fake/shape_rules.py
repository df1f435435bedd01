"""The commonest shape errors in the user's words, and those that meta kernels let through."""

from collections.abc import Callable
from itertools import combinations
from typing import Final

from shapesafe.dryrun.fake.call import Call
from shapesafe.dryrun.fake.errors import Mismatch, Refusal


def check_shapes(call: Call) -> None:
    if call.traits.pointwise:
        _broadcast(call)
    elif rule := _RULES.get(call.traits.family):
        rule(call)
    if call.traits.family == "copy" or (call.traits.pointwise and call.traits.written):
        _written(call)


def _expect(expected: int, got: int, unit: str) -> None:
    if expected != got:
        mismatch = Mismatch(expected, got, unit)
        raise Refusal(f"expects {expected} {unit}, got {got}", mismatch=mismatch)


def _broadcast(call: Call) -> None:
    inputs = [operand.spec.shape for operand in call.operands if operand.parameter != "out"]
    for left, right in combinations(inputs, 2):
        for axis, (a, b) in enumerate(zip(left[::-1], right[::-1], strict=False), 1):
            if a != b and 1 not in (a, b):
                message = f"cannot broadcast sizes {a} and {b} at axis {-axis}"
                raise Refusal(message, mismatch=Mismatch(b, a, "elements"))


def _written(call: Call) -> None:
    if "self" not in call.traits.written:
        return
    target, *sources = (operand.spec for operand in call.operands)
    for source in sources:
        pairs = zip(target.shape[::-1], source.shape[::-1], strict=False)
        if len(source.shape) > len(target.shape) or any(b not in (a, 1) for a, b in pairs):
            raise Refusal(f"cannot write shape {list(source.shape)} into {list(target.shape)}")
    if target.is_expanded and call.traits.family not in ("fill", "masked_fill"):
        raise Refusal("cannot write to an expanded tensor, whose elements share memory")


def _product(call: Call) -> None:
    left, right = (operand.spec.shape for operand in call.operands[-2:])
    if "out" not in call.kwargs and len(left) == len(right) >= 2:
        _expect(right[-2], left[-1], "features")


def _convolution(call: Call) -> None:
    data, weight = call.named["input"].shape, call.named["weight"].shape
    if len(data) != len(weight) or len(data) < 3:
        return
    transposed, groups = call.named["transposed"], call.named["groups"]
    _expect(weight[0] if transposed else weight[1] * groups, data[1], "channels")
    if (bias := call.named["bias"]) is not None:
        _expect(weight[1] * groups if transposed else weight[0], bias.numel, "biases")


def _layer_norm(call: Call) -> None:
    shape, wanted = call.named["input"].shape, call.named["normalized_shape"]
    for expected, got in zip(wanted[::-1], shape[::-1], strict=False):
        _expect(expected, got, "features")


def _cat(call: Call) -> None:
    # A tensor of shape [0] may join anything.
    shapes = [o.spec.shape for o in call.operands_of("tensors") if o.spec.shape != (0,)]
    if len({len(shape) for shape in shapes}) != 1 or not shapes[0]:
        return
    joined = call.named.get("dim", 0) % len(shapes[0])
    for shape in shapes[1:]:
        for axis, (a, b) in enumerate(zip(shapes[0], shape, strict=True)):
            if a != b and axis != joined:
                message = f"joins along axis {joined}, but axis {axis} has sizes {a} and {b}"
                raise Refusal(message, mismatch=Mismatch(a, b, "elements"))


_RULES: Final[dict[str, Callable[[Call], None]]] = {
    **dict.fromkeys(("mm", "addmm", "bmm", "baddbmm"), _product),
    "convolution": _convolution,
    "native_layer_norm": _layer_norm,
    "cat": _cat,
}
