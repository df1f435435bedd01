"""Operators that make a tensor from sizes, from Python data, or like another tensor."""

import math
from dataclasses import replace
from typing import Final

from shapesafe.spec.conditions import at_least, at_most
from shapesafe.spec.sizes import Size, ceil_divide
from shapesafe.static.rules.arguments import (
    number_kind,
    parts_of,
    read_device,
    read_dtype,
    read_int,
    read_length,
    read_parts,
    read_sequence,
    read_shape,
    read_tensor,
    shape_text,
    sizes_of,
)
from shapesafe.static.rules.axes import paired_sizes, require_elements, with_rank
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.conversions import converted
from shapesafe.static.rules.naming import function, function_and_method, method, short_name
from shapesafe.static.rules.pointwise import elementwise
from shapesafe.static.rules.promotion import (
    INEXACT,
    dtype_of_number,
    promote_types,
    restrict,
)
from shapesafe.static.values import (
    CPU,
    FLOATING,
    INT64,
    UNKNOWN,
    Axes,
    DeviceValue,
    DType,
    OpenShape,
    Shape,
    TensorValue,
    TorchSize,
    Value,
    is_size,
    shape_of,
)

LEGACY_TYPES: Final = {
    f"{prefix}{name}Tensor": TensorValue((), DType.named(dtype), device, False)
    for prefix, device in (("", CPU), ("cuda.", DeviceValue("cuda")))
    for name, dtype in {
        "Float": "float32",
        "Double": "float64",
        "Half": "float16",
        "Long": "int64",
        "Int": "int32",
        "Byte": "uint8",
        "Bool": "bool",
    }.items()
}
"""The old constructors, such as `torch.cuda.FloatTensor`, each with a tensor of its type."""

Options = dict[str, Value]


def made(call: OperatorCall, shape: Shape, dtype: DType | None, options: Options) -> TensorValue:
    """A new leaf, with this dtype unless the usual keywords say otherwise."""
    return _like(call, TensorValue(shape, dtype, call.default_device), shape, options)


def _like(call: OperatorCall, model: TensorValue, shape: Shape, options: Options) -> TensorValue:
    if options.get("out") is not None:
        raise NotUnderstood
    dtype = read_dtype(options.get("dtype"), model.dtype)
    flag = options.get("requires_grad", False)
    if flag is True:
        dtype = restrict(call, dtype, INEXACT)
    device = read_device(options.get("device"), model.device)
    layout = model.layout if options.get("layout") is None else None
    return TensorValue(shape, dtype, device, flag if isinstance(flag, bool) else None, layout)


@function("zeros ones empty")
def zeros(call: OperatorCall, *sizes: Value, size: Value = None, **options: Value) -> TensorValue:
    return made(call, read_shape(call, *sizes or [size]), call.default_dtype, options)


@function("rand randn")
def rand(call: OperatorCall, *sizes: Value, **options: Value) -> Value:
    return _sampled(call, zeros(call, *sizes, **options))


def _sampled(call: OperatorCall, tensor: TensorValue) -> TensorValue:
    if 0 in parts_of(tensor.shape):
        return tensor
    return replace(tensor, dtype=restrict(call, tensor.dtype, INEXACT))


@function("full")
def full(call: OperatorCall, size: Value, fill_value: Value, **options: Value) -> Value:
    return made(call, read_shape(call, size), dtype_of_number(call, fill_value), options)


@function("scalar_tensor")
def scalar_tensor(call: OperatorCall, s: Value, **options: Value) -> Value:
    return made(call, (), call.default_dtype, options)


@function("empty_strided")
def empty_strided(call: OperatorCall, size: Value, stride: Value, **options: Value) -> Value:
    return made(call, _laid_out(call, size, stride), call.default_dtype, options)


@function("empty_permuted")
def empty_permuted(
    call: OperatorCall, size: Value, physical_layout: Value, **options: Value
) -> Value:
    order = sorted(map(read_int, read_sequence(physical_layout)))
    if order != list(range(len(order))):
        call.fail("shape", f"{call.subject} needs each axis once, got {physical_layout}")
    return empty_strided(call, size, physical_layout, **options)


def _laid_out(call: OperatorCall, size: Value, per_axis: Value) -> Shape:
    shape = read_shape(call, size)
    if paired_sizes(shape, shape_of(read_parts(call, per_axis))) is None:
        call.fail("shape", f"{call.subject} needs one entry per axis of {shape_text(call, shape)}")
    return shape


@function("randint")
def randint(call: OperatorCall, *args: Value, size: Value = None, **options: Value) -> Value:
    return made(call, read_shape(call, args[-1] if size is None and args else size), INT64, options)


@function("randperm")
def randperm(call: OperatorCall, n: Value, **options: Value) -> Value:
    return made(call, (read_length(call, n),), INT64, options)


@function("eye")
def eye(call: OperatorCall, n: Value, m: Value = None, **options: Value) -> Value:
    rows = read_length(call, n)
    return made(
        call, (rows, rows if m is None else read_length(call, m)), call.default_dtype, options
    )


