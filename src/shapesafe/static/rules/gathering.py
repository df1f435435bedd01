"""Reading and writing at positions that a tensor gives: gather, scatter and the `index_` family."""

from shapesafe.spec.conditions import at_most, equal
from shapesafe.spec.sizes import Size, product
from shapesafe.static.rules.arguments import (
    parts_of,
    read_sequence,
    read_tensor,
    shape_text,
    sizes_of,
)
from shapesafe.static.rules.axes import (
    check_dims,
    locate,
    require_same_shape,
    require_sizes,
    with_rank,
)
from shapesafe.static.rules.broadcasting import broadcast, require_expands
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.rules.indexing import indexed_shape, slice_length
from shapesafe.static.rules.naming import function_and_method
from shapesafe.static.rules.promotion import INDICES, restrict, same_dtype
from shapesafe.static.rules.views import as_strided, diagonal, select
from shapesafe.static.values import BOOL, Shape, TensorValue, Value


def _read_index(call: OperatorCall, index: Value) -> TensorValue:
    tensor = read_tensor(index)
    if 0 not in parts_of(tensor.shape):
        restrict(call, tensor.dtype, INDICES, "an index")
    return tensor


def _require_within(
    call: OperatorCall, index: TensorValue, tensor: TensorValue, dim: Value
) -> None:
    """An index of the tensor's rank, and no larger than it, except along `dim`."""
    if index.sizes is None or tensor.sizes is None or 0 in index.sizes:
        return

    def message(problem: str) -> str:
        shapes = f"{shape_text(call, index.shape)} for {shape_text(call, tensor.shape)}"
        return f"{call.subject} got an index of shape {shapes}: {problem}"

    wanted, available = index.sizes or (1,), tensor.sizes or (1,)
    if len(wanted) != len(available):
        call.fail("shape", message("they need the same number of axes"))
    if dim is not None and type(dim) is not int:
        return
    for position, (size, limit) in enumerate(zip(wanted, available, strict=True)):
        if dim not in (position, position - len(wanted)) and size != limit:
            problem = message(f"it is larger along dim {position}")
            call.require(at_most(size, limit), "shape", problem, domain=True)


@function_and_method("gather")
def gather(
    call: OperatorCall, input: Value, dim: Value, index: Value, *, sparse_grad: Value = False
) -> Value:
    tensor, positions = read_tensor(input), _read_index(call, index)
    check_dims(call, tensor, dim)
    _require_within(call, positions, tensor, dim)
    return call.result(positions.shape, tensor.dtype, tensor, positions)


@function_and_method("scatter scatter_add scatter_reduce")
def scatter(
    call: OperatorCall,
    input: Value,
    dim: Value,
    index: Value,
    src: Value = None,
    reduce: Value = None,
    *,
    value: Value = None,
    include_self: Value = True,
) -> Value:
    tensor, positions = read_tensor(input), _read_index(call, index)
    check_dims(call, tensor, dim)
    _require_within(call, positions, tensor, dim)
    if isinstance(src, TensorValue):
        _require_within(call, positions, src, None)
        same_dtype(call, tensor, src)
    return call.result(tensor.shape, tensor.dtype, tensor, positions, src)


@function_and_method("take_along_dim")
def take_along_dim(call: OperatorCall, input: Value, indices: Value, dim: Value = None) -> Value:
    tensor, positions = read_tensor(input), _read_index(call, indices)
    if dim is None:
        return call.result((product(sizes_of(positions)),), tensor.dtype, tensor, positions)
    with_rank(call, positions, len(sizes_of(tensor)), "an index")
    axis, chosen = (locate(call, t.shape, dim) for t in (tensor, positions))
    shape = broadcast(call, axis.replaced(1), chosen.replaced(chosen.size))
    return call.result(shape, tensor.dtype, tensor, positions)


@function_and_method("take")
def take(call: OperatorCall, input: Value, index: Value) -> Value:
    tensor, positions = read_tensor(input), _read_index(call, index)
    return call.result(positions.shape, tensor.dtype, tensor, positions)


@function_and_method("put")
def put(
    call: OperatorCall, input: Value, index: Value, source: Value, accumulate: Value = False
) -> Value:
    tensor, positions, values = read_tensor(input), _read_index(call, index), read_tensor(source)
    if positions.sizes is not None and values.sizes is not None:
        wanted, got = product(positions.sizes), product(values.sizes)
        require_sizes(
            call, equal(wanted, got), f"{call.subject} got {got} values for {wanted} places"
        )
    return call.result(tensor.shape, same_dtype(call, tensor, values), tensor, positions, values)


