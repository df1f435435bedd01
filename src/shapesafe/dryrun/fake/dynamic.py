"""Operators whose result depends on values: it is computed if they are known, else guessed."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np
import torch
from torch import Tensor

from shapesafe.dryrun.fake import values
from shapesafe.dryrun.fake.call import Call
from shapesafe.dryrun.fake.device_rules import check_devices
from shapesafe.dryrun.fake.devices import CPU
from shapesafe.dryrun.fake.errors import IndexRefusal, Refusal, Undecidable
from shapesafe.dryrun.fake.layout import Spec, dtype_name
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.sites import calling_module

Handler = Callable[[Machine, Call, Sequence[FakeTensor]], Any]
_SELECTED: Final = "the number of elements selected"


def read_number(machine: Machine, tensor: FakeTensor) -> Any:
    """`tensor.item()`"""
    if tensor.spec.numel != 1:
        raise Refusal(f"needs a tensor with one element, got {tensor.spec.numel}")
    if (real := values.values_of(tensor)) is not None:
        return real.item()
    dtype = tensor.spec.dtype
    if dtype == torch.bool:
        return read_truth(machine, tensor)
    if dtype.is_complex:
        raise Undecidable("it reads the value of a complex tensor")
    if dtype.is_floating_point:
        return machine.guesses.unknown(1.0)
    return machine.guesses.integer(machine.site)


def read_truth(machine: Machine, tensor: FakeTensor) -> bool:
    """Of a tensor with no values. torch's losses and distributions ask only to validate."""
    asker = calling_module()
    if asker == "torch.nn.functional" or (tensor.likely and asker.startswith("torch.")):
        return tensor.likely
    return machine.guesses.branch(tensor.likely)


def count_selected(machine: Machine, mask: FakeTensor) -> int:
    if (real := values.values_of(mask)) is not None:
        return int(real.count_nonzero())
    return machine.guesses.count(mask.spec.numel, machine.site, _SELECTED)


def _new(
    machine: Machine, shape: Sequence[int], dtype: torch.dtype, place: torch.device
) -> FakeTensor:
    return machine.allocate(Spec.dense(tuple(shape), dtype, place))


def _exact(guess: Handler) -> Handler:
    """Run the real operator if every operand has values."""

    def handler(machine: Machine, call: Call, operands: Sequence[FakeTensor]) -> Any:
        check_devices(call)
        reals = [real for tensor in operands if (real := values.values_of(tensor)) is not None]
        if len(reals) < len(operands):
            return guess(machine, call, operands)
        try:
            result = values.run_real(call, reals)
        except (RuntimeError, IndexError) as error:
            raise Refusal(f"fails: {error}", quoted=str(error)) from None

        def wrap(item: Any) -> Any:
            return machine.imitate(item, call.place) if isinstance(item, Tensor) else item

        return tuple(map(wrap, result)) if isinstance(result, tuple) else wrap(result)

    return handler


def _nonzero(machine: Machine, call: Call, operands: Sequence[FakeTensor]) -> FakeTensor:
    shape = count_selected(machine, operands[0]), len(operands[0].spec.shape)
    return _new(machine, shape, torch.int64, call.place)


def _masked_select(machine: Machine, call: Call, operands: Sequence[FakeTensor]) -> FakeTensor:
    data, mask = (tensor.spec for tensor in operands[:2])
    if mask.dtype != torch.bool:
        raise Refusal(f"expects a bool mask, got {dtype_name(mask.dtype)}", "dtype", [1])
    try:
        repeats = math.prod(np.broadcast_shapes(data.shape, mask.shape)) // max(mask.numel, 1)
    except ValueError:
        raise Refusal(f"cannot broadcast {list(data.shape)} with {list(mask.shape)}") from None
    return _new(machine, [repeats * count_selected(machine, operands[1])], data.dtype, call.place)


def _unique(machine: Machine, call: Call, operands: Sequence[FakeTensor]) -> tuple[FakeTensor, ...]:
    spec, axis = operands[0].spec, call.named.get("dim")
    most = spec.numel if axis is None else spec.shape[axis]
    count = machine.guesses.count(most, machine.site, "the number of distinct values")
    shape = [count] if axis is None else list(spec.shape)
    shape[axis or 0] = count
    inverse = spec.shape if axis is None else (most,)
    results = (
        _new(machine, shape, spec.dtype, spec.place),
        _new(machine, inverse, torch.int64, spec.place),
        _new(machine, [count], torch.int64, spec.place),
    )
    return results[:2] if call.traits.name == "_unique" else results


def _bincount(machine: Machine, call: Call, operands: Sequence[FakeTensor]) -> FakeTensor:
    spec, weights = operands[0].spec, call.named.get("weights")
    if len(spec.shape) != 1 or spec.dtype.is_floating_point:
        code: Any = "dtype" if spec.dtype.is_floating_point else "shape"
        raise Refusal("expects integers along one axis", code, [0])
    # `minlength` is how programs say how many bins there are.
    bins = call.named.get("minlength") or machine.guesses.count(
        spec.numel, machine.site, "the largest bin"
    )
    dtype = torch.int64 if weights is None else weights.dtype
    return _new(machine, [bins], dtype, call.place)


def _repeat_interleave(machine: Machine, call: Call, operands: Sequence[FakeTensor]) -> FakeTensor:
    spec, size = operands[0].spec, call.named.get("output_size")
    if size is None:
        size = machine.guesses.count(2 * spec.numel, machine.site, "the sum of the repeats")
    return _new(machine, [size], spec.dtype, spec.place)


