"""Joining tensors and taking them apart."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Final, TypeGuard

from shapesafe.spec.conditions import at_least, at_most, divisible, equal, greater
from shapesafe.spec.sizes import Size, ceil_divide, is_opaque, product
from shapesafe.static.rules.arguments import (
    parts_of,
    read_int,
    read_length,
    read_sequence,
    read_size,
    read_tensor,
    read_tensors,
    reshaped,
    shape_text,
    sizes_of,
)
from shapesafe.static.rules.axes import (
    LocatedAxis,
    locate,
    paired_sizes,
    require_same_shape,
    require_sizes,
    split_last,
    with_rank,
)
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.indexing import slice_length
from shapesafe.static.rules.naming import function, function_and_method, method, short_name
from shapesafe.static.rules.promotion import promote_types, same_dtype
from shapesafe.static.rules.views import unsqueeze
from shapesafe.static.values import Many, Shape, TensorValue, Value, is_size

MAX_PIECES: Final = 512


def _joined(call: OperatorCall, shape: Shape, tensors: Sequence[TensorValue]) -> TensorValue:
    return call.result(shape, promote_types(*(tensor.dtype for tensor in tensors)), *tensors)


def _read_operands(call: OperatorCall, tensors: Value) -> list[TensorValue]:
    operands = read_tensors(tensors)
    if not operands:
        raise NotUnderstood  # most often a list that is filled where we cannot see
    return operands


def _best_known(tensors: Sequence[TensorValue]) -> TensorValue:
    def knowledge(tensor: TensorValue) -> tuple[bool, int]:
        sizes = [part for part in parts_of(tensor.shape) if is_size(part) and not is_opaque(part)]
        return tensor.rank is not None, len(sizes)

    return max(tensors, key=knowledge)


@function("cat concat concatenate")
def cat(call: OperatorCall, tensors: Value, dim: Value = 0) -> Value:
    operands = _read_operands(call, tensors)
    # For the sake of old code, torch skips a tensor of shape [0].
    joined = [tensor for tensor in operands if tensor.shape != (0,)]
    if not joined:
        return _joined(call, (0,), operands)
    if len({tensor.rank for tensor in joined}) > 1:
        lengths = (sizes_of(tensor)[0] for tensor in joined if tensor.rank == 1)
        if any(call.decide(equal(length, 0)) is not False for length in lengths):
            raise NotUnderstood
    model = _best_known(joined)
    axis = locate(call, model.shape, dim, scalar=False)
    total: Size = 0
    for tensor in joined:

        def message(tensor: TensorValue = tensor) -> str:
            got = f"{shape_text(call, model.shape)} and {shape_text(call, tensor.shape)}"
            return f"{call.subject} needs shapes that differ only along dim {dim}, got {got}"

        call.require(paired_sizes(model.shape, tensor.shape) is not None, "shape", message)
        shape = tensor.shape if model.rank is None else tuple(with_rank(call, tensor, model.rank))
        other = locate(call, shape, dim)
        for pair in paired_sizes(axis.replaced(0), other.replaced(0)) or ():
            require_sizes(call, equal(*pair), message)
        total = total + other.size
    return _joined(call, axis.replaced(call.facts.simplify(total)), operands)


@function("stack")
def stack(call: OperatorCall, tensors: Value, dim: Value = 0) -> Value:
    operands = _read_operands(call, tensors)
    model = _best_known(operands)
    for tensor in operands:
        require_same_shape(call, model.shape, tensor.shape)
    axis = locate(call, read_tensor(unsqueeze(call, model, dim)).shape, dim)
    return _joined(call, axis.replaced(len(operands)), operands)


@function("hstack vstack row_stack dstack column_stack")
def stack_by_direction(call: OperatorCall, tensors: Value) -> Value:
    direction = short_name(call)[0]

    def widen(sizes: tuple[Size, ...]) -> tuple[Size, ...]:
        sizes = sizes or (1,)
        if len(sizes) == 1 and direction != "h":
            sizes = (*sizes, 1) if direction == "c" else (1, *sizes)
        return (*sizes, 1) if len(sizes) == 2 and direction == "d" else sizes

    operands = [reshaped(call, t, widen(sizes_of(t))) for t in _read_operands(call, tensors)]
    dim = {"h": int(operands[0].rank != 1), "c": 1, "d": 2}.get(direction, 0)
    return cat(call, operands, dim)


@function("block_diag")
def block_diag(call: OperatorCall, *tensors: Value) -> Value:
    operands = _read_operands(call, tensors)
    shapes = [(1, 1, *sizes_of(tensor)) for tensor in operands]
    if any(len(shape) > 4 for shape in shapes):
        call.fail("shape", f"{call.subject} needs tensors with at most 2 axes")
    return _joined(call, (sum(s[-2] for s in shapes), sum(s[-1] for s in shapes)), operands)


def _vector_lengths(call: OperatorCall, tensors: Sequence[TensorValue]) -> list[Size]:
    same_dtype(call, *tensors)
    return [1 if t.rank == 0 else with_rank(call, t, 1, "each to be a tensor")[0] for t in tensors]


@function("meshgrid")
def meshgrid(call: OperatorCall, *tensors: Value, indexing: Value = None) -> Value:
    is_listed = len(tensors) == 1 and not isinstance(tensors[0], TensorValue)
    operands = _read_operands(call, tensors[0] if is_listed else tensors)
    sizes = _vector_lengths(call, operands)
    if indexing == "xy":
        sizes[:2] = reversed(sizes[:2])
    elif indexing not in (None, "ij"):
        raise NotUnderstood
    return tuple(reshaped(call, tensor, tuple(sizes)) for tensor in operands)


@function("cartesian_prod")
def cartesian_prod(call: OperatorCall, *tensors: Value) -> Value:
    operands = _read_operands(call, tensors)
    rows = product(with_rank(call, tensor, 1)[0] for tensor in operands)
    shape = (rows,) if len(operands) == 1 else (rows, len(operands))
    return call.result(shape, same_dtype(call, *operands), *operands)


@function("combinations")
def combinations(
    call: OperatorCall, input: Value, r: Value = 2, with_replacement: Value = False
) -> Value:
    tensor, chosen = read_tensor(input), read_int(r)
    (size,) = with_rank(call, tensor, 1)
    if not 0 <= chosen <= 16 or not isinstance(with_replacement, bool):
        raise NotUnderstood
    direction = 1 if with_replacement else -1
    rows = product(size + direction * n for n in range(chosen)) // product(range(1, chosen + 1))
    return reshaped(call, tensor, (rows, chosen) if chosen else (0,))


def _pieces(
    call: OperatorCall, tensor: TensorValue, axis: LocatedAxis, sizes: Sequence[Size]
) -> Value:
    return tuple(reshaped(call, tensor, axis.replaced(call.facts.simplify(s))) for s in sizes)


def _is_few(number: Size) -> TypeGuard[int]:
    return isinstance(number, int) and number <= MAX_PIECES


def _piece_count(call: OperatorCall, number: Size) -> int:
    number = call.facts.simplify(number)
    if not _is_few(number):
        raise NotUnderstood
    return number


@function_and_method("unbind")
@function("unbind_copy")
def unbind(call: OperatorCall, input: Value, dim: Value = 0) -> Value:
    tensor = read_tensor(input)
    axis = locate(call, tensor.shape, dim, scalar=False)
    number = call.facts.simplify(axis.size)
    if not _is_few(number):
        return Many(reshaped(call, tensor, axis.replaced()), number)
    return tuple(reshaped(call, tensor, axis.replaced()) for _ in range(number))


@function("split unsafe_split")
def split(
    call: OperatorCall, tensor: Value, split_size_or_sections: Value, dim: Value = 0
) -> Value:
    return split_method(call, tensor, split_size_or_sections, dim)


@method("split unsafe_split")
def split_method(call: OperatorCall, input: Value, split_size: Value, dim: Value = 0) -> Value:
    if not is_size(split_size):
        return split_with_sizes(call, input, split_size, dim)
    tensor = read_tensor(input)
    axis = locate(call, tensor.shape, dim, scalar=False)
    if call.decide(equal(axis.size, 0)):
        return _pieces(call, tensor, axis, [0])
    message = f"{call.subject} cannot cut an axis of {axis.size} into pieces of {split_size}"
    call.require(at_least(split_size, 1), "shape", message, domain=True)
    # An empty axis gives one empty piece, whatever was asked.
    if is_opaque(axis.size) and not call.decide(at_least(axis.size, 1)):
        return Many(reshaped(call, tensor, axis.replaced(call.unknown_size())))
    call.assume(at_least(axis.size, 1))
    exact = call.decide(divisible(axis.size, split_size))
    number = axis.size // split_size if exact else _covering(call, axis.size, split_size)
    number = call.facts.simplify(number)
    if not _is_few(number):
        return Many(
            reshaped(call, tensor, axis.replaced(split_size if exact else call.unknown_size()))
        )
    return _pieces(
        call, tensor, axis, [*[split_size] * (number - 1), axis.size - split_size * (number - 1)]
    )


def _covering(call: OperatorCall, size: Size, piece: Size) -> Size:
    """How many pieces it takes to cover the size."""
    for number in range(1, 9):
        if call.decide(at_most(size, piece * number)):
            if call.decide(greater(size, piece * (number - 1))):
                return number
            break
    return ceil_divide(size, piece)


@function_and_method("split_with_sizes")
@function("split_with_sizes_copy")
def split_with_sizes(call: OperatorCall, input: Value, split_sizes: Value, dim: Value = 0) -> Value:
    tensor = read_tensor(input)
    axis = locate(call, tensor.shape, dim, scalar=False)
    sizes = [read_length(call, size) for size in read_sequence(split_sizes)]
    require_sizes(
        call,
        equal(sum(sizes), axis.size),
        lambda: f"{call.subject} got sizes {shape_text(call, sizes)} for an axis of {axis.size}",
    )
    return _pieces(call, tensor, axis, sizes)


@function_and_method("chunk unsafe_chunk")
def chunk(call: OperatorCall, input: Value, chunks: Value, dim: Value = 0) -> Value:
    tensor, number = read_tensor(input), call.facts.simplify(read_size(call, chunks))
    axis = locate(call, tensor.shape, dim, scalar=False)
    if not _is_few(number):
        return Many(reshaped(call, tensor, axis.replaced(call.unknown_size())))
    call.require(number > 0, "shape", f"{call.subject} needs at least 1 chunk, got {number}")
    size = call.facts.simplify(axis.size)
    if call.decide(divisible(size, number)):
        return _pieces(call, tensor, axis, [size // number] * number)
    piece = ceil_divide(size, number)
    if isinstance(size, int):
        return split_method(call, tensor, piece, dim)
    if is_opaque(size):
        return _pieces(call, tensor, axis, [call.unknown_size() for _ in range(number)])
    # A short axis gives fewer chunks than asked for, which code that unpacks them cannot take.
    last = size - piece * (number - 1)
    if call.decide(at_least(last, 1)) is False:
        return Many(reshaped(call, tensor, axis.replaced(call.unknown_size())))
    call.assume(at_least(last, 1))
    return _pieces(call, tensor, axis, [*[piece] * (number - 1), last])


@function_and_method("tensor_split")
def tensor_split(
    call: OperatorCall, input: Value, cuts: Value = None, /, dim: Value = 0, **named: Value
) -> Value:
    tensor, indices_or_sections = (
        read_tensor(input),
        named.get("indices", named.get("sections", cuts)),
    )
    axis = locate(call, tensor.shape, dim, scalar=False)
    if is_size(indices_or_sections):
        number = _piece_count(call, indices_or_sections)
        call.require(number > 0, "shape", f"{call.subject} needs at least 1 section, got {number}")
        return _pieces(call, tensor, axis, [(axis.size + n) // number for n in range(number)][::-1])
    spans = pairwise([None, *read_sequence(indices_or_sections), None])
    return _pieces(
        call, tensor, axis, [slice_length(call, axis.size, slice(*span)) for span in spans]
    )


@function_and_method("hsplit vsplit dsplit")
def split_by_direction(call: OperatorCall, input: Value, sections: Value) -> Value:
    tensor, direction = read_tensor(input), short_name(call)[0]
    split_last(call, tensor, "hvd".index(direction) + 1)
    dim = {"h": int(len(sizes_of(tensor)) > 1), "v": 0, "d": 2}[direction]
    if is_size(sections):
        size = sizes_of(tensor)[dim]
        message = f"{call.subject} cannot cut an axis of {size} into {sections} equal pieces"
        require_sizes(call, divisible(size, sections), message)
    return tensor_split(call, tensor, sections, dim)
