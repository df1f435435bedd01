"""What is known of the values of a tensor that has none: its range, and if it sums to one."""

from collections.abc import Sequence
from typing import Final

import torch

from shapesafe.dryrun.fake.call import Call
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.fake.values import values_of

Bounds = tuple[int, int]

# With the position of the indices among the results.
_POSITIONS: Final = {
    **dict.fromkeys(("argmax", "argmin", "multinomial"), 0),
    **dict.fromkeys(("max", "min", "topk", "sort", "kthvalue", "median", "mode"), 1),
}
# Each result is one of the first operand's values.
_SELECTING: Final = frozenset(
    {"_to_copy", "clone", "index", "index_select", "gather", "repeat", "flip", "roll", "max", "min"}
    | {"sort", "topk", "masked_select", "_unique2", "amax", "amin"}
)
_JOINING: Final = frozenset({"cat", "stack"})
_KEEPING_SUMS: Final = frozenset({"_to_copy", "clone", "cat", "stack"})


def follow(call: Call, operands: Sequence[FakeTensor], outputs: Sequence[FakeTensor]) -> None:
    """Record it for the results of a call. Call it where fake dispatch is off."""
    family, block = call.traits.family, outputs[0].block
    if family == "_softmax" or (family in _KEEPING_SUMS and operands[-1].block.sums_to_one):
        block.sums_to_one = True
    block.is_log_softmax = family == "_log_softmax"
    block.sums_to_one |= family == "exp" and operands[0].block.is_log_softmax
    if len(outputs) > (position := _POSITIONS.get(family, len(outputs))):
        spec, axis = operands[0].spec, call.named.get("dim", None if "arg" in family else -1)
        size = spec.numel if axis is None or not spec.shape else spec.shape[axis]
        outputs[position].block.bounds = 0, max(size - 1, 0)
        if not position:
            return
    dtype = outputs[0].spec.dtype
    if block.values is None and not (dtype.is_floating_point or dtype == torch.bool):
        block.bounds = _bounds_of_result(call, operands, outputs[0])


def bounds_of(tensor: FakeTensor) -> Bounds | None:
    spec = tensor.spec
    if spec.dtype == torch.bool:
        return 0, 1
    if tensor.block.bounds is not None or spec.dtype.is_floating_point or not spec.numel:
        return tensor.block.bounds
    real = values_of(tensor)
    return None if real is None or real.is_complex() else (int(real.min()), int(real.max()))


def _bounds_of_result(
    call: Call, operands: Sequence[FakeTensor], result: FakeTensor
) -> Bounds | None:
    family, named = call.traits.family, call.named
    if family in ("randint", "randperm"):
        return named.get("low", 0), named["high" if family == "randint" else "n"] - 1
    if family in _JOINING or family == "where":
        parts = [bounds_of(part) for part in operands[family == "where" :] if part.spec.numel]
        known = [part for part in parts if part is not None]
        if not known or len(known) < len(parts):
            return None
        return min(low for low, _ in known), max(high for _, high in known)
    bounds = bounds_of(operands[0]) if operands else None
    if family == "remainder" and isinstance(named.get("other"), int):
        return 0, named["other"] - 1
    if bounds is None or family in _SELECTING:
        return bounds
    if family == "sum":
        terms = operands[0].spec.numel // max(result.spec.numel, 1)
        return bounds[0] * terms, bounds[1] * terms
    if family in ("add", "sub") and type(other := named.get("other")) is int:
        shift = other if family == "add" else -other
        return bounds[0] + shift, bounds[1] + shift
    return None