def _vector_length(call: OperatorCall, index: TensorValue) -> Size:
    if index.rank is None:
        return call.unknown_size()
    return with_rank(call, index, 1, "an index")[0] if index.rank else 1


@function_and_method("index_select")
def index_select(call: OperatorCall, input: Value, dim: Value, index: Value) -> Value:
    tensor, positions = read_tensor(input), _read_index(call, index)
    shape = locate(call, tensor.shape, dim).replaced(_vector_length(call, positions))
    return call.result(shape, tensor.dtype, tensor, positions)


@function_and_method("index_add index_copy index_reduce")
def index_add(
    call: OperatorCall,
    input: Value,
    dim: Value,
    index: Value,
    source: Value,
    reduce: Value = None,
    **options: Value,
) -> Value:
    tensor, positions, values = read_tensor(input), _read_index(call, index), read_tensor(source)
    check_dims(call, tensor, dim)
    length = _vector_length(call, positions)
    takes_scalars = "index_copy" in call.name and 0 in (tensor.rank, values.rank)
    if not takes_scalars and type(dim) is int and (tensor.rank or values.rank):
        wanted = locate(call, tensor.shape, dim).replaced(length)
        require_same_shape(call, wanted, values.shape, "the indexed part and the source to be")
    return call.result(tensor.shape, same_dtype(call, tensor, values), tensor, positions, values)


@function_and_method("index_fill")
def index_fill(call: OperatorCall, input: Value, dim: Value, index: Value, value: Value) -> Value:
    tensor, positions = read_tensor(input), _read_index(call, index)
    check_dims(call, tensor, dim)
    _vector_length(call, positions)
    if isinstance(value, TensorValue):
        with_rank(call, value, 0, "a value")
    return call.result(tensor.shape, tensor.dtype, tensor, positions, value)


@function_and_method("index_put")
def index_put(
    call: OperatorCall, input: Value, indices: Value, values: Value, accumulate: Value = False
) -> Value:
    tensor, source = read_tensor(input), read_tensor(values)
    region = indexed_shape(call, tensor, tuple(read_sequence(indices)))
    require_expands(call, source.shape, region, "values")
    if any(size != 1 for size in source.sizes or ()):
        same_dtype(call, tensor, source)
    return call.result(tensor.shape, tensor.dtype, tensor, source)


@function_and_method("masked_scatter")
def masked_scatter(call: OperatorCall, input: Value, mask: Value, source: Value) -> Value:
    tensor, chosen, values = read_tensor(input), read_tensor(mask), read_tensor(source)
    restrict(call, chosen.dtype, BOOL, "a mask")
    shape = broadcast(call, tensor.shape, chosen.shape)
    return call.result(shape, same_dtype(call, tensor, values), tensor, chosen, values)


def _embedded(call: OperatorCall, tensor: TensorValue, region: Shape, src: Value) -> Value:
    source = read_tensor(src)
    require_same_shape(call, region, source.shape, "the chosen part and the source to be")
    return call.result(tensor.shape, tensor.dtype, tensor, source)


@function_and_method("select_scatter")
def select_scatter(call: OperatorCall, input: Value, src: Value, dim: Value, index: Value) -> Value:
    return _embedded(call, read_tensor(input), select(call, input, dim, index).shape, src)


@function_and_method("slice_scatter")
def slice_scatter(
    call: OperatorCall,
    input: Value,
    src: Value,
    dim: Value = 0,
    start: Value = None,
    end: Value = None,
    step: Value = 1,
) -> Value:
    tensor = read_tensor(input)
    axis = locate(call, tensor.shape, dim, scalar=False)
    region = axis.replaced(slice_length(call, axis.size, slice(start, end, step)))
    return _embedded(call, tensor, region, src)


@function_and_method("diagonal_scatter")
def diagonal_scatter(
    call: OperatorCall,
    input: Value,
    src: Value,
    offset: Value = 0,
    dim1: Value = 0,
    dim2: Value = 1,
) -> Value:
    return _embedded(call, read_tensor(input), diagonal(call, input, offset, dim1, dim2).shape, src)


@function_and_method("as_strided_scatter")
def as_strided_scatter(
    call: OperatorCall,
    input: Value,
    src: Value,
    size: Value,
    stride: Value,
    storage_offset: Value = None,
) -> Value:
    return _embedded(call, read_tensor(input), as_strided(call, input, size, stride).shape, src)