@function("arange")
def arange(call: OperatorCall, *args: Value, **options: Value) -> Value:
    names = ("end",) if len(args) == 1 and "end" not in options else ("start", "end", "step")
    given: Options = {"start": 0, "step": 1, **options, **dict(zip(names, args, strict=False))}
    limits = [given.get(name) for name in ("start", "end", "step")]
    kinds = {number_kind(limit) for limit in limits}
    dtype = call.default_dtype if float in kinds else None if None in kinds else INT64
    tensor = made(call, (), dtype, options)
    return replace(tensor, shape=(_steps(call, tensor.dtype, *limits),))


def _steps(call: OperatorCall, dtype: DType | None, *limits: Value) -> Size:
    start, end, step = (int(v) if isinstance(v, float) and v.is_integer() else v for v in limits)
    message = f"{call.subject} cannot get from {start} to {end} in steps of {step}"
    if is_size(start) and is_size(end) and is_size(step):
        call.require(step != 0, "shape", message)
        for sign in (1, -1):
            if call.decide(at_least(step * sign, 1)):
                call.require(at_least((end - start) * sign, 0), "shape", message, domain=True)
                return call.facts.simplify(ceil_divide((end - start) * sign, step * sign))
    numbers = [v for v in limits if isinstance(v, int | float) and abs(v) < 2**53]
    if len(numbers) == 3 and numbers[2] and dtype and dtype.members <= FLOATING.members:
        span = (numbers[1] - numbers[0]) / numbers[2]
        call.require(span >= 0, "shape", message)
        if math.isfinite(span):
            return math.ceil(span)
    return call.unknown_size()


@function("linspace logspace")
def linspace(
    call: OperatorCall, start: Value, end: Value, steps: Value, base: Value = 10, **options: Value
) -> Value:
    dtype: DType | None = call.default_dtype
    for limit in (start, end):
        if isinstance(limit, TensorValue):
            with_rank(call, limit, 0, "each end to be a tensor")
            is_real = limit.dtype and not any("complex" in name for name in limit.dtype.members)
            dtype = dtype if is_real else None
        elif number_kind(limit) is complex:
            dtype = dtype_of_number(call, limit)
    tensor = made(call, (read_length(call, steps, "number of steps"),), dtype, options)
    follows_ends = any(not number_kind(v) for v in (start, end)) and "device" not in options
    return replace(tensor, device=None) if follows_ends else tensor


@function("tril_indices triu_indices")
def triangle_indices(
    call: OperatorCall, row: Value, col: Value, offset: Value = 0, **options: Value
) -> Value:
    rows, columns = read_length(call, row), read_length(call, col)
    entries = call.unknown_size()
    if type(rows) is int and type(columns) is int and type(offset) is int:
        is_lower = short_name(call) == "tril_indices"
        reach = offset + is_lower

        def staircase(height: int) -> int:
            """The sum of min(k, columns) for k from 0 to below `height`."""
            rising = min(max(height, 0), columns)
            return rising * (rising - 1) // 2 + max(height - columns, 0) * columns

        below = staircase(rows + reach) - staircase(reach)
        entries = below if is_lower else rows * columns - below
    return made(call, (2, entries), INT64, options)


@function("hann_window hamming_window bartlett_window blackman_window kaiser_window")
def window(call: OperatorCall, window_length: Value, *args: Value, **options: Value) -> Value:
    return made(call, (read_length(call, window_length),), call.default_dtype, options)


@function("""
    signal.windows.bartlett signal.windows.blackman signal.windows.cosine signal.windows.exponential
    signal.windows.gaussian signal.windows.general_cosine signal.windows.general_hamming
    signal.windows.hamming signal.windows.hann signal.windows.kaiser signal.windows.nuttall
""")
def signal_window(call: OperatorCall, M: Value, **options: Value) -> Value:
    return window(call, M, **options)


@function("zeros_like ones_like empty_like full_like randint_like")
def zeros_like(call: OperatorCall, input: Value, *args: Value, **options: Value) -> TensorValue:
    model = read_tensor(input)
    return _like(call, model, model.shape, options)


@function("rand_like randn_like")
def rand_like(call: OperatorCall, input: Value, **options: Value) -> Value:
    return _sampled(call, zeros_like(call, input, **options))


@method("new_zeros new_ones new_empty")
def new_zeros(
    call: OperatorCall, input: Value, *sizes: Value, size: Value = None, **options: Value
) -> Value:
    return _like(call, read_tensor(input), read_shape(call, *sizes or [size]), options)


@method("new_full")
def new_full(
    call: OperatorCall, input: Value, size: Value, fill_value: Value, **options: Value
) -> Value:
    return new_zeros(call, input, size, **options)


@method("new_empty_strided")
def new_strided(
    call: OperatorCall, input: Value, size: Value, stride: Value, **options: Value
) -> Value:
    return _like(call, read_tensor(input), _laid_out(call, size, stride), options)