def _pack(
    machine: Machine, call: Call, operands: Sequence[FakeTensor]
) -> tuple[FakeTensor, FakeTensor]:
    data, lengths = (tensor.spec for tensor in operands)
    if lengths.place != CPU:
        raise Refusal(f"needs its lengths on the CPU, got {lengths.device}", "device")
    batch, steps = data.shape[:2] if call.named["batch_first"] else data.shape[1::-1]
    if lengths.shape != (batch,):
        raise Refusal(f"expects {batch} lengths, got shape {list(lengths.shape)}")
    real = values.values_of(operands[1])
    if real is None:
        real = torch.full([batch], steps)
        real[-1] = max(
            1, machine.guesses.count(steps, machine.site, "the lengths of the sequences")
        )
        real[0] = steps
    if int(real.min()) < 1 or bool((real[1:] > real[:-1]).any()):
        raise Refusal("needs lengths of 1 or more, longest first unless enforce_sorted=False")
    sizes = (real > torch.arange(int(real.max()))[:, None]).sum(1)
    packed = _new(machine, [int(real.sum()), *data.shape[2:]], data.dtype, data.place)
    return packed, machine.imitate(sizes, CPU)


def _ctc_loss(
    machine: Machine, call: Call, operands: Sequence[FakeTensor]
) -> tuple[FakeTensor, ...]:
    scores, targets = (tensor.spec for tensor in operands[:2])
    check_devices(call)
    if scores.dtype not in (torch.float32, torch.float64):
        raise Refusal(f"has no kernel for {dtype_name(scores.dtype)}", "dtype", [0])
    if len(scores.shape) != 3:
        raise Refusal("expects log-probabilities of shape [time, batch, classes]")
    steps, batch = scores.shape[:2]
    for name in ("input_lengths", "target_lengths"):
        given = call.named[name]
        if (count := given.numel if isinstance(given, Spec) else len(given)) != batch:
            raise Refusal(f"takes axis 1 as the batch, and expects {batch} {name}, got {count}")
    longest = targets.shape[-1] // (batch if len(targets.shape) == 1 else 1)
    shapes = [batch], [batch, steps, 2 * longest + 1]
    return tuple(_new(machine, shape, scores.dtype, scores.place) for shape in shapes)


def _like_scores(machine: Machine, call: Call, operands: Sequence[FakeTensor]) -> FakeTensor:
    scores = call.named["log_probs"]
    return _new(machine, scores.shape, scores.dtype, scores.place)


def _grouped_product(machine: Machine, call: Call, operands: Sequence[FakeTensor]) -> FakeTensor:
    """Its meta kernel knows only the bfloat16 case, though the real one takes any float."""
    check_devices(call)
    left, right, *offsets = (tensor.spec for tensor in operands)
    if left.dtype != right.dtype:
        dtypes = f"{dtype_name(left.dtype)} and {dtype_name(right.dtype)}"
        raise Refusal(f"needs tensors of one dtype, got {dtypes}", "dtype")
    if left.shape[-1] != right.shape[-2]:
        raise Refusal(f"expects {right.shape[-2]} features, got {left.shape[-1]}")
    groups = offsets[0].shape if offsets else left.shape[:1]
    shape = [
        *(groups if len(left.shape) == len(right.shape) else ()),
        left.shape[-2],
        right.shape[-1],
    ]
    return _new(machine, shape, left.dtype, left.place)


def _nms(machine: Machine, call: Call, operands: Sequence[FakeTensor]) -> FakeTensor:
    check_devices(call)
    kept = machine.guesses.count(operands[1].spec.numel, machine.site, "the number of boxes kept")
    return _new(machine, [kept], torch.int64, call.place)


def _equal(machine: Machine, call: Call, operands: Sequence[FakeTensor]) -> bool:
    alike = call.traits.name == "allclose" or operands[0].spec.shape == operands[1].spec.shape
    return alike and machine.guesses.branch(likely=True)


HANDLERS: Final[dict[str, Handler]] = {
    "_local_scalar_dense": lambda machine, call, operands: read_number(machine, operands[0]),
    "nonzero": _exact(_nonzero),
    "masked_select": _exact(_masked_select),
    **dict.fromkeys(("_unique", "_unique2", "unique_dim", "unique_consecutive"), _exact(_unique)),
    "bincount": _exact(_bincount),
    "repeat_interleave": _exact(_repeat_interleave),
    "_pack_padded_sequence": _pack,
    "torchvision::nms": _nms,
    "_grouped_mm": _grouped_product,
    "_ctc_loss": _ctc_loss,
    "_ctc_loss_backward": _like_scores,
    **dict.fromkeys(("equal", "allclose"), _exact(_equal)),
    # These only assert something of values.
    **dict.fromkeys(("_linalg_check_errors", "_assert_async"), lambda *_: None),
}


def _is_mask(index: FakeTensor) -> bool:
    return index.spec.dtype in (torch.bool, torch.uint8)


def check_masks(data: FakeTensor, indices: Sequence[FakeTensor | None]) -> None:
    axis = 0
    for index in indices:
        if index is None or not _is_mask(index):
            axis += 1
            continue
        shape = index.spec.shape
        covered = data.spec.shape[axis : axis + len(shape)]
        if covered != shape:
            raise IndexRefusal(f"expects a mask of shape {list(covered)}, got {list(shape)}")
        axis += len(shape)


def expand_masks(machine: Machine, indices: Sequence[FakeTensor | None]) -> list[FakeTensor | None]:
    """Put integer indices in the place of each mask, as torch does."""
    expanded: list[FakeTensor | None] = []
    for index in indices:
        if index is None or not _is_mask(index):
            expanded.append(index)
        elif (real := values.values_of(index)) is not None:
            expanded += [
                machine.imitate(part, index.spec.place) for part in real.nonzero().unbind(1)
            ]
        else:
            count = count_selected(machine, index)
            expanded += [_new(machine, [count], torch.int64, index.spec.place) for _ in index.shape]
    return expanded
