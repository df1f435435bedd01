"""Real values for small tensors that follow from constants, or from the integers of a real batch.

They decide branches, sizes and whether an index is in range.
"""

import warnings
from collections.abc import Sequence
from typing import Any, Final

import torch
from torch import Tensor

from shapesafe.dryrun.fake.call import Call
from shapesafe.dryrun.fake.inference import Outcome
from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.fake.tensor import FakeTensor

_MOST_INTEGERS: Final = 1 << 20
_MOST_FLOATS: Final = 1 << 14
_MOST_COPIED_INTEGERS: Final = 1 << 26
_COPIES: Final = frozenset({"_to_copy", "clone"})
_UNINITIALISED: Final = frozenset(
    {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
    | {"resize", "resize_as"}
)
# These do not read their first operand.
_OVERWRITING: Final = frozenset({"fill", "zero", "copy"})
_LIKE: Final = frozenset(
    {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
)


def is_small(spec: Spec) -> bool:
    most = _MOST_FLOATS if spec.dtype.is_floating_point else _MOST_INTEGERS
    return spec.extent <= most and not spec.dtype.is_complex


def _can_copy(spec: Spec) -> bool:
    """A copy costs little, and keeps the labels of a segmentation mask of real size."""
    is_labels = not (spec.dtype.is_floating_point or spec.dtype.is_complex)
    return is_small(spec) or (is_labels and spec.extent <= _MOST_COPIED_INTEGERS)


def _is_zeros_and_ones(spec: Spec, real: Tensor | None) -> bool:
    """Floats that are all 0 or 1 often go on to select rows, and so to decide a size."""
    if real is None or spec.extent > _MOST_INTEGERS or spec.dtype.is_complex:
        return False
    return real.dtype == torch.bool or (
        real.dtype in (torch.float32, torch.float64)
        and torch.equal(real, real.bool().to(real.dtype))
    )


def values_of(tensor: FakeTensor) -> Tensor | None:
    """A real CPU tensor on the block's bytes. Call it where fake dispatch is off."""
    spec, storage = tensor.spec, tensor.block.values
    if storage is None or spec.nbytes > storage.nbytes():
        return None
    empty = torch.empty(0, dtype=spec.dtype, device="cpu")
    return empty.set_(storage, spec.offset, spec.shape, spec.strides)


def store(tensor: FakeTensor, real: Tensor) -> None:
    """Give values to a tensor that has its block to itself."""
    spec = tensor.spec
    fits = _can_copy(spec) or _is_zeros_and_ones(spec, real)
    if fits and not spec.is_expanded and tuple(real.shape) == spec.shape:
        storage = torch.empty(spec.extent, dtype=spec.dtype, device="cpu")
        storage.as_strided(spec.shape, spec.strides, spec.offset).copy_(real.detach())
        tensor.block.values = storage.untyped_storage()


def propagate(
    outcome: Outcome,
    operands: Sequence[FakeTensor],
    outputs: Sequence[FakeTensor],
    draws: bool = False,
) -> None:
    """Compute the outputs' values if the operands have them, and forget what was overwritten.

    With `draws`, a random operator really draws from torch's generator.
    """
    call = outcome.call
    reals = _real_operands(outcome, operands) if draws or not call.traits.random else None
    if reals is not None:
        try:
            with warnings.catch_warnings(action="ignore"):
                result = run_real(call, reals)
        except (RuntimeError, IndexError, ValueError, TypeError):
            reals = None  # The CPU lacks the kernel; the rules have judged the call already.
        else:
            results = result if isinstance(result, tuple | list) else [result]
            tensors = [item for item in results if isinstance(item, Tensor)]
            for output, fake, real in zip(outcome.outputs, outputs, tensors, strict=False):
                if output.source is None or (output.is_source and fake.block.values is None):
                    store(fake, real)
    if reals is None:
        for position in outcome.written:
            operands[position].block.values = None


def run_real(call: Call, reals: Sequence[Tensor]) -> Any:
    remaining = iter(reals)
    return call.run(lambda _: next(remaining), "cpu")


def _real_operands(outcome: Outcome, operands: Sequence[FakeTensor]) -> list[Tensor] | None:
    traits = outcome.call.traits
    unread = traits.family in _LIKE or (
        traits.family in _OVERWRITING
        and operands[0].block.values is None
        and operands[0].spec.numel * operands[0].spec.dtype.itemsize == operands[0].block.nbytes
    )
    read = operands[1:] if unread else operands
    if any(tensor.block.values is None for tensor in read):
        return None
    if traits.family in _UNINITIALISED or outcome.call.operator.namespace != "aten":
        return None
    fits = _can_copy if traits.name in _COPIES else is_small
    if not all(fits(output.spec) for output in outcome.outputs):
        selects = traits.name in _COPIES or traits.name == "index"
        if not (selects and _is_zeros_and_ones(outcome.outputs[0].spec, values_of(operands[0]))):
            return None
    reals = [real for tensor in read if (real := values_of(tensor)) is not None]
    if len(reals) < len(read):
        return None
    if unread:
        first = operands[0].spec
        shape = () if traits.family.startswith("new_") else first.shape
        reals.insert(0, torch.empty(shape, dtype=first.dtype, device="cpu"))
    return reals
