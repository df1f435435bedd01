"""The errors that depend on which objects a call was given, and not on their types alone."""

from collections.abc import Iterable, Sequence

from shapesafe.dryrun.fake.call import Call
from shapesafe.dryrun.fake.device_rules import check_generator
from shapesafe.dryrun.fake.errors import Refusal
from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.torch_compat import dryrun as internals


def check_operands(call: Call, operands: Sequence[FakeTensor], given: Iterable[object]) -> None:
    """`given` are the operator's own arguments."""
    traits = call.traits
    if traits.random:
        for argument in given:
            if isinstance(argument, internals.Generator):
                check_generator(call, argument)
    if traits.written and (traits.pointwise or traits.family == "copy"):
        _check_overlap(call, operands)


def _check_overlap(call: Call, operands: Sequence[FakeTensor]) -> None:
    for written in call.operands_of(*call.traits.written):
        target = operands[written.position]
        for read in call.operands:
            source = operands[read.position]
            is_shared = source.block is target.block and read.parameter != "value"
            if is_shared and _overlap_partly(target.spec, source.spec):
                raise Refusal(
                    "writes to a tensor that shares part of its memory with one that it reads. "
                    "Call .clone() on the one that is read",
                    "layout",
                )


def _overlap_partly(a: Spec, b: Spec) -> bool:
    """As torch decides it, which gives up on a tensor that has gaps."""
    if not (a.numel and b.numel and _is_dense(a) and _is_dense(b)):
        return False
    (start, end), (other_start, other_end) = _bytes(a), _bytes(b)
    if (start, end) == (other_start, other_end):
        return a.strides != b.strides
    return start < other_end and other_start < end


def _bytes(spec: Spec) -> tuple[int, int]:
    return spec.offset * spec.dtype.itemsize, (spec.offset + spec.numel) * spec.dtype.itemsize


def _is_dense(spec: Spec) -> bool:
    expected = 1
    for stride, size in sorted(zip(spec.strides, spec.shape, strict=True)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True
