"""Looking rows up by index."""

from shapesafe.static.rules.arguments import parts_of, read_flag, read_size, read_tensor
from shapesafe.static.rules.axes import with_rank
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.rules.nn.operands import (
    expect_rank,
    expect_shape,
    floating,
    functional,
    present,
    read_input,
    read_optional,
)
from shapesafe.static.rules.promotion import INDICES, WHOLE
from shapesafe.static.values import INT64, DType, TensorValue, Value, shape_of


def require_indices(call: OperatorCall, tensor: TensorValue, allowed: DType, what: str) -> None:
    if tensor.dtype and not tensor.dtype.members & allowed.members:
        names = " or ".join(sorted(allowed.members & INDICES.members))
        call.fail(
            "dtype",
            f"{call.subject} expects {what} as {names}, got {tensor.dtype}; "
            "convert them with `.long()`",
        )


@functional("embedding")
def embedding(
    call: OperatorCall,
    input: Value,
    weight: Value,
    padding_idx: Value = None,
    max_norm: Value = None,
    norm_type: Value = None,
    scale_grad_by_freq: Value = None,
    sparse: Value = None,
) -> TensorValue:
    indices, table = read_input(call, input), read_tensor(weight)
    rows, width = with_rank(call, table, 2, "a weight")
    require_indices(call, indices, INDICES, "indices")
    if (
        isinstance(padding_idx, int)
        and isinstance(rows, int)
        and not -rows <= padding_idx < max(rows, 1)
    ):
        call.fail("shape", f"{call.subject} got padding_idx {padding_idx}, but has {rows} rows")
    return call.result(shape_of([*parts_of(indices.shape), width]), table.dtype, indices, table)


@functional("embedding_bag")
def embedding_bag(
    call: OperatorCall,
    input: Value,
    weight: Value,
    offsets: Value = None,
    max_norm: Value = None,
    norm_type: Value = None,
    scale_grad_by_freq: Value = None,
    mode: Value = None,
    sparse: Value = None,
    per_sample_weights: Value = None,
    include_last_offset: Value = False,
    padding_idx: Value = None,
) -> TensorValue:
    indices, table = read_input(call, input), read_tensor(weight)
    if table.dtype == INT64:  # the order of an old version, which torch still takes
        indices, table = table, indices
    starts, scales = read_optional(offsets), read_optional(per_sample_weights)
    _, width = with_rank(call, table, 2, "a weight")
    require_indices(call, indices, WHOLE, "indices")
    expect_rank(call, indices, (1, 2))
    if scales:
        expect_shape(call, scales.shape, indices.shape, "per_sample_weights")
    if starts is None:
        bags, _ = with_rank(call, indices, 2, "offsets, or an input")
    elif isinstance(offsets, TensorValue):
        expect_rank(call, indices, (1,), "offsets to go with an input")
        bags = with_rank(call, starts, 1, "offsets")[0] - read_flag(include_last_offset)
    else:
        bags = call.unknown_size()
    return call.result(
        (bags, width), floating(call, table), *present(indices, table, starts, scales)
    )


@functional("one_hot")
def one_hot(call: OperatorCall, tensor: Value, num_classes: Value = -1) -> TensorValue:
    indices = read_tensor(tensor)
    require_indices(call, indices, INT64, "indices")
    classes = call.unknown_size(1) if num_classes == -1 else read_size(call, num_classes)
    return call.result(shape_of([*parts_of(indices.shape), classes]), INT64, indices)
