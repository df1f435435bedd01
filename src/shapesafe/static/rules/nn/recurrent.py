"""RNNs, their cells, and packed sequences."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from shapesafe.spec.sizes import Size, maximum
from shapesafe.static.rules.arguments import (
    Part,
    read_flag,
    read_size,
    read_tensor,
    read_tensors,
)
from shapesafe.static.rules.autocast import CASTABLE
from shapesafe.static.rules.axes import locate, split_last, with_rank
from shapesafe.static.rules.broadcasting import require_expands
from shapesafe.static.rules.call import NotUnderstood, OperatorCall, rule
from shapesafe.static.rules.nn.operands import (
    expect_rank,
    expect_shape,
    expect_size,
    helper,
    low_precision,
    read_input,
    split_batch,
)
from shapesafe.static.rules.promotion import promote_types, same_dtype
from shapesafe.static.values import (
    CPU,
    INT64,
    UNKNOWN,
    Axes,
    DType,
    NamedResult,
    TensorValue,
    Value,
    shape_of,
)

_STATES: Final = ("a hidden state", "a cell state")


def _read_states(call: OperatorCall, hx: Value, has_cell: Value) -> list[TensorValue]:
    if hx is None:
        return []
    if not read_flag(has_cell):
        return [read_input(call, hx)]
    if isinstance(hx, tuple | list) and len(hx) == 2:
        return read_tensors(hx)
    return [read_tensor(UNKNOWN)]


def _dtype(
    call: OperatorCall, x: TensorValue, weight: TensorValue, *states: TensorValue
) -> DType | None:
    if call.autocast is not None:
        # It depends on the kernel: cuDNN picks float16 whatever was asked for.
        return DType(CASTABLE.union(*(t.dtype.members for t in (x, weight) if t.dtype)))
    dtype = same_dtype(call, x, weight, *states[:1])
    # The cell state is only added to, so some kernels promote it rather than refuse it.
    return (
        dtype if all(promote_types(dtype, c.dtype) in (dtype, None) for c in states[1:]) else None
    )


def _is_packed(value: Value) -> bool:
    """A `PackedSequence` is the only tuple of four that these functions take."""
    return isinstance(value, tuple) and len(value) == 4


def _packed(data: TensorValue, steps: TensorValue, order: Value, inverse: Value) -> NamedResult:
    return NamedResult.of(
        data=data, batch_sizes=steps, sorted_indices=order, unsorted_indices=inverse
    )


def _packed_batch(call: OperatorCall, packed: Sequence[Value]) -> Size:
    order = packed[2]
    return with_rank(call, order, 1)[0] if isinstance(order, TensorValue) else call.unknown_size(1)


@helper("recurrent")
def recurrent(
    call: OperatorCall,
    input: Value,
    hx: Value,
    *,
    weight: Value,
    has_cell: Value,
    input_size: Value,
    hidden_size: Value,
    output_size: Value,
    num_layers: Value,
    bidirectional: Value,
    batch_first: Value,
) -> Value:
    packed = input if _is_packed(input) and isinstance(input, tuple) else None
    x, states = read_input(call, packed[0] if packed else input), _read_states(call, hx, has_cell)
    expect_rank(call, x, (2, 3))
    steps, (features,) = split_last(call, x, 1)
    expect_size(call, features, read_size(call, input_size), "features")
    batch: list[Part] = []
    if packed:
        batch = [_packed_batch(call, packed)]
    elif x.rank is None:
        batch = [Axes()]
    elif x.rank == 3:
        batch = [steps[not batch_first] if isinstance(batch_first, int) else call.unknown_size()]
    directions = 1 + bidirectional if isinstance(bidirectional, bool) else call.unknown_size(1)
    stacked, width = directions * read_size(call, num_layers), read_size(call, output_size)
    shapes = [[stacked, *batch, width], [stacked, *batch, read_size(call, hidden_size)]]
    for state, shape, what in zip(states, shapes, _STATES, strict=False):
        expect_shape(call, state.shape, shape, what)
    operands = (x, read_tensor(weight), *states)
    output = call.result(shape_of([*steps, directions * width]), _dtype(call, *operands), *operands)
    hidden, cell = (replace(output, shape=shape_of(shape)) for shape in shapes)
    final = (hidden, cell) if has_cell else hidden
    if packed:
        return _packed(output, read_tensor(packed[1]), packed[2], packed[3]), final
    return UNKNOWN if input is UNKNOWN else output, final


@helper("recurrent_cell")
def recurrent_cell(
    call: OperatorCall,
    input: Value,
    hx: Value,
    weight_ih: Value,
    weight_hh: Value,
    *,
    has_cell: Value,
) -> Value:
    x, weight = low_precision(call, input), low_precision(call, weight_ih)
    batch, (features,) = split_batch(call, x, 1)
    expect_size(call, features, with_rank(call, weight, 2)[1], "features")
    _, width = with_rank(call, read_tensor(weight_hh), 2)
    states = _read_states(call, hx, has_cell)
    for state, what in zip(states, _STATES, strict=False):
        expect_shape(call, state.shape, [*batch, width], what)
    dtype = _dtype(call, x, weight, *states)
    hidden = call.result(shape_of([*batch, width]), dtype, x, weight, *states)
    return (hidden, replace(hidden)) if has_cell else hidden


@rule("torch.nn.utils.rnn.pack_padded_sequence")
def pack_padded_sequence(
    call: OperatorCall,
    input: Value,
    lengths: Value,
    batch_first: Value = False,
    enforce_sorted: Value = True,
) -> Value:
    x = read_tensor(input)
    split_last(call, x, 2)
    rest = locate(call, x.shape, 1).after
    batch: Size = len(lengths) if isinstance(lengths, tuple | list) else call.unknown_size(1)
    if isinstance(lengths, TensorValue):
        (batch,) = with_rank(call, lengths, 1, "lengths")
        if lengths.device and lengths.device.kind == "cuda":
            call.fail("device", f"{call.subject} needs its lengths on the CPU; use `.cpu()`")
    data = call.result(shape_of([call.unknown_size(1), *rest]), x.dtype, x)
    steps = TensorValue((call.unknown_size(1),), INT64, CPU, False)
    order = None if read_flag(enforce_sorted) else TensorValue((batch,), INT64, x.device, False)
    return _packed(data, steps, order, order)


@rule("torch.nn.utils.rnn.pad_packed_sequence")
def pad_packed_sequence(
    call: OperatorCall,
    sequence: Value,
    batch_first: Value = False,
    padding_value: Value = None,
    total_length: Value = None,
) -> Value:
    if not (_is_packed(sequence) and isinstance(sequence, tuple)):
        raise NotUnderstood
    data, batch = read_tensor(sequence[0]), _packed_batch(call, sequence)
    length = call.unknown_size(1) if total_length is None else read_size(call, total_length)
    leading = (batch, length) if read_flag(batch_first) else (length, batch)
    padded = call.result(locate(call, data.shape, 0).replaced(*leading), data.dtype, data)
    return padded, TensorValue((batch,), INT64, CPU, False)


@rule("torch.nn.utils.rnn.pad_sequence")
def pad_sequence(
    call: OperatorCall,
    sequences: Value,
    batch_first: Value = False,
    padding_value: Value = None,
    padding_side: Value = None,
) -> TensorValue:
    tensors = read_tensors(sequences)
    if not tensors:
        raise NotUnderstood
    axes = [locate(call, tensor.shape, 0, scalar=False) for tensor in tensors]
    length = axes[0].size
    for axis in axes[1:]:
        require_expands(call, shape_of(axis.after), shape_of(axes[0].after), "a step")
        length = maximum(length, axis.size)
    leading = (len(axes), length) if read_flag(batch_first) else (length, len(axes))
    padded = call.result(axes[0].replaced(*leading), tensors[0].dtype, tensors[0])
    return replace(padded, requires_grad=call.gradient_flag(padded.dtype, *tensors))
