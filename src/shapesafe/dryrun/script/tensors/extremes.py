"""The least and the greatest of real floats that are too many to keep, as a mask of 255s is."""

from collections.abc import Sequence
from typing import Final

import torch

from shapesafe.dryrun.fake.errors import OutOfRange
from shapesafe.dryrun.fake.inference import Outcome
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.fake.values import values_of

_MOST_SEARCHED: Final = 1 << 23
_ORDERED: Final = (torch.float32, torch.float64, torch.uint8, torch.int32, torch.int64)


def follow(outcome: Outcome, operands: Sequence[FakeTensor], outputs: Sequence[FakeTensor]) -> None:
    """Call it after each operator that is no view, where fake dispatch is off."""
    for position in outcome.written:
        operands[position].block.extremes = None
    name = outcome.call.traits.name
    if name in ("_to_copy", "clone") and outputs[0].block.values is None:
        if outputs[0].spec.dtype.is_floating_point:
            outputs[0].block.extremes = _extremes(operands[0])
    elif name == "binary_cross_entropy":
        for position, operand in enumerate(operands[:2]):
            wrong = [end for end in _extremes(operand) or () if end < 0 or end > 1]
            if wrong:
                text = f"needs {('inputs', 'targets')[position]} from 0 to 1, got {wrong[-1]:g}"
                raise OutOfRange(text, culprits=[position])


def _extremes(tensor: FakeTensor) -> tuple[float, float] | None:
    block, spec = tensor.block, tensor.spec
    if block.is_made_up or not 0 < spec.numel <= _MOST_SEARCHED:
        return None
    if (real := values_of(tensor)) is None:
        is_whole = spec.numel * spec.dtype.itemsize == block.nbytes and not spec.is_expanded
        return block.extremes if is_whole else None
    if spec.dtype not in _ORDERED:
        return None
    least, greatest = torch.aminmax(real)
    return float(least), float(greatest)