@method("new_tensor")
def new_tensor(call: OperatorCall, input: Value, data: Value, **options: Value) -> Value:
    return _like(call, read_tensor(input), _describe(call, data)[0], options)


@function("tensor")
def tensor(call: OperatorCall, data: Value, **options: Value) -> TensorValue:
    if isinstance(data, TensorValue):
        return _like(call, data, data.shape, options)
    result = made(call, *_describe(call, data), options)
    return replace(result, device=None) if data is UNKNOWN and "device" not in options else result


@function("as_tensor asarray")
def as_tensor(call: OperatorCall, data: Value, dtype: Value = None, device: Value = None) -> Value:
    result = tensor(call, data, dtype=dtype, **({} if device is None else {"device": device}))
    if data is UNKNOWN or isinstance(data, TensorValue):
        result = converted(call, read_tensor(data), result.dtype, result.device)
        if short_name(call) == "asarray" and result.requires_grad:
            return replace(result, requires_grad=None)  # Older versions of torch clear the flag.
    return result


@function("from_numpy")
def from_numpy(call: OperatorCall, ndarray: Value) -> Value:
    """Return an array's tensor. One that the interpreter has followed already is one."""
    array = read_tensor(ndarray if isinstance(ndarray, TensorValue) else UNKNOWN)
    return TensorValue(array.shape, array.dtype, CPU, False)


@function(" ".join(LEGACY_TYPES))
def typed_tensor(call: OperatorCall, *args: Value) -> Value:
    return replace(LEGACY_TYPES[call.name.removeprefix("torch.")], shape=_legacy_shape(call, args))


@function("Tensor")
def plain_tensor(call: OperatorCall, *args: Value) -> Value:
    return TensorValue(_legacy_shape(call, args), call.default_dtype, CPU, False)


@method("new")
def new(call: OperatorCall, input: Value, *args: Value) -> Value:
    return _like(call, read_tensor(input), _legacy_shape(call, args), {})


def _legacy_shape(call: OperatorCall, args: tuple[Value, ...]) -> Shape:
    """`Tensor(2, 3)` and `Tensor(x.shape)` take sizes, and `Tensor([2, 3])` takes data."""
    if len(args) != 1 or is_size(args[0]) or isinstance(args[0], TorchSize | OpenShape):
        return read_shape(call, *args) if args else (0,)
    if isinstance(args[0], list | TensorValue):
        return _describe(call, args[0])[0]
    if type(args[0]) is tuple and not all(map(is_size, args[0])):
        return _describe(call, args[0])[0]
    raise NotUnderstood


def _describe(call: OperatorCall, data: Value, depth: int = 0) -> tuple[Shape, DType | None]:
    """The shape and dtype of a number, or of nested lists of them."""
    if number_kind(data):
        return (), dtype_of_number(call, data)
    if isinstance(data, TensorValue):
        return (data.shape if depth == 0 else ()), data.dtype
    if isinstance(data, range):
        return (len(data[: 2**62]),), INT64 if data else None
    if not isinstance(data, tuple | list) or depth > 16:
        return OpenShape.unknown(), None
    if not data:
        return (0,), call.default_dtype
    items = dict.fromkeys(_describe(call, item, depth + 1) for item in data)
    known = [shape for shape, _ in items if not isinstance(shape, OpenShape)]
    if len({shape[0] for shape in known if shape}) > 1 and known[0] != (0,):
        call.fail("shape", f"{call.subject} needs rows of one length")
    inner = parts_of(known[0]) if known else [Axes()]
    return shape_of([len(data), *inner]), promote_types(*(dtype for _, dtype in items))


@function("normal")
def normal(
    call: OperatorCall, mean: Value, std: Value = 1.0, size: Value = None, **options: Value
) -> Value:
    if size is not None:
        return made(call, read_shape(call, size), call.default_dtype, options)
    first = next((v for v in (mean, std) if not number_kind(v)), None)
    return elementwise(call, read_tensor(first).dtype, mean, std)


@function_and_method("bernoulli")
@function("poisson")
def draw(call: OperatorCall, input: Value, p: Value = None, *, generator: Value = None) -> Value:
    return elementwise(call, read_tensor(input).dtype, input)


@function_and_method("multinomial")
def multinomial(
    call: OperatorCall,
    input: Value,
    num_samples: Value,
    replacement: Value = False,
    **options: Value,
) -> Value:
    weights, samples = read_tensor(input), read_length(call, num_samples)
    restrict(call, weights.dtype, FLOATING)
    sizes = sizes_of(weights)
    if len(sizes) not in (1, 2):
        call.fail("shape", f"{call.subject} needs 1 or 2 axes, got {shape_text(call, sizes)}")
    require_elements(call, sizes[-1])
    if replacement is False:
        message = f"{call.subject} cannot draw {samples} of {sizes[-1]} without replacement"
        call.require(at_most(samples, sizes[-1]), "shape", message, domain=True)
    return call.result((*sizes[:-1], samples), INT64, weights)
