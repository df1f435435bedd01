"""Pooling: by window, to a given size, fractional, and undone."""

from collections.abc import Sequence

from shapesafe.spec.conditions import all_of, at_least, at_most, greater, less
from shapesafe.spec.sizes import Size
from shapesafe.static.rules.arguments import Part, read_flag, read_tensor
from shapesafe.static.rules.axes import split_last
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.nn.operands import (
    expect_shape,
    floating,
    full_precision,
    functional,
    per_axis,
    read_input,
    spatial_axes,
    split_batch,
)
from shapesafe.static.rules.nn.resampling import scaled
from shapesafe.static.rules.nn.windows import Window, count_windows, read_windows
from shapesafe.static.rules.promotion import INEXACT, restrict, to_floating
from shapesafe.static.rules.wording import size_text
from shapesafe.static.values import INT64, UNKNOWN, OpenShape, TensorValue, Value, shape_of


def _names(pattern: str, axes: str = "123") -> str:
    return " ".join(pattern.replace("?", count) for count in axes)


def _read(call: OperatorCall, input: Value) -> TensorValue:
    """The CPU's autocast runs the pools of volumes in float32."""
    return (full_precision if spatial_axes(call) == 3 else read_input)(call, input)


def _slide(
    call: OperatorCall, x: TensorValue, windows: Sequence[Window], ceil_mode: Value
) -> TensorValue:
    batch, (channels, *sizes) = split_batch(call, x, len(windows) + 1)
    for window in windows:
        message = f"{call.subject} can pad by at most half its kernel of {window.kernel}"
        half = at_most(2 * window.padding, window.kernel)
        call.require(half, "shape", f"{message}, not by {window.padding}", domain=True)
    if isinstance(ceil_mode, int):
        counts = count_windows(call, windows, sizes, bool(ceil_mode))
    else:
        counts = [call.unknown_size(1) for _ in sizes]
    return call.result(shape_of([*batch, channels, *counts]), x.dtype, x)


def _windows(
    call: OperatorCall, kernel_size: Value, stride: Value, padding: Value, dilation: Value = 1
) -> list[Window]:
    kernel = per_axis(call, kernel_size, spatial_axes(call), "kernel_size")
    return read_windows(call, kernel, stride, padding, dilation)


def _with_indices(call: OperatorCall, pooled: TensorValue, return_indices: Value) -> Value:
    if call.name.endswith("_with_indices") or read_flag(return_indices):
        return pooled, call.result(pooled.shape, INT64, pooled)
    return pooled


@functional(_names("max_pool?d"), in_torch=True)
@functional(_names("max_pool?d_with_indices"))
def max_pool(
    call: OperatorCall,
    input: Value,
    kernel_size: Value,
    stride: Value = None,
    padding: Value = 0,
    dilation: Value = 1,
    ceil_mode: Value = False,
    return_indices: Value = False,
) -> Value:
    windows = _windows(call, kernel_size, stride, padding, dilation)
    return _with_indices(call, _slide(call, _read(call, input), windows, ceil_mode), return_indices)


@functional("avg_pool1d", in_torch=True)
@functional("avg_pool2d avg_pool3d")
def avg_pool(
    call: OperatorCall,
    input: Value,
    kernel_size: Value,
    stride: Value = None,
    padding: Value = 0,
    ceil_mode: Value = False,
    count_include_pad: Value = True,
    divisor_override: Value = None,
) -> TensorValue:
    x, windows = _read(call, input), _windows(call, kernel_size, stride, padding)
    pooled = _slide(call, x, windows, ceil_mode)
    if len(windows) == 3:  # here padding does not help the kernel to fit
        bare = [Window(window.kernel, 1, 0, 1) for window in windows]
        count_windows(call, bare, split_last(call, x, 3)[1])
    return pooled


@functional(_names("lp_pool?d"))
def lp_pool(
    call: OperatorCall,
    input: Value,
    norm_type: Value,
    kernel_size: Value,
    stride: Value = None,
    ceil_mode: Value = False,
) -> TensorValue:
    x = full_precision(call, input)
    pooled = _slide(call, x, _windows(call, kernel_size, stride, 0), ceil_mode)
    return call.result(pooled.shape, to_floating(call, x.dtype), x)


@functional("adaptive_avg_pool1d", in_torch=True)
@functional("adaptive_avg_pool2d adaptive_avg_pool3d")
def adaptive_avg_pool(call: OperatorCall, input: Value, output_size: Value) -> TensorValue:
    x, axes = _read(call, input), spatial_axes(call)
    split_last(call, x, axes + isinstance(output_size, tuple | list))
    leading, sizes = split_last(call, x, axes)
    wanted = _output_sizes(call, output_size, sizes)
    # To a size of 1, images and volumes are pooled by `mean`, which takes any rank.
    is_mean = axes > 1 and not any(call.decide(greater(size, 1)) for size in wanted)
    if not is_mean:
        batch, (channels, *_) = split_batch(call, x, axes + 1)
        leading = [*batch, channels]
    return call.result(shape_of([*leading, *wanted]), restrict(call, x.dtype, INEXACT), x)


