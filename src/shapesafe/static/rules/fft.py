"""`torch.fft` and the short-time transforms."""

from shapesafe.spec.conditions import all_of, at_least, at_most
from shapesafe.spec.sizes import Size
from shapesafe.static.rules.arguments import (
    read_flag,
    read_ints,
    read_length,
    read_sequence,
    read_size,
    read_tensor,
    reshaped,
    shape_text,
    sizes_of,
)
from shapesafe.static.rules.axes import (
    check_dims,
    locate_all,
    require_same_shape,
    size_at,
    split_last,
)
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.factories import made
from shapesafe.static.rules.naming import function, function_and_method, short_name
from shapesafe.static.rules.promotion import (
    REAL,
    promote,
    restrict,
    to_complex,
    to_floating,
    to_real,
)
from shapesafe.static.values import FLOATING, TensorValue, Value, shape_of


@function("fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft")
def along_one(
    call: OperatorCall, input: Value, n: Value = None, dim: Value = -1, norm: Value = None
) -> Value:
    if n == -1:
        raise NotUnderstood
    return along_many(call, input, None if n is None else [n], [dim])


@function("fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2 fft.hfft2 fft.ihfft2")
def along_two(
    call: OperatorCall, input: Value, s: Value = None, dim: Value = (-2, -1), norm: Value = None
) -> Value:
    return along_many(call, input, s, dim)


@function("fft.fftn fft.ifftn fft.rfftn fft.irfftn fft.hfftn fft.ihfftn")
def along_many(
    call: OperatorCall, input: Value, s: Value = None, dim: Value = None, norm: Value = None
) -> Value:
    tensor, kind = read_tensor(input), short_name(call).partition("fft")[0]
    given = None if s is None else [s] if type(s) is int else read_sequence(s)
    if dim is None:
        dim = range(-len(sizes_of(tensor) if given is None else given), 0)
    dims = read_ints(dim)
    if not dims:
        raise NotUnderstood
    if given is not None and len(given) != len(dims):
        call.fail("shape", f"{call.subject} got {len(given)} sizes for {len(dims)} dims")
    split_last(call, tensor, 1)
    parts, positions = locate_all(call, tensor.shape, dims)
    halves, doubles = kind in ("r", "ih"), kind in ("ir", "h")
    for position, wanted in zip(positions, given or [-1] * len(dims), strict=True):
        size, is_last = size_at(parts, position), position == positions[-1]
        default = 2 * (size - 1) if doubles and is_last else size
        points = default if wanted == -1 else read_size(call, wanted)
        message = f"{call.subject} needs at least 1 point along an axis, got {points}"
        call.require(at_least(points, 1), "shape", message, domain=True)
        parts[position] = points // 2 + 1 if halves and is_last else points
    dtype = to_floating(call, restrict(call, tensor.dtype, REAL) if halves else tensor.dtype)
    return call.result(shape_of(parts), to_real(dtype) if doubles else to_complex(dtype), tensor)


@function("fft.fftshift fft.ifftshift")
def shift(call: OperatorCall, input: Value, dim: Value = None) -> Value:
    tensor = read_tensor(input)
    for one in dim if isinstance(dim, tuple | list) else [dim]:
        check_dims(call, tensor, one)
    return reshaped(call, tensor, tensor.shape)


@function("fft.fftfreq fft.rfftfreq")
def frequencies(call: OperatorCall, n: Value, d: Value = 1.0, **options: Value) -> Value:
    points = read_size(call, n)
    if call.decide(at_least(points, 0)) is False:
        raise NotUnderstood
    size = points // 2 + 1 if short_name(call) == "rfftfreq" else points
    return made(call, (read_length(call, size),), call.default_dtype, options)


def _framing(
    call: OperatorCall, n_fft: Value, hop_length: Value, win_length: Value, window: Value
) -> tuple[Size, Size]:
    """The length of a frame, and the step from one to the next."""
    frame = read_size(call, n_fft)
    hop = frame // 4 if hop_length is None else read_size(call, hop_length)
    width = frame if win_length is None else read_size(call, win_length)
    message = f"{call.subject} cannot use a window of {width} and a hop of {hop} with n_fft {frame}"
    fits = all_of(at_least(hop, 1), at_least(width, 1), at_most(width, frame))
    call.require(fits, "shape", message, domain=True)
    if isinstance(window, TensorValue):
        require_same_shape(call, (width,), window.shape, "win_length and the window to be")
    return frame, hop


@function_and_method("stft")
def stft(
    call: OperatorCall,
    input: Value,
    n_fft: Value,
    hop_length: Value = None,
    win_length: Value = None,
    window: Value = None,
    center: Value = True,
    pad_mode: Value = "reflect",
    normalized: Value = False,
    onesided: Value = None,
    return_complex: Value = None,
    align_to_window: Value = None,
) -> Value:
    tensor = read_tensor(input)
    if len(sizes_of(tensor)) not in (1, 2):
        call.fail(
            "shape", f"{call.subject} needs 1 or 2 axes, got {shape_text(call, tensor.shape)}"
        )
    operands = [tensor] if window is None else [tensor, read_tensor(window)]
    is_real = all(t.dtype and t.dtype.members <= FLOATING.members for t in operands)
    if read_flag(align_to_window) or return_complex is None:
        raise NotUnderstood
    frame, hop = _framing(call, n_fft, hop_length, win_length, window)
    *batch, samples = sizes_of(tensor)
    padded = samples + 2 * (frame // 2) * read_flag(center)
    message = f"{call.subject} needs at least {frame} samples, got {samples}"
    call.require(at_most(frame, padded), "shape", message, domain=True)
    bins = call.unknown_size()
    if onesided is not None or is_real:
        bins = frame // 2 + 1 if onesided is None or read_flag(onesided) else frame
    shape = (*batch, bins, (padded - frame) // hop + 1)
    dtype = promote(call, *operands)
    if read_flag(return_complex):
        return call.result(shape, to_complex(dtype), *operands)
    return call.result((*shape, 2), to_real(dtype), *operands)


@function_and_method("istft")
def istft(
    call: OperatorCall,
    input: Value,
    n_fft: Value,
    hop_length: Value = None,
    win_length: Value = None,
    window: Value = None,
    center: Value = True,
    normalized: Value = False,
    onesided: Value = None,
    length: Value = None,
    return_complex: Value = False,
) -> Value:
    tensor = read_tensor(input)
    batch, (_, frames) = split_last(call, tensor, 2)
    frame, hop = _framing(call, n_fft, hop_length, win_length, window)
    samples = frame + hop * (frames - 1) - 2 * (frame // 2) * read_flag(center)
    shape = shape_of([*batch, samples if length is None else read_length(call, length)])
    return call.result(
        shape, tensor.dtype if read_flag(return_complex) else to_real(tensor.dtype), tensor
    )
