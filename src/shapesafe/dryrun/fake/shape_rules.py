"""The commonest shape errors in the user's words, and those that meta kernels let through."""

from collections.abc import Callable
from itertools import combinations
from typing import Final

from shapesafe.dryrun.fake.call import Call
from shapesafe.dryrun.fake.errors import IndexRefusal, Refusal, SizeMismatch, TooSmall


def check_shapes(call: Call) -> None:
    if call.traits.pointwise:
        _broadcast(call)
    elif rule := _RULES.get(call.traits.family):
        rule(call)
    if call.traits.family == "copy" or (call.traits.pointwise and call.traits.written):
        _written(call)


def _expect(expected: int, got: int, unit: str) -> None:
    if expected != got:
        mismatch = SizeMismatch(expected, got, unit)
        raise Refusal(f"expects {expected} {unit}, got {got}", mismatch=mismatch)


def _broadcast(call: Call) -> None:
    inputs = [operand.spec.shape for operand in call.operands if operand.parameter != "out"]
    for left, right in combinations(inputs, 2):
        for a, b in zip(left[::-1], right[::-1], strict=False):
            if a != b and 1 not in (a, b):
                message = f"cannot broadcast {list(left)} with {list(right)}"
                raise Refusal(message, mismatch=SizeMismatch(b, a, "elements"))


def _broadcasts_to(source: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(target[::-1], source[::-1], strict=False)
    return len(source) <= len(target) and all(got in (size, 1) for size, got in pairs)


def _written(call: Call) -> None:
    if "self" not in call.traits.written:
        return
    target, *sources = (operand.spec for operand in call.operands)
    for source in sources:
        if not _broadcasts_to(source.shape, target.shape):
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
                got = f"{list(shapes[0])} and {list(shape)}"
                message = f"needs shapes that differ only along dim {joined}, got {got}"
                raise Refusal(message, mismatch=SizeMismatch(a, b, "elements"))


def _along_dim(call: Call) -> None:
    shape, dim = call.operands[0].spec.shape, call.named.get("dim", -1)
    if not -max(len(shape), 1) <= dim < max(len(shape), 1):
        raise IndexRefusal(wrong_dim(dim, shape))


def wrong_dim(dim: int, shape: tuple[int, ...]) -> str:
    return f"got dim {dim}, but {list(shape)} has {spell_axes(len(shape))}"


def spell_axes(count: int) -> str:
    return f"{count} {'axis' if count == 1 else 'axes'}"


def _multinomial(call: Call) -> None:
    shape, count = call.operands[0].spec.shape, call.named["num_samples"]
    if shape and count > shape[-1] and not call.named.get("replacement"):
        raise TooSmall(f"cannot draw {count} without replacement: {shape[-1]} is too small an axis")


def _weighted_loss(call: Call) -> None:
    """The weights multiply the losses in place."""
    shape = call.operands[0].spec.shape
    for operand in call.operands_of("weight", "pos_weight"):
        if not _broadcasts_to(operand.spec.shape, shape):
            wanted = f"a {operand.parameter} that broadcasts to {list(shape)}"
            raise Refusal(f"expects {wanted}, got {list(operand.spec.shape)}")


_RULES: Final[dict[str, Callable[[Call], None]]] = {
    **dict.fromkeys(("mm", "addmm", "bmm", "baddbmm"), _product),
    "convolution": _convolution,
    "native_layer_norm": _layer_norm,
    "cat": _cat,
    **dict.fromkeys(("_softmax", "_safe_softmax", "sort"), _along_dim),
    "multinomial": _multinomial,
    **dict.fromkeys(("binary_cross_entropy", "binary_cross_entropy_with_logits"), _weighted_loss),
}