@functional(_names("adaptive_max_pool?d adaptive_max_pool?d_with_indices"))
def adaptive_max_pool(
    call: OperatorCall, input: Value, output_size: Value, return_indices: Value = False
) -> Value:
    x = _read(call, input)
    batch, (channels, *sizes) = split_batch(call, x, spatial_axes(call) + 1)
    shape = shape_of([*batch, channels, *_output_sizes(call, output_size, sizes)])
    return _with_indices(call, call.result(shape, floating(call, x), x), return_indices)


def _output_sizes(call: OperatorCall, output_size: Value, sizes: Sequence[Size]) -> list[Size]:
    """None keeps an axis as it is."""
    if isinstance(output_size, tuple | list) and len(output_size) == len(sizes):
        output_size = [s if new is None else new for s, new in zip(sizes, output_size, strict=True)]
    elif isinstance(output_size, OpenShape):
        output_size = UNKNOWN
    return per_axis(call, output_size, len(sizes), "output_size", least=0)


@functional(_names("fractional_max_pool?d fractional_max_pool?d_with_indices", "23"))
def fractional_max_pool(
    call: OperatorCall,
    input: Value,
    kernel_size: Value,
    output_size: Value = None,
    output_ratio: Value = None,
    return_indices: Value = False,
    _random_samples: Value = None,
) -> Value:
    x, axes = full_precision(call, input), spatial_axes(call)
    batch, (channels, *sizes) = split_batch(call, x, axes + 1)
    if output_size is None:
        ratios = output_ratio if isinstance(output_ratio, tuple | list) else [output_ratio] * axes
        if len(ratios) != axes:
            raise NotUnderstood
        output_size = [scaled(call, *pair) for pair in zip(sizes, ratios, strict=True)]
    wanted = per_axis(call, output_size, axes, "output_size", least=0)
    kernel = per_axis(call, kernel_size, axes, "kernel_size", least=None)
    for size, new, width in zip(sizes, wanted, kernel, strict=True):
        least = new + width - 1 + (axes == 3)
        message = f"{call.subject} needs a size of at least {size_text(call, least)}"
        call.require(
            at_least(size, least), "shape", f"{message}, got {size_text(call, size)}", domain=True
        )
    pooled = call.result(shape_of([*batch, channels, *wanted]), floating(call, x), x)
    return _with_indices(call, pooled, return_indices)


@functional(_names("max_unpool?d"))
def max_unpool(
    call: OperatorCall,
    input: Value,
    indices: Value,
    kernel_size: Value,
    stride: Value = None,
    padding: Value = 0,
    output_size: Value = None,
) -> TensorValue:
    x, places = full_precision(call, input), read_tensor(indices)
    axes = spatial_axes(call)
    # Only the size of the result is computed from these, so torch takes any numbers.
    options = (kernel_size, kernel_size if stride is None else stride, padding, 1)
    windows = list(
        map(Window, *(per_axis(call, o, axes, "an option", least=None) for o in options))
    )
    batch, (channels, *sizes) = split_batch(call, x, axes + 1)
    expect_shape(call, places.shape, x.shape, "indices")
    restrict(call, places.dtype, INT64, "indices")
    usual = [window.cover(size) for window, size in zip(windows, sizes, strict=True)]
    wanted = usual if output_size is None else _unpooled(call, output_size, usual, windows)
    for size in wanted:
        message = f"{call.subject} has so much padding that no output is left"
        call.require(at_least(size, 0), "shape", message, domain=True)
    shape: list[Part] = [*batch, channels, *wanted]
    return call.result(shape_of(shape), floating(call, x), x, places)


def _unpooled(
    call: OperatorCall, output_size: Value, usual: Sequence[Size], windows: Sequence[Window]
) -> list[Size]:
    axes = len(usual)
    if not isinstance(output_size, tuple | list):
        return [call.unknown_size() for _ in usual]
    if len(output_size) not in (axes, axes + 2):
        needs = f"{axes} or {axes + 2} sizes in output_size"
        call.fail("shape", f"{call.subject} needs {needs}, got {len(output_size)}")
    wanted = per_axis(call, output_size[-axes:], axes, "output_size", least=0)
    for size, middle, window in zip(wanted, usual, windows, strict=True):
        low, high = middle - window.stride, middle + window.stride
        choices = f"{size_text(call, low + 1)} to {size_text(call, high - 1)}"
        call.require(
            all_of(greater(size, low), less(size, high)),
            "shape",
            f"{call.subject} can give a size of {choices}, not {size_text(call, size)}",
            domain=True,
        )
    return wanted
