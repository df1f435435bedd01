"""Arithmetic on NumPy arrays, and the functions that index, rearrange and reduce them."""

import ast
from dataclasses import replace
from typing import Final

from shapesafe.spec.sizes import opaque
from shapesafe.static.library.numpy.arrays import (
    ARRAY,
    FLOAT64,
    as_array,
    is_floating,
    new_array,
    promoted,
    read_numpy_dtype,
    shaped,
    torch_result,
)
from shapesafe.static.library.python import numbers  # noqa: F401  # its natives take the scalars
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import NATIVES, Native, native, native_property
from shapesafe.static.machine.operators import lower
from shapesafe.static.objects.callables import External
from shapesafe.static.objects.definitions import Instance, array_type
from shapesafe.static.objects.heap import MAX_ITEMS, MISSING, ListValue
from shapesafe.static.rules.arguments import number_kind
from shapesafe.static.state.join import elements
from shapesafe.static.values import (
    BOOL,
    INT64,
    SOME_FLOAT,
    UNKNOWN,
    DType,
    Many,
    TensorValue,
    Value,
    is_size,
)

_BOTH: Final = ("numpy", ARRAY)


def _dtype_of(value: Value) -> DType | None:
    tensor = array_type(value)
    return tensor.dtype if tensor else None


@native(ARRAY, "astype")
def astype(m: AbstractMachine, array: Instance, dtype: Value, *, copy: Value = True) -> Value:
    return new_array(m, array_type(array), read_numpy_dtype(dtype, None))


@native(ARRAY, "resize", spread=True)
def resize(m: AbstractMachine, array: Instance, /, *args: Value, **options: Value) -> None:
    m.store.write(array, "shape", UNKNOWN)


@native_property(ARRAY, "shape")
def shape(m: AbstractMachine, array: Instance) -> Value:
    tensor = array_type(array)
    return UNKNOWN if tensor is None or tensor.sizes is None else tensor.sizes


@native_property(ARRAY, "ndim")
def rank(m: AbstractMachine, array: Instance) -> Value:
    sizes = shape(m, array)
    return len(sizes) if isinstance(sizes, tuple) else opaque()


@native_property(ARRAY, "dtype")
def dtype_object(m: AbstractMachine, array: Instance) -> Value:
    dtype = _dtype_of(array)
    # Not definite, as it also equals its name and Python's own type.
    return External(f"numpy.dtypes.{dtype.exact}") if dtype and dtype.exact else UNKNOWN


@native(ARRAY, "__len__")
def length(m: AbstractMachine, array: Instance) -> Value:
    tensor = array_type(array)
    return opaque() if tensor is None or (count := tensor.size(0)) is None else count


def _rearranged(m: AbstractMachine, name: str, array: Value, *args: Value) -> Value:
    return shaped(m, name, array, *args, dtype=_dtype_of(array)) if array_type(array) else UNKNOWN


@native(_BOTH, "reshape", spread=True)
def reshape(m: AbstractMachine, array: Value, /, *sizes: Value) -> Value:
    return _rearranged(m, "Tensor.reshape", array, *sizes)


@native(_BOTH, "transpose")
@native_property(ARRAY, "T")
def transpose(m: AbstractMachine, array: Value, *order: Value, axes: Value = None) -> Value:
    tensor, order = array_type(array), order or (() if axes is None else (axes,))
    if order or tensor is None or tensor.sizes is None:
        return _rearranged(m, "Tensor.permute", array, *order) if order else UNKNOWN
    return new_array(m, TensorValue(tensor.sizes[::-1]), tensor.dtype)


@native(_BOTH, "swapaxes")
def swap_axes(m: AbstractMachine, array: Value, axis1: Value, axis2: Value) -> Value:
    return _rearranged(m, "transpose", array, axis1, axis2)


@native("numpy", "moveaxis")
def move_axis(m: AbstractMachine, array: Value, source: Value, destination: Value) -> Value:
    return _rearranged(m, "movedim", array, source, destination)


@native("numpy", "expand_dims")
def expand_dims(m: AbstractMachine, array: Value, axis: Value) -> Value:
    return _rearranged(m, "unsqueeze", array, axis)


@native(_BOTH, "squeeze")
def squeeze(m: AbstractMachine, array: Value, axis: Value = None) -> Value:
    sizes = shape(m, array) if isinstance(array, Instance) else None
    if axis is None and isinstance(sizes, tuple) and all(type(size) is int for size in sizes):
        return _rearranged(m, "squeeze", array)
    return UNKNOWN if axis is None else _rearranged(m, "squeeze", array, axis)


