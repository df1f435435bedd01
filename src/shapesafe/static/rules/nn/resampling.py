"""Interpolation, sampling on a grid, and moving pixels between channels."""

import math
from collections.abc import Sequence
from typing import Final

from shapesafe.spec.conditions import at_least, divisible
from shapesafe.spec.sizes import Size
from shapesafe.static.rules.arguments import Part, read_sequence, read_size, shape_text
from shapesafe.static.rules.axes import locate, split_last, with_rank
from shapesafe.static.rules.call import NotUnderstood, OperatorCall, rule
from shapesafe.static.rules.naming import short_name
from shapesafe.static.rules.nn.operands import (
    expect_rank,
    expect_shape,
    expect_size,
    floating,
    full_precision,
    functional,
    is_empty,
    low_precision,
    per_axis,
    read_input,
)
from shapesafe.static.rules.promotion import restrict, same_dtype
from shapesafe.static.rules.wording import size_text
from shapesafe.static.values import (
    FLOATING,
    UNKNOWN,
    Axes,
    DType,
    OpenShape,
    TensorValue,
    Value,
    is_size,
    shape_of,
)

_AXES_OF_MODE: Final = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}
_PIXELS: Final = DType(FLOATING.members | {"uint8"})
_EXACT_DENOMINATOR: Final = 1024


def scaled(call: OperatorCall, size: Size, factor: Value) -> Size:
    """`floor(size * factor)`, as floating point computes it."""
    if is_size(factor):
        return size * factor
    if isinstance(factor, float) and 0 <= factor < 2**32:
        if isinstance(size, int):
            return math.floor(size * factor)
        numerator, denominator = factor.as_integer_ratio()
        if denominator <= _EXACT_DENOMINATOR:
            return size * numerator // denominator
    return call.unknown_size()


@functional("interpolate upsample")
def interpolate(
    call: OperatorCall,
    input: Value,
    size: Value = None,
    scale_factor: Value = None,
    mode: Value = "nearest",
    align_corners: Value = None,
    recompute_scale_factor: Value = None,
    antialias: Value = False,
) -> TensorValue:
    x = full_precision(call, input)
    dtype = restrict(call, x.dtype, _PIXELS)
    axes = _AXES_OF_MODE.get(mode) if isinstance(mode, str) else None
    expect_rank(call, x, (axes + 2,) if axes else (3, 4, 5))
    given = scale_factor if size is None or (size is UNKNOWN and scale_factor) else size
    if x.rank is not None:
        axes = x.rank - 2
    elif isinstance(given, tuple | list):
        axes = len(given)
    if axes is None:
        kept = x.shape.before[:2] if isinstance(x.shape, OpenShape) else ()
        return call.result(OpenShape(kept, Axes(), ()), dtype, x)
    batch, channels, *sizes = with_rank(call, x, axes + 2)
    values = given if isinstance(given, tuple | list) else [given] * axes
    if len(values) != axes:
        call.fail(
            "shape",
            f"{call.subject} needs a size for each axis after batch and channels: "
            f"{axes} for {shape_text(call, x.shape)}, not {len(values)}",
        )
    if given is size:
        wanted = [v if is_size(v) else call.unknown_size(1) for v in values]
    else:
        wanted = [scaled(call, *pair) for pair in zip(sizes, values, strict=True)]
    for new in wanted if mode != "area" else ():
        message = f"{call.subject} would leave an axis with a size of {size_text(call, new)}"
        call.require(at_least(new, 1), "shape", message, domain=True)
    return call.result((batch, channels, *wanted), dtype, x)


@functional("upsample_nearest upsample_bilinear")
def upsample(
    call: OperatorCall, input: Value, size: Value = None, scale_factor: Value = None
) -> Value:
    return interpolate(call, input, size, scale_factor, call.name.rpartition("_")[2])


@functional("grid_sample")
@rule("torch.grid_sampler", "torch.grid_sampler_2d", "torch.grid_sampler_3d")
def grid_sample(
    call: OperatorCall,
    input: Value,
    grid: Value,
    mode: Value = None,
    padding_mode: Value = None,
    align_corners: Value = None,
) -> TensorValue:
    x, places = full_precision(call, input), full_precision(call, grid)
    expect_rank(call, x, (4,) if mode == "bicubic" or call.name.endswith("2d") else (4, 5))
    rank = x.rank or places.rank
    if rank is None:
        raise NotUnderstood
    batch, channels, *_ = with_rank(call, x, max(rank, 4))
    grids, *sizes, coordinates = with_rank(call, places, max(rank, 4), "a grid")
    expect_size(call, grids, batch, "grids, one for each input")
    expect_size(call, coordinates, rank - 2, "coordinates on the last axis of its grid")
    dtype = restrict(call, same_dtype(call, x, places), FLOATING)
    return call.result((batch, channels, *sizes), dtype, x, places)


@functional("affine_grid")
def affine_grid(
    call: OperatorCall, theta: Value, size: Value, align_corners: Value = None
) -> TensorValue:
    matrices, listed = low_precision(call, theta), read_sequence(size)
    if len(listed) not in (4, 5):
        call.fail("shape", f"{call.subject} needs a size of 4 or 5 values, got {len(listed)}")
    batch, _, *sizes = (read_size(call, item) for item in listed)
    axes = len(sizes)
    expect_shape(call, matrices.shape, [batch, axes, axes + 1], "a theta")
    return call.result((batch, *sizes, axes), floating(call, matrices), matrices)


def _divide(call: OperatorCall, size: Size, divisor: Size, what: str) -> Size:
    call.require(
        divisible(size, divisor),
        "shape",
        lambda: (
            f"{call.subject} expects {what} divisible by {size_text(call, divisor)}, "
            f"got {size_text(call, size)}"
        ),
    )
    return size // divisor


def _moved(call: OperatorCall, x: TensorValue, parts: Sequence[Part]) -> TensorValue:
    return call.result(shape_of(parts), x.dtype, x)


@functional("pixel_shuffle", in_torch=True)
def pixel_shuffle(call: OperatorCall, input: Value, upscale_factor: Value) -> TensorValue:
    x, (factor,) = read_input(call, input), per_axis(call, upscale_factor, 1, "factor")
    batch, (channels, height, width) = split_last(call, x, 3)
    fewer = _divide(call, channels, factor * factor, "channels")
    return _moved(call, x, [*batch, fewer, height * factor, width * factor])


@functional("pixel_unshuffle", in_torch=True)
def pixel_unshuffle(call: OperatorCall, input: Value, downscale_factor: Value) -> TensorValue:
    x, (factor,) = read_input(call, input), per_axis(call, downscale_factor, 1, "factor")
    batch, (channels, height, width) = split_last(call, x, 3)
    sizes = _divide(call, height, factor, "a height"), _divide(call, width, factor, "a width")
    if is_empty(x) and factor != 1:
        raise NotUnderstood  # on the CPU it comes back as it was
    return _moved(call, x, [*batch, channels * factor * factor, *sizes])


@functional("channel_shuffle native_channel_shuffle", in_torch=True)
def channel_shuffle(call: OperatorCall, input: Value, groups: Value) -> TensorValue:
    x, (count,) = read_input(call, input), per_axis(call, groups, 1, "number of groups")
    split_last(call, x, 3)
    if short_name(call) == "channel_shuffle":  # In older versions of torch, the other takes any.
        _divide(call, locate(call, x.shape, 1).size, count, "channels")
    return call.result(x.shape, x.dtype, x)
