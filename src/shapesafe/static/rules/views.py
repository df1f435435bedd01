"""Operators that reorder, add, drop or trim axes."""

from shapesafe.spec.conditions import all_of, at_least, at_most, equal, less, unequal
from shapesafe.spec.sizes import Size, is_opaque, maximum, minimum, product
from shapesafe.static.rules.arguments import (
    Part,
    parts_of,
    read_int,
    read_ints,
    read_length,
    read_parts,
    read_shape,
    read_size,
    read_tensor,
    read_tensors,
    reshaped,
    shape_text,
    sizes_of,
)
from shapesafe.static.rules.axes import (
    check_dims,
    locate,
    locate_all,
    normalise,
    paired_sizes,
    size_at,
    split_last,
    with_rank,
)
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.naming import function, function_and_method, method, short_name
from shapesafe.static.values import Axes, OpenShape, TensorValue, Value, shape_of


@function_and_method("transpose swapdims")
@function("transpose_copy")
@method("transpose_ swapdims_")
def transpose(call: OperatorCall, input: Value, dim0: Value, dim1: Value) -> Value:
    tensor = read_tensor(input)
    try:
        dims = [read_int(dim0), read_int(dim1)]
        parts, (one, other) = locate_all(call, tensor.shape, dims, distinct=False)
    except NotUnderstood:
        return reshaped(call, tensor, OpenShape.unknown())
    if parts:
        parts[one], parts[other] = parts[other], parts[one]
    return reshaped(call, tensor, shape_of(parts))


@function_and_method("swapaxes")
@method("swapaxes_")
def swapaxes(call: OperatorCall, input: Value, axis0: Value, axis1: Value) -> Value:
    return transpose(call, input, axis0, axis1)


@method("T")
def reverse_axes(call: OperatorCall, input: Value) -> Value:
    tensor = read_tensor(input)
    parts = [Axes() if isinstance(part, Axes) else part for part in parts_of(tensor.shape)]
    return reshaped(call, tensor, shape_of(reversed(parts)))


@function_and_method("t")
@function("t_copy")
@method("t_ H")
def t(call: OperatorCall, input: Value) -> Value:
    tensor = read_tensor(input)
    if (tensor.rank or 0) > 2 or (tensor.rank == 1 and short_name(call) == "H"):
        got = shape_text(call, tensor.shape)
        call.fail("shape", f"{call.subject} needs a matrix, got {got}; use `.mT` for a batch")
    return reverse_axes(call, tensor)


@method("mT mH")
@function_and_method("adjoint")
def transpose_matrices(call: OperatorCall, input: Value) -> Value:
    tensor = read_tensor(input)
    if tensor.rank == 0:
        return tensor
    leading, (rows, columns) = split_last(call, tensor, 2)
    return reshaped(call, tensor, shape_of([*leading, columns, rows]))


@function_and_method("permute")
@function("permute_copy")
def permute(call: OperatorCall, input: Value, *order: Value, dims: Value = None) -> Value:
    tensor, listed = read_tensor(input), read_parts(call, *order or [dims])
    if not all(type(dim) is int for dim in listed):
        return reshaped(call, tensor, OpenShape.unknown())
    sizes = with_rank(call, tensor, len(listed))
    _, positions = locate_all(call, tuple(sizes), read_ints(listed))
    return reshaped(call, tensor, tuple(sizes[position] for position in positions))


@function_and_method("movedim moveaxis")
def movedim(call: OperatorCall, input: Value, source: Value, destination: Value) -> Value:
    tensor, origins, goals = read_tensor(input), read_ints(source), read_ints(destination)
    if len(origins) != len(goals):
        call.fail("shape", f"{call.subject} needs a destination for each of {origins}, got {goals}")
    parts, positions = locate_all(call, tensor.shape, origins + goals, distinct=False)
    if tensor.rank is not None:
        for dims in (origins, goals):
            check_dims(call, tensor, dims)
    if not parts:
        return tensor
    taken, places = positions[: len(origins)], positions[len(origins) :]
    moved = [part for position, part in enumerate(parts) if position not in taken]
    for place, position in sorted(zip(places, taken, strict=True)):
        moved.insert(place, parts[position])
    if tensor.rank is None and min(origins + goals) < 0 <= max(origins + goals):
        # Axes that were counted from one end may have shifted the open part.
        sides = {(origin < 0, goal < 0) for origin, goal in zip(origins, goals, strict=True)}
        if len(sides) > 1:
            raise NotUnderstood
    return reshaped(call, tensor, shape_of(moved))


