"""Convolutions, their transposes, and `unfold` and `fold`."""

from shapesafe.spec.conditions import all_of, any_of, at_least, divisible, equal, less
from shapesafe.spec.sizes import Size, product
from shapesafe.static.rules.arguments import read_int, read_sequence, read_size, read_tensor
from shapesafe.static.rules.axes import split_last, with_rank
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.nn.operands import (
    expect_shape,
    expect_size,
    functional,
    helper,
    is_empty,
    low_precision,
    per_axis,
    present,
    read_input,
    spatial_axes,
    split_batch,
)
from shapesafe.static.rules.nn.windows import count_windows, read_windows
from shapesafe.static.rules.promotion import same_dtype
from shapesafe.static.rules.wording import size_text
from shapesafe.static.values import SOME_STR, UNKNOWN, Shape, TensorValue, Value, shape_of


@functional("conv1d conv2d conv3d", in_torch=True)
def convolution(
    call: OperatorCall,
    input: Value,
    weight: Value,
    bias: Value = None,
    stride: Value = 1,
    padding: Value = 0,
    dilation: Value = 1,
    groups: Value = 1,
) -> TensorValue:
    axes = spatial_axes(call)
    x, filters = low_precision(call, input), low_precision(call, weight)
    batch, (channels, *sizes) = split_batch(call, x, axes + 1)
    outputs, per_group, *kernel = with_rank(call, filters, axes + 2, "a weight")
    expect_size(call, channels, per_group * _read_groups(call, groups, outputs), "channels")
    if channels == 0:
        raise NotUnderstood
    if padding == "same":
        if any(call.decide(equal(s, 1)) is False for s in per_axis(call, stride, axes, "stride")):
            call.fail("shape", f"{call.subject} cannot have a stride with padding='same'")
    elif _may_be_text(padding):
        sizes = [call.unknown_size(1) for _ in sizes]
    else:
        amount = 0 if padding == "valid" else padding
        sizes = count_windows(call, read_windows(call, kernel, stride, amount, dilation), sizes)
    return _result(call, shape_of([*batch, outputs, *sizes]), outputs, x, filters, bias)


@functional("conv_transpose1d conv_transpose2d conv_transpose3d", in_torch=True)
def transposed_convolution(
    call: OperatorCall,
    input: Value,
    weight: Value,
    bias: Value = None,
    stride: Value = 1,
    padding: Value = 0,
    output_padding: Value = 0,
    groups: Value = 1,
    dilation: Value = 1,
) -> TensorValue:
    axes = spatial_axes(call)
    x, filters = low_precision(call, input), low_precision(call, weight)
    batch, (channels, *sizes) = split_batch(call, x, axes + 1)
    inputs, per_group, *kernel = with_rank(call, filters, axes + 2, "a weight")
    outputs = per_group * _read_groups(call, groups, inputs)
    expect_size(call, channels, inputs, "channels")
    if channels == 0:
        raise NotUnderstood
    windows = read_windows(call, kernel, stride, padding, dilation)
    extras = per_axis(call, output_padding, axes, "output_padding", least=0)
    grown = []
    for window, size, extra in zip(windows, sizes, extras, strict=True):
        grown.append(window.cover(size) + extra)
        if not is_empty(x):
            call.require(
                any_of(less(extra, window.stride), less(extra, window.dilation)),
                "shape",
                f"{call.subject} needs an output_padding below its stride or its dilation",
                domain=True,
            )
            message = f"{call.subject} has so much padding that no output is left"
            call.require(at_least(grown[-1], 0), "shape", message, domain=True)
    return _result(call, shape_of([*batch, outputs, *grown]), outputs, x, filters, bias)