@native("numpy", "ravel")
@native(ARRAY, "ravel flatten")
def flatten(m: AbstractMachine, array: Value) -> Value:
    return _rearranged(m, "flatten", array)


@native("numpy", "atleast_3d")
def with_three_axes(m: AbstractMachine, array: Value) -> Value:
    return _rearranged(m, "atleast_3d", array)


@native("numpy", "triu tril")
def triangle(m: AbstractMachine, array: Value, k: Value = 0) -> Value:
    return _rearranged(m, "triu", array)


@native("numpy", "flip fliplr flipud")
@native(ARRAY, "copy __neg__ __invert__")
def same_form(m: AbstractMachine, array: Value, axis: Value = None) -> Value:
    return new_array(m, array_type(array), _dtype_of(array))


@native(ARRAY, "__setitem__ __iadd__ __isub__ __imul__ __itruediv__ __ipow__")
def change_in_place(m: AbstractMachine, array: Instance, *operands: Value) -> Value:
    tensor = array_type(array)
    return array if tensor and tensor.rank else UNKNOWN  # a scalar is replaced, not changed


def _combined(m: AbstractMachine, name: str, *operands: Value, divides: bool = False) -> Value:
    arrays = [side for side in operands if array_type(side)]
    kinds = {number_kind(lower(m, side)) for side in operands if not array_type(side)}
    if not kinds <= {int, float}:
        return UNKNOWN
    if not arrays:
        return SOME_FLOAT if float in kinds else UNKNOWN
    dtype = promoted(*map(_dtype_of, arrays))
    if dtype and not is_floating(dtype):
        dtype = (
            FLOAT64 if divides or float in kinds else INT64 if kinds and dtype == BOOL else dtype
        )
    elif dtype and float in kinds and not _has_literal(m.frame.node):
        # The float may be `np.sqrt(d)`, which widens a float32 array as Python's own does not.
        dtype = DType(dtype.members | FLOAT64.members)
    return (
        shaped(m, name, *arrays, dtype=dtype)
        if arrays[1:]
        else new_array(m, array_type(arrays[0]), dtype)
    )


def _has_literal(node: ast.AST | None) -> bool:
    return isinstance(node, ast.BinOp) and ast.Constant in (type(node.left), type(node.right))


@native("numpy", "power maximum minimum")
@native(ARRAY, "__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __pow__ __rpow__")
@native(ARRAY, "__floordiv__ __mod__ __and__ __or__")
def arithmetic(m: AbstractMachine, one: Value, other: Value) -> Value:
    return _combined(m, "add", one, other)


@native(ARRAY, "__truediv__ __rtruediv__")
def divide(m: AbstractMachine, one: Value, other: Value) -> Value:
    return _combined(m, "add", one, other, divides=True)


@native(ARRAY, "__eq__ __ne__ __lt__ __le__ __gt__ __ge__")
def comparison(m: AbstractMachine, one: Value, other: Value) -> Value:
    return new_array(m, array_type(_combined(m, "add", one, other)), BOOL)


@native("numpy", "outer")
def outer(m: AbstractMachine, one: Value, other: Value) -> Value:
    return _combined(m, "outer", one, other) if array_type(one) and array_type(other) else UNKNOWN


@native("numpy", "matmul")
@native(ARRAY, "__matmul__")
def matrix_product(m: AbstractMachine, one: Value, other: Value) -> Value:
    return _combined(m, "matmul", one, other) if array_type(one) and array_type(other) else UNKNOWN


@native(_BOTH, "clip")
def clip(m: AbstractMachine, array: Value, a_min: Value, a_max: Value) -> Value:
    limits = [limit for limit in (a_min, a_max) if limit is not None]
    is_plain = array_type(array) and not any(map(array_type, limits))
    return _combined(m, "add", array, *limits) if is_plain else UNKNOWN


@native("numpy", "cumsum cumprod")
@native(ARRAY, "cumsum cumprod")
def accumulate(m: AbstractMachine, array: Value, axis: Value = None) -> Value:
    tensor = array_type(array)
    keeps_form = tensor and is_floating(tensor.dtype) and (tensor.rank == 1 or type(axis) is int)
    return same_form(m, array) if keeps_form else UNKNOWN


