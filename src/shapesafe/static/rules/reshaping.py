"""Operators that regroup or repeat a tensor's elements: view, flatten, expand, repeat."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Final

from shapesafe.spec.conditions import Condition, all_of, at_least, divisible, equal, unequal
from shapesafe.spec.sizes import Compound, Size, as_atom, is_opaque, opaque, product
from shapesafe.static.rules.arguments import (
    Part,
    parts_of,
    read_int,
    read_length,
    read_parts,
    read_shape,
    read_tensor,
    read_tensors,
    reshaped,
    shape_text,
    sizes_of,
)
from shapesafe.static.rules.axes import (
    locate,
    locate_all,
    require_sizes,
    split_last,
)
from shapesafe.static.rules.broadcasting import broadcast, require_expands, require_stretches
from shapesafe.static.rules.call import Message, OperatorCall
from shapesafe.static.rules.naming import function, function_and_method, method
from shapesafe.static.rules.promotion import restrict, to_complex, to_real
from shapesafe.static.values import (
    COMPLEX,
    FLOATING,
    INTEGRAL,
    Axes,
    DType,
    OpenShape,
    Shape,
    TensorValue,
    TorchSize,
    Value,
    is_size,
    shape_of,
)

_BYTES: Final = {
    name: width
    for width, names in {
        1: "bool uint8 int8",
        2: "int16 float16 bfloat16",
        4: "int32 float32 complex32",
        8: "int64 float64 complex64",
        16: "complex128",
    }.items()
    for name in names.split()
}


def regroup(call: OperatorCall, source: list[Part], target: list[Part]) -> list[Part]:
    """The target with its -1 worked out, if it holds the same number of elements as the source."""

    def message() -> str:
        shapes = f"{shape_text(call, source)} as {shape_text(call, target)}"
        return f"{call.subject} cannot arrange {shapes}"

    result, inferred = list(target), _inferred_position(call, target, message)
    have, want = list(source), [part for n, part in enumerate(target) if n != inferred]
    if 0 not in have and 0 not in want:
        for part in list(want):
            if part in have:
                have.remove(part)
                want.remove(part)
    total, placed = _element_count(have), _element_count(want)
    may_be_empty = placed == 0 and any(isinstance(part, Axes) for part in have)
    if total is None or placed is None or may_be_empty:
        if inferred is not None:
            result[inferred] = call.unknown_size()
    elif inferred is None:
        _require_whole_windows(call, equal(total, placed), have, want, message)
        require_sizes(
            call, equal(total, placed), lambda: f"{message()}: {total} elements against {placed}"
        )
    elif placed == 0 and target[inferred] != -1:
        result[inferred] = call.unknown_size()
    else:
        call.require(unequal(placed, 0), "shape", message, domain=True)
        require_sizes(
            call, divisible(total, placed), lambda: f"{message()}: {placed} does not divide {total}"
        )
        result[inferred] = call.facts.simplify(total // placed)
    lost = (is_size(p) and is_opaque(p) and not call.decide(at_least(p, 0)) for p in result)
    return [call.unknown_size() if vague else p for p, vague in zip(result, lost, strict=True)]


def _element_count(parts: list[Part]) -> Size | None:
    if any(isinstance(part, Axes) and part.name is None for part in parts):
        return None
    return product(_count_of(part) if isinstance(part, Axes) else part for part in parts)


@lru_cache(maxsize=256)
def _count_of(axes: Axes) -> Size:
    """How many elements `*batch` spans, so that it can be flattened and restored."""
    return opaque(1)


def _require_whole_windows(
    call: OperatorCall,
    counts_agree: Condition,
    have: list[Part],
    want: list[Part],
    message: Message,
) -> None:
    """`view(h // k, k, w // k, k)` keeps the count only if each division is exact."""
    quotients = (as_atom(part) for part in want if is_size(part))
    exact = [
        divisible(atom.left, atom.right)
        for atom in quotients
        if isinstance(atom, Compound) and atom.operation == "//" and atom.left in have
    ]
    facts = call.facts.assume(all_of(*exact)) if len(exact) > 1 else None
    if facts and call.decide(counts_agree) is None and facts.decide(counts_agree):
        for condition in exact:
            require_sizes(call, condition, message)


def _inferred_position(
    call: OperatorCall, target: list[Part], message: Callable[[], str]
) -> int | None:
    """Where the -1 is. A lone size that we lost track of can be worked out in the same way."""
    marked, lost = [], []
    for position, part in enumerate(target):
        if isinstance(part, Axes):
            continue
        if part == -1:
            marked.append(position)
        elif is_opaque(part) and not call.decide(at_least(part, 0)):
            lost.append(position)
        else:
            call.require(at_least(part, 0), "shape", message, domain=True)
    if len(marked) > 1:
        call.fail("shape", f"{message()}: only one size can be -1")
    return marked[0] if marked else lost[0] if len(lost) == 1 else None


@function_and_method("reshape")
@function("view_copy")
@method("view")
def reshape(
    call: OperatorCall,
    input: Value,
    *sizes: Value,
    shape: Value = None,
    size: Value = None,
    dtype: Value = None,
) -> Value:
    tensor = read_tensor(input)
    wanted = sizes or [next((v for v in (shape, size, dtype) if v is not None), None)]
    if isinstance(wanted[0], DType):
        return _reinterpret(call, tensor, wanted[0])
    target = regroup(call, parts_of(tensor.shape), read_parts(call, *wanted))
    return reshaped(call, tensor, shape_of(target))


def _reinterpret(call: OperatorCall, tensor: TensorValue, dtype: DType) -> TensorValue:
    old = _BYTES.get(tensor.dtype.exact or "") if tensor.dtype else None
    new = _BYTES.get(dtype.exact or "")
    shape: Shape = tensor.shape if old and old == new else OpenShape.unknown()
    if old and new and old != new:
        leading, (last,) = split_last(call, tensor, 1)
        message = f"{call.subject} cannot read {last} values of {tensor.dtype} as {dtype}"
        require_sizes(call, divisible(last * old, new), message)
        shape = shape_of([*leading, last * old // new])
    return replace(tensor, shape=shape, dtype=dtype, requires_grad=None)


@method("view_as reshape_as")
def view_as(call: OperatorCall, input: Value, other: Value) -> Value:
    return reshape(call, input, read_tensor(other).shape)


@function_and_method("flatten")
def flatten(call: OperatorCall, input: Value, start_dim: Value = 0, end_dim: Value = -1) -> Value:
    tensor, start, end = read_tensor(input), read_int(start_dim), read_int(end_dim)
    shape = tensor.shape
    if isinstance(shape, OpenShape) and start >= 0 > end:
        # Only the sizes that are kept need to be found, each from its own end.
        front = locate_all(call, shape, range(start))[0][:start]
        back = split_last(call, tensor, -end - 1)[1]
        return reshaped(call, tensor, shape_of([*front, call.unknown_size(), *back]))
    parts, (first, last) = locate_all(call, shape, [start, end], distinct=False)
    if first > last:
        call.fail("shape", f"{call.subject} got start_dim {start} after end_dim {end}")
    merged = _element_count(parts[first : last + 1])
    size = call.unknown_size() if merged is None else call.facts.simplify(merged)
    return reshaped(call, tensor, shape_of([*parts[:first], size, *parts[last + 1 :]]))


@function_and_method("ravel")
def ravel(call: OperatorCall, input: Value) -> Value:
    return flatten(call, input)


@function_and_method("unflatten")
def unflatten(call: OperatorCall, input: Value, dim: Value, sizes: Value) -> Value:
    tensor = read_tensor(input)
    axis = locate(call, tensor.shape, dim, scalar=False)
    target = read_parts(call, sizes)
    call.require(bool(target), "shape", f"{call.subject} needs at least one size")
    return reshaped(call, tensor, axis.replaced(*regroup(call, [axis.size], target)))


@function("broadcast_to expand_copy")
@method("broadcast_to expand")
def expand(call: OperatorCall, input: Value, *sizes: Value, size: Value = None) -> Value:
    tensor, target = read_tensor(input), read_parts(call, *sizes or [size])
    source, result = parts_of(tensor.shape), list(target)

    def message() -> str:
        shapes = f"{shape_text(call, tensor.shape)} to {shape_text(call, target)}"
        return f"{call.subject} cannot expand {shapes}"

    is_closed = not any(isinstance(part, Axes) for part in target)
    if is_closed and len(target) < len(source) - (tensor.rank is None):
        call.fail("shape", message())
    aligned = True
    for back, wanted in enumerate(reversed(target), 1):
        have = source[-back] if back <= len(source) else None
        if isinstance(wanted, Axes) or isinstance(have, Axes):
            aligned = aligned and wanted is have
        if isinstance(wanted, Axes):
            continue
        known = have if aligned and not isinstance(have, Axes) else None
        if wanted == -1:
            call.require(not aligned or known is not None, "shape", message)
            result[-back] = call.unknown_size() if known is None else known
        elif is_opaque(wanted) and not call.decide(at_least(wanted, 0)):
            is_kept = known is not None and call.decide(equal(known, 1)) is False
            result[-back] = known if is_kept and known is not None else call.unknown_size()
        else:
            call.require(at_least(wanted, 0), "shape", message, domain=True)
            if known is not None:
                require_stretches(call, known, wanted, message)
    return reshaped(call, tensor, shape_of(result))


@method("expand_as")
def expand_as(call: OperatorCall, input: Value, other: Value) -> Value:
    return expand(call, input, read_tensor(other).shape)


@method("sum_to_size")
def sum_to_size(call: OperatorCall, input: Value, *sizes: Value, size: Value = None) -> Value:
    tensor, shape = read_tensor(input), read_shape(call, *sizes or [size])
    require_expands(call, shape, tensor.shape, "a result")
    is_float = tensor.dtype and tensor.dtype.members <= FLOATING.members
    return call.result(shape, tensor.dtype if is_float else None, tensor)


@function("broadcast_tensors")
def broadcast_tensors(call: OperatorCall, *tensors: Value) -> Value:
    operands = read_tensors(tensors)
    shape = broadcast(call, *(tensor.shape for tensor in operands))
    return tuple(reshaped(call, tensor, shape) for tensor in operands)


@function("broadcast_shapes")
def broadcast_shapes(call: OperatorCall, *shapes: Value) -> Value:
    shape = broadcast(call, *(read_shape(call, shape) for shape in shapes))
    return shape if isinstance(shape, OpenShape) else TorchSize(shape)


@method("repeat")
def repeat(call: OperatorCall, input: Value, *sizes: Value, repeats: Value = None) -> Value:
    tensor, times = read_tensor(input), read_shape(call, *sizes or [repeats])
    if isinstance(times, OpenShape):
        return reshaped(call, tensor, OpenShape.unknown())
    if tensor.rank is not None and tensor.rank > len(times):
        got = f"{shape_text(call, times)} for {shape_text(call, tensor.shape)}"
        call.fail("shape", f"{call.subject} needs a count for each axis, got {got}")

    def source(back: int) -> Size:
        size = tensor.size(-back)
        return size if size is not None else call.unknown_size() if tensor.rank is None else 1

    counts = zip(range(len(times), 0, -1), times, strict=True)
    return reshaped(call, tensor, tuple(source(back) * count for back, count in counts))


@function_and_method("tile")
def tile(call: OperatorCall, input: Value, *sizes: Value, dims: Value = None) -> Value:
    tensor, times = read_tensor(input), read_parts(call, *sizes or [dims])
    return repeat(call, tensor, [1] * (len(sizes_of(tensor)) - len(times)) + times)


@function_and_method("repeat_interleave")
def repeat_interleave(
    call: OperatorCall,
    input: Value,
    repeats: Value = None,
    dim: Value = None,
    *,
    output_size: Value = None,
) -> Value:
    tensor = read_tensor(input)
    total = call.unknown_size() if output_size is None else read_length(call, output_size)
    if repeats is None:
        return reshaped(call, tensor, (total,))
    if dim is None:
        tensor, dim = read_tensor(flatten(call, tensor)), 0
    axis = locate(call, tensor.shape, dim, scalar=False)
    if is_size(repeats):
        total = call.facts.simplify(axis.size * read_length(call, repeats, "count"))
    elif isinstance(repeats, TensorValue):
        restrict(call, repeats.dtype, INTEGRAL, "counts")  # narrow ones only from torch 2.14
        require_expands(call, repeats.shape, (axis.size,), "counts")
    return reshaped(call, tensor, axis.replaced(total))


@function("view_as_real")
def view_as_real(call: OperatorCall, input: Value) -> Value:
    tensor = read_tensor(input)
    dtype = to_real(restrict(call, tensor.dtype, DType(COMPLEX.members | {"complex32"})))
    return call.result(shape_of([*parts_of(tensor.shape), 2]), dtype, tensor)


@function("view_as_complex")
def view_as_complex(call: OperatorCall, input: Value) -> Value:
    tensor = read_tensor(input)
    leading, (last,) = split_last(call, tensor, 1)
    require_sizes(call, equal(last, 2), f"{call.subject} needs a last axis of 2, got {last}")
    dtype = restrict(call, tensor.dtype, DType(FLOATING.members - {"bfloat16"}))
    return call.result(shape_of(leading), to_complex(dtype), tensor)