@helper("resize_transposed")
def resize_transposed(
    call: OperatorCall, output: Value, output_size: Value, stride: Value, axes: Value
) -> TensorValue:
    """A transposed convolution may be asked for up to `stride - 1` more than its least size."""
    y, count = read_tensor(output), read_int(axes)
    leading, least = split_last(call, y, count)
    listed = (
        read_sequence(output_size) if isinstance(output_size, tuple | list) else [UNKNOWN] * count
    )
    if len(listed) < count:
        call.fail("shape", f"{call.subject} needs {count} sizes in output_size, got {len(listed)}")
    sizes = [read_size(call, size) for size in listed[-count:]]
    for size, low, step in zip(sizes, least, per_axis(call, stride, count, "stride"), strict=True):
        choices = f"{size_text(call, low)} to {size_text(call, low + step - 1)}"
        call.require(
            all_of(at_least(size, low), less(size, low + step)),
            "shape",
            f"{call.subject} can give a size of {choices}, not {size_text(call, size)}",
            domain=True,
        )
    return call.result(shape_of([*leading, *sizes]), y.dtype, y)


def _may_be_text(padding: Value) -> bool:
    """With "same", an even kernel gives a size that no amount of padding on both sides does."""
    items = padding if isinstance(padding, tuple) else (padding,)
    return all(item in (UNKNOWN, SOME_STR) for item in items)


def _read_groups(call: OperatorCall, groups: Value, channels: Size) -> Size:
    (count,) = per_axis(call, groups, 1, "number of groups")
    if count != 1:
        call.require(
            divisible(channels, count),
            "shape",
            lambda: (
                f"{call.subject} cannot split {size_text(call, channels)} channels "
                f"into {size_text(call, count)} groups"
            ),
            domain=True,
        )
    return count


def _result(
    call: OperatorCall,
    shape: Shape,
    outputs: Size,
    x: TensorValue,
    filters: TensorValue,
    bias: Value,
) -> TensorValue:
    offset = None if bias is None else low_precision(call, bias)
    if offset:
        expect_shape(call, offset.shape, [outputs], "a bias")
    operands = present(x, filters, offset)
    return call.result(shape, same_dtype(call, *operands), *operands)


@functional("conv_tbc", in_torch=True)
def conv_tbc(
    call: OperatorCall, input: Value, weight: Value, bias: Value, pad: Value = 0
) -> TensorValue:
    x, filters = low_precision(call, input), low_precision(call, weight)
    time, batch, channels = with_rank(call, x, 3)
    kernel, inputs, outputs = with_rank(call, filters, 3, "a weight")
    expect_size(call, channels, inputs, "channels")
    length = time - kernel + 1 + 2 * read_size(call, pad)
    offset = read_tensor(bias)
    expect_shape(call, offset.shape, [outputs], "a bias")
    return call.result((length, batch, outputs), same_dtype(call, x, filters), x, filters, offset)


@functional("unfold")
def unfold(
    call: OperatorCall,
    input: Value,
    kernel_size: Value,
    dilation: Value = 1,
    padding: Value = 0,
    stride: Value = 1,
) -> TensorValue:
    x = read_input(call, input)
    batch, (channels, *sizes) = split_batch(call, x, 3)
    kernel = per_axis(call, kernel_size, 2, "kernel_size")
    blocks = count_windows(call, read_windows(call, kernel, stride, padding, dilation), sizes)
    return call.result(shape_of([*batch, channels * product(kernel), product(blocks)]), x.dtype, x)


@functional("fold")
def fold(
    call: OperatorCall,
    input: Value,
    output_size: Value,
    kernel_size: Value,
    dilation: Value = 1,
    padding: Value = 0,
    stride: Value = 1,
) -> TensorValue:
    x = read_input(call, input)
    batch, (rows, blocks) = split_batch(call, x, 2)
    sizes = per_axis(call, output_size, 2, "output_size", least=0)
    kernel = per_axis(call, kernel_size, 2, "kernel_size")
    area = product(kernel)
    call.require(
        divisible(rows, area),
        "shape",
        lambda: (
            f"{call.subject} expects channels that are a multiple of its kernel's "
            f"{size_text(call, area)} places, got {size_text(call, rows)}"
        ),
    )
    wanted = count_windows(call, read_windows(call, kernel, stride, padding, dilation), sizes)
    expect_size(call, blocks, product(wanted), "blocks")
    return call.result(shape_of([*batch, rows // area, *sizes]), x.dtype, x)