@function_and_method("unsqueeze")
@function("unsqueeze_copy")
@method("unsqueeze_")
def unsqueeze(call: OperatorCall, input: Value, dim: Value) -> Value:
    tensor, place = read_tensor(input), read_int(dim)
    if tensor.rank is not None:
        parts, position = parts_of(tensor.shape), normalise(call, place, tensor.rank + 1)
    else:
        passed = range(place) if place >= 0 else range(place + 1, 0)
        parts = locate_all(call, tensor.shape, passed[:100])[0]
        position = place % (len(parts) + 1)
    return reshaped(call, tensor, shape_of([*parts[:position], 1, *parts[position:]]))


@function_and_method("squeeze")
@function("squeeze_copy")
@method("squeeze_")
def squeeze(call: OperatorCall, input: Value, *listed: Value, dim: Value = None) -> Value:
    tensor = read_tensor(input)
    dims = listed[0] if len(listed) == 1 else listed or dim
    if dims is None:
        parts = parts_of(tensor.shape)
        positions = list(range(len(parts)))
    else:
        parts, positions = locate_all(call, tensor.shape, read_ints(dims))
    kept = (
        remains
        for position, part in enumerate(parts)
        for remains in (_squeezed(call, part) if position in positions else [part])
    )
    return reshaped(call, tensor, shape_of(kept))


def _squeezed(call: OperatorCall, part: Part) -> list[Part]:
    if isinstance(part, Axes):
        return [Axes()]
    is_unit = call.decide(equal(part, 1))
    if is_unit is None:
        if is_opaque(call.facts.simplify(part)):
            return [Axes()]
        call.guess(unequal(part, 1))
    return [] if is_unit else [part]


@function("atleast_1d atleast_2d atleast_3d")
def at_least_rank(call: OperatorCall, *tensors: Value) -> Value:
    rank = int(short_name(call)[-2])

    def widen(tensor: TensorValue) -> TensorValue:
        sizes = sizes_of(tensor)
        if len(sizes) == 1 and rank > 1:
            sizes = (1, *sizes)
        return reshaped(call, tensor, sizes + (1,) * (rank - len(sizes)))

    if len(tensors) == 1 and isinstance(tensors[0], TensorValue):
        return widen(tensors[0])
    return tuple(map(widen, read_tensors(tensors[0] if len(tensors) == 1 else tensors)))


def require_index(call: OperatorCall, index: Size, size: Size) -> None:
    inside = all_of(at_least(index, -size), less(index, size))
    if inside is not True and not is_opaque(index):
        message = f"{call.subject} got index {index} for an axis of size {size}"
        call.require(inside, "shape", message, domain=True)


@function_and_method("select")
@function("select_copy")
def select(call: OperatorCall, input: Value, dim: Value, index: Value) -> TensorValue:
    tensor = read_tensor(input)
    axis = locate(call, tensor.shape, dim, scalar=False)
    require_index(call, read_size(call, index), axis.size)
    return reshaped(call, tensor, axis.replaced())


@function_and_method("narrow narrow_copy")
def narrow(call: OperatorCall, input: Value, dim: Value, start: Value, length: Value) -> Value:
    tensor = read_tensor(input)
    axis = locate(call, tensor.shape, dim, scalar=False)
    if isinstance(start, TensorValue):
        with_rank(call, start, 0, "a start")
    first, taken = read_size(call, start), read_length(call, length, "length")
    message = f"{call.subject} cannot take {taken} from position {start} of {axis.size}"
    if call.decide(less(first, 0)):
        first = first + axis.size
    elif not call.decide(at_least(first, 0)):
        first, message = 0, f"{call.subject} cannot take {taken} of {axis.size}"
    fits = all_of(at_least(first, 0), at_most(first + taken, axis.size))
    call.require(fits, "shape", message, domain=True)
    return reshaped(call, tensor, axis.replaced(taken))