@native(ARRAY, "__getitem__")
def item(m: AbstractMachine, array: Instance, key: Value) -> Value:
    tensor, parts = array_type(array), key if type(key) is tuple else (key,)
    if tensor is None or (tensor.dtype is None and tensor.rank is None):
        return UNKNOWN
    index = [array_type(part) or _forwards(part) for part in parts]
    picks = sum(isinstance(part, TensorValue | ListValue) for part in index)
    if picks and any(map(is_size, index)):
        return UNKNOWN  # unlike torch, NumPy counts an int among the indices that pick
    part = torch_result(m, "Tensor.__getitem__", tensor, tuple(index))
    return new_array(m, part, tensor.dtype)


def _forwards(part: Value) -> Value:
    """Turn `::-1`, which torch refuses, into `:`."""
    return slice(None) if part == slice(None, None, -1) else part


@native(ARRAY, "__iter__")
def rows(m: AbstractMachine, array: Instance) -> Value:
    tensor, count = array_type(array), length(m, array)
    is_plain = tensor and tensor.rank == 1 and tensor.dtype == FLOAT64
    row = SOME_FLOAT if is_plain else item(m, array, opaque())
    if isinstance(count, int) and count <= MAX_ITEMS and tensor and tensor.rank == 1:
        return (row,) * count
    return Many(row, count if is_size(count) else None)


@native(ARRAY, "tolist")
def to_list(m: AbstractMachine, array: Instance) -> Value:
    tensor = array_type(array)
    return m.call_method(tensor, "tolist") if tensor else UNKNOWN


@native(ARRAY, "item")
def to_number(m: AbstractMachine, array: Instance) -> Value:
    return SOME_FLOAT if is_floating(_dtype_of(array)) else UNKNOWN


def _joiner(name: str) -> Native:
    def join(m: AbstractMachine, arrays: Value, axis: Value = MISSING) -> Value:
        items = m.iterate(arrays)
        parts = [as_array(m, part) for part in elements(items)]
        wide = tuple(replace(part, dtype=FLOAT64) for part in parts)
        given = wide if isinstance(items, tuple) else Many(wide[0], items.length)
        dtype = promoted(*(part.dtype for part in parts))
        along = () if axis is MISSING else (axis,)
        return UNKNOWN if axis is None else shaped(m, name, given, *along, dtype=dtype)

    return join


def _elementwise(name: str, *, keeps_dtype: bool) -> Native:
    on_numbers = NATIVES.get(f"numpy.{name}")

    def apply(m: AbstractMachine, value: Value) -> Value:
        if (tensor := array_type(value)) is None:
            return on_numbers(m, value) if on_numbers else UNKNOWN
        return new_array(m, tensor, tensor.dtype if keeps_dtype else promoted(tensor.dtype, _HALF))

    return apply


def _reduction(name: str) -> Native:
    on_numbers = NATIVES.get(f"numpy.{name}")

    def reduce(
        m: AbstractMachine, array: Value, axis: Value = None, *, keepdims: Value = False
    ) -> Value:
        if (tensor := array_type(array)) is None:
            if not isinstance(array, TensorValue):  # NumPy would call that one's own method
                as_array(m, array)
            return on_numbers(m, array) if on_numbers and axis is None else UNKNOWN
        dtype = INT64 if name.startswith("arg") else tensor.dtype
        if dtype and not is_floating(dtype) and not name.endswith(("max", "min")):
            dtype = None if name == "sum" else FLOAT64
        if axis is None:
            return UNKNOWN if keepdims is not False else new_array(m, TensorValue(()), dtype)
        return shaped(m, "sum", array, axis, keepdims, dtype=dtype)

    return reduce


_HALF: Final = DType.named("float16")
NATIVES["numpy.concatenate"] = _joiner("cat")
for _name in ("stack", "hstack", "vstack", "dstack", "column_stack"):
    NATIVES[f"numpy.{_name}"] = _joiner(_name)
for _name in ("sin", "cos", "exp", "log", "log10", "log1p", "sqrt", "tanh", "abs", "sign"):
    NATIVES[f"numpy.{_name}"] = _elementwise(_name, keeps_dtype=_name in ("abs", "sign"))
for _name in ("sum", "mean", "std", "var", "max", "min", "argmax", "argmin"):
    native(_BOTH, _name)(_reduction(_name))
