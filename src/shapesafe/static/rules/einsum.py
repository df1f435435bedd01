"""`torch.einsum`, and `einops.einsum`, whose axes have whole names."""

import re
from collections import Counter
from collections.abc import Sequence

from shapesafe.spec.conditions import all_of, equal, negate, unequal
from shapesafe.spec.sizes import Size
from shapesafe.spec.witness import phrase
from shapesafe.static.rules.arguments import (
    Part,
    parts_of,
    read_tensors,
    read_text,
    shape_text,
)
from shapesafe.static.rules.autocast import to_low_precision
from shapesafe.static.rules.axes import count, require_sizes, split_ends
from shapesafe.static.rules.broadcasting import broadcast, broadcast_sizes
from shapesafe.static.rules.call import NotUnderstood, OperatorCall, rule
from shapesafe.static.rules.naming import function
from shapesafe.static.rules.promotion import WHOLE, promote_types, same_dtype
from shapesafe.static.values import DType, Shape, TensorValue, Value, shape_of

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


@function("einsum")
def einsum(call: OperatorCall, equation: Value, *operands: Value) -> Value:
    if len(operands) == 1 and isinstance(operands[0], tuple | list):
        operands = tuple(operands[0])
    left, arrow, right = "".join(read_text(equation).split()).partition("->")
    if not all(_TERM.fullmatch(term) for term in (*left.split(","), right)):
        call.fail("shape", f"{call.subject} cannot read {equation!r}: each axis is one letter")
    terms = [re.findall(r"\.\.\.|\w", term) for term in left.split(",")]
    output = re.findall(r"\.\.\.|\w", right)
    if not arrow:
        uses = Counter(label for term in terms for label in term if label != "...")
        output = ["...", *sorted(label for label in uses if uses[label] == 1)]
    return _contract(call, terms, output, read_tensors(operands))


@rule("einops.einsum")
def named_einsum(call: OperatorCall, *tensors_and_pattern: Value) -> Value:
    *operands, pattern = tensors_and_pattern or [None]
    left, arrow, right = read_text(pattern).partition("->")
    if not arrow or "(" in left + right or not any(isinstance(v, TensorValue) for v in operands):
        raise NotUnderstood
    tensors = read_tensors(to_low_precision(call, operands))
    return _contract(call, [term.split() for term in left.split(",")], right.split(), tensors)


def _contract(
    call: OperatorCall, terms: list[list[str]], output: list[str], tensors: list[TensorValue]
) -> TensorValue:
    if len(terms) != len(tensors):
        got = f"{count(len(tensors), 'tensor', 'tensors')} for {count(len(terms), 'term', 'terms')}"
        call.fail("shape", f"{call.subject} got {got}")
    sizes: dict[str, Size] = {}
    middles: list[Shape] = []
    for term, tensor in zip(terms, tensors, strict=True):
        own, middle = _bind(call, term, tensor)
        middles.append(shape_of(middle))
        for label, size in own.items():
            first = sizes.setdefault(label, size)

            def message(label: str = label, first: Size = first, size: Size = size) -> str:
                shapes = " and ".join(shape_text(call, tensor.shape) for tensor in tensors)
                return f"{call.subject} got sizes {first} and {size} for {label!r}, from {shapes}"

            sizes[label] = broadcast_sizes(call, first, size, message)
    for label in output:
        if output.count(label) > 1 or label not in (*sizes, "..."):
            call.fail("shape", f"{call.subject} needs {label!r} in an input and once in the result")
    middle = parts_of(broadcast(call, *middles))
    shape = shape_of(
        part for label in output for part in (middle if label == "..." else [sizes[label]])
    )
    return call.result(shape, _dtype(call, terms, output, tensors), *tensors)


def _bind(
    call: OperatorCall, term: list[str], tensor: TensorValue
) -> tuple[dict[str, Size], list[Part]]:
    """The size of each label of one term, and the axes that its `...` stands for."""
    cut = term.index("...") if "..." in term else None
    labels = [label for label in term if label != "..."]
    front, middle, back = split_ends(call, tensor, len(labels), cut, f"{' '.join(term)!r}")
    sizes: dict[str, Size] = {}
    for label, size in zip(labels, front + back, strict=True):
        first = sizes.setdefault(label, size)
        message = f"{call.subject} repeats {label!r} for axes of sizes {first} and {size}"
        require_sizes(call, equal(first, size), message)
    return sizes, middle


def _dtype(
    call: OperatorCall, terms: list[list[str]], output: list[str], tensors: Sequence[TensorValue]
) -> DType | None:
    """Summing over a shared axis is a matrix product, which does not promote."""
    summed = {label for term in terms for label in term} - set(output)
    shared = {label for label in summed - {"..."} if sum(label in term for term in terms) > 1}
    dtypes = [tensor.dtype for tensor in tensors]
    has_integers = any(dtype is None or dtype.members & WHOLE.members for dtype in dtypes)
    if summed - shared and has_integers:
        return None  # integers may be summed in int64 first
    if len(tensors) != 2 or not shared:
        return promote_types(*dtypes)
    # An axis of size 1 is multiplied and summed instead, which promotes.
    lengths = (_bind(call, term, tensor)[0] for term, tensor in zip(terms, tensors, strict=True))
    is_product = all_of(*(unequal(own[label], 1) for own in lengths for label in sorted(shared)))
    one, other = dtypes
    if one and other and one.members.isdisjoint(other.members) and call.decide(is_product) is None:
        message = f"{call.subject} needs tensors of one dtype, got {one} and {other}"
        only = phrase(call.facts, negate(is_product))
        call.warn("dtype", f"{message}; this works {only}, so convert one with `.to`", is_product)
        return None
    verdict = call.decide(is_product)
    may_promote = verdict is False or (verdict is None and one != other)
    if may_promote or any(0 in parts_of(t.shape) for t in tensors):
        return None if has_integers else promote_types(*dtypes)
    return same_dtype(call, *tensors)