@method("unfold")
@function("unfold_copy")
def unfold(call: OperatorCall, input: Value, dimension: Value, size: Value, step: Value) -> Value:
    tensor, width, stride = read_tensor(input), read_length(call, size), read_size(call, step)
    axis = locate(call, tensor.shape, dimension)
    message = f"{call.subject} cannot slide a window of {width} by {stride} over {axis.size}"
    fits = all_of(at_most(width, axis.size), at_least(stride, 1))
    call.require(fits, "shape", message, domain=True)
    windows = axis.replaced((axis.size - width) // stride + 1)
    return reshaped(call, tensor, shape_of([*parts_of(windows), width]))


@function_and_method("as_strided")
@function("as_strided_copy")
@method("as_strided_")
def as_strided(
    call: OperatorCall, input: Value, size: Value, stride: Value, storage_offset: Value = None
) -> TensorValue:
    shape = read_shape(call, size)
    if paired_sizes(shape, shape_of(read_parts(call, stride))) is None:
        call.fail("shape", f"{call.subject} needs one stride per axis of {shape_text(call, shape)}")
    return reshaped(call, read_tensor(input), shape)


@function_and_method("flip")
def flip(call: OperatorCall, input: Value, *listed: Value, dims: Value = None) -> Value:
    tensor = read_tensor(input)
    check_dims(call, tensor, listed[0] if len(listed) == 1 else listed or dims)
    return reshaped(call, tensor, tensor.shape)


@function_and_method("fliplr flipud")
def flip_matrix(call: OperatorCall, input: Value) -> Value:
    tensor = read_tensor(input)
    split_last(call, tensor, 2 if short_name(call) == "fliplr" else 1)
    return reshaped(call, tensor, tensor.shape)


@function_and_method("roll")
def roll(call: OperatorCall, input: Value, shifts: Value, dims: Value = ()) -> Value:
    tensor = read_tensor(input)
    steps, along = ([v] if type(v) is int else v for v in (shifts, dims))
    if isinstance(steps, tuple | list) and isinstance(along, tuple | list):
        if len(steps) != max(len(along), 1):
            call.fail("shape", f"{call.subject} got {len(steps)} shifts for {len(along)} dims")
        if 0 not in parts_of(tensor.shape):
            for dim in along:
                check_dims(call, tensor, dim)
    return reshaped(call, tensor, tensor.shape)


@function_and_method("rot90")
def rot90(call: OperatorCall, input: Value, k: Value = 1, dims: Value = (0, 1)) -> Value:
    tensor, plane = read_tensor(input), read_ints(dims)
    call.require(len(plane) == 2, "shape", f"{call.subject} needs two dims, got {plane}")
    locate_all(call, tensor.shape, plane)
    return (
        transpose(call, tensor, *plane) if read_int(k) % 2 else reshaped(call, tensor, tensor.shape)
    )


@function_and_method("tril triu")
def triangle(call: OperatorCall, input: Value, diagonal: Value = 0) -> Value:
    tensor = read_tensor(input)
    split_last(call, tensor, 2)
    return reshaped(call, tensor, tensor.shape)


@function_and_method("diagonal")
@function("diagonal_copy")
def diagonal(
    call: OperatorCall, input: Value, offset: Value = 0, dim1: Value = 0, dim2: Value = 1
) -> TensorValue:
    tensor = read_tensor(input)
    parts, positions = locate_all(call, tensor.shape, [read_int(dim1), read_int(dim2)])
    rows, columns = (size_at(parts, position) for position in positions)
    shift = read_size(call, offset)
    length = maximum(minimum(rows + minimum(shift, 0), columns - maximum(shift, 0)), 0)
    rest = [part for position, part in enumerate(parts) if position not in positions]
    return reshaped(call, tensor, shape_of([*rest, call.facts.simplify(length)]))


@function("linalg.diagonal")
def last_diagonal(
    call: OperatorCall, A: Value, *, offset: Value = 0, dim1: Value = -2, dim2: Value = -1
) -> Value:
    return diagonal(call, A, offset, dim1, dim2)


@function_and_method("diag_embed")
def diag_embed(
    call: OperatorCall, input: Value, offset: Value = 0, dim1: Value = -2, dim2: Value = -1
) -> Value:
    tensor = read_tensor(input)
    parts, (last,) = split_last(call, tensor, 1) if tensor.rank != 0 else ([], [1])
    side = last + abs(read_int(offset))
    if (dim1, dim2) == (-2, -1):
        return reshaped(call, tensor, shape_of([*parts, side, side]))
    shape = (*sizes_of(tensor)[:-1], side, side)
    for position in sorted(locate_all(call, shape, [read_int(dim1), read_int(dim2)])[1]):
        parts.insert(position, side)
    return reshaped(call, tensor, shape_of(parts))


@function_and_method("diag")
def diag(call: OperatorCall, input: Value, diagonal: Value = 0) -> Value:
    tensor = read_tensor(input)
    if len(sizes_of(tensor)) == 1:
        return diag_embed(call, tensor, diagonal)
    with_rank(call, tensor, 2, "a vector, or a tensor")
    return last_diagonal(call, tensor, offset=diagonal)


@function_and_method("diagflat")
def diagflat(call: OperatorCall, input: Value, offset: Value = 0) -> Value:
    tensor = read_tensor(input)
    return diag_embed(call, reshaped(call, tensor, (product(sizes_of(tensor)),)), offset)
