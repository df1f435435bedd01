"""NumPy arrays, as far as models are built from them: tables, grids and rates.

An array is described by the tensor that `torch.from_numpy` would make of it. Shapes follow torch's
rules where the two agree; a failure there is NumPy's, and gives an unknown array and no finding.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Final

from shapesafe.spec.conditions import at_least
from shapesafe.static.library.python import numbers  # noqa: F401  # its natives take the scalars
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import NATIVES, native, native_property
from shapesafe.static.machine.operators import call_operator, lower
from shapesafe.static.objects.callables import External
from shapesafe.static.objects.definitions import ClassValue, Context, Instance
from shapesafe.static.objects.heap import MAX_ITEMS, ListValue, Marker
from shapesafe.static.rules.arguments import number_kind
from shapesafe.static.values import (
    CPU,
    FLOAT32,
    INT64,
    SOME_FLOAT,
    UNKNOWN,
    DType,
    Many,
    OpenShape,
    TensorValue,
    Value,
)

ARRAY: Final = "numpy.array.instance"
_TENSOR: Final = Marker("tensor")
_FLOAT64: Final = DType.named("float64")
_DTYPES: Final = {
    **{name: name for name in ("float16", "float32", "float64", "int32", "int64", "uint8", "bool")},
    "float": "float64",
    "double": "float64",
    "int": "int64",
    "bool_": "bool",
}
_AS_NUMPY: Final = Context((("handled", True), ("default_dtype", _FLOAT64)))


def _array(m: AbstractMachine, tensor: Value, dtype: DType | None) -> Value:
    """An array of this tensor's shape."""
    if not isinstance(tensor, TensorValue) or tensor.rank == 0:
        return UNKNOWN
    cls = m.resolve(ARRAY)
    assert isinstance(cls, ClassValue)
    cls.is_open = True
    array = Instance(m.store.clock, cls)
    array.slots[_TENSOR] = TensorValue(tensor.shape, dtype, CPU, False)
    return array


def _tensor_of(value: Value) -> TensorValue | None:
    """None also once the program has set the array's `shape`."""
    slots = value.slots if isinstance(value, Instance) else {}
    tensor = None if "shape" in slots else slots.get(_TENSOR)
    return tensor if isinstance(tensor, TensorValue) else None


def _torch(m: AbstractMachine, name: str, *args: Value) -> Value:
    with m.within(_AS_NUMPY):
        return call_operator(m, f"torch.{name}", [_tensor_of(arg) or arg for arg in args], {})


def _read_dtype(given: Value, default: DType | None) -> DType | None:
    if given is None:
        return default
    name = given.name.rpartition(".")[2] if isinstance(given, External) else given
    return DType.named(_DTYPES[name]) if isinstance(name, str) and name in _DTYPES else None


def _like_torch(m: AbstractMachine, name: str, *args: Value, dtype: Value = None) -> Value:
    result = _torch(m, name, *args)
    own = result.dtype if isinstance(result, TensorValue) else None
    return _array(m, result, _read_dtype(dtype, own))


@native("numpy", "zeros ones empty")
def zeros(m: AbstractMachine, shape: Value, dtype: Value = None) -> Value:
    return _like_torch(m, "zeros", shape, dtype=dtype)


@native("numpy", "eye identity")
def eye(m: AbstractMachine, n: Value, *, dtype: Value = None) -> Value:
    return _like_torch(m, "eye", n, dtype=dtype)


@native("numpy", "arange")
def arange(m: AbstractMachine, *limits: Value, dtype: Value = None) -> Value:
    return _like_torch(m, "arange", *limits[:3], dtype=limits[3] if limits[3:] else dtype)


@native("numpy", "linspace logspace")
def linspace(
    m: AbstractMachine, start: Value, stop: Value, num: Value = 50, *, dtype: Value = None
) -> Value:
    are_numbers = all(number_kind(lower(m, end)) in (int, float) for end in (start, stop))
    return zeros(m, num, dtype) if are_numbers else UNKNOWN


@native("numpy", "hanning hamming")
@native("numpy.random", "rand randn random")
def floats(m: AbstractMachine, *sizes: Value) -> Value:
    return _like_torch(m, "zeros", *sizes) if sizes else UNKNOWN


@native("numpy.random", "normal uniform")
def sample(m: AbstractMachine, first: Value = 0, second: Value = 1, size: Value = None) -> Value:
    return UNKNOWN if size is None else zeros(m, size)


@native("numpy", "array asarray")
def from_data(m: AbstractMachine, data: Value, dtype: Value = None) -> Value:
    if _tensor_of(data) or _is_spelt_out(lower(m, data)):
        return _like_torch(m, "tensor", data, dtype=dtype)
    return _array(m, TensorValue(OpenShape.unknown()), _read_dtype(dtype, None))


def _is_spelt_out(data: Value) -> bool:
    if isinstance(data, tuple | list):
        return all(map(_is_spelt_out, data))
    return number_kind(data) in (bool, int, float)


@native(ARRAY, "astype")
def astype(m: AbstractMachine, array: Instance, dtype: Value) -> Value:
    return _array(m, _tensor_of(array), _read_dtype(dtype, None))


@native(ARRAY, "reshape")
def reshape(m: AbstractMachine, array: Instance, *shape: Value) -> Value:
    return _like_torch(m, "Tensor.reshape", array, *shape)


@native(ARRAY, "resize", spread=True)
def resize(m: AbstractMachine, array: Instance, /, *args: Value, **options: Value) -> None:
    m.store.write(array, "shape", UNKNOWN)


@native("numpy", "triu tril")
def triangle(m: AbstractMachine, array: Value, k: Value = 0) -> Value:
    return _like_torch(m, "triu", array) if _tensor_of(array) else UNKNOWN


@native_property(ARRAY, "T")
def transposed(m: AbstractMachine, array: Instance) -> Value:
    return _like_torch(m, "Tensor.T", array)


@native_property(ARRAY, "shape")
def shape_of_array(m: AbstractMachine, array: Instance) -> Value:
    tensor = _tensor_of(array)
    return tensor.sizes if tensor and tensor.sizes else UNKNOWN


def _combined(
    m: AbstractMachine, name: str, one: Value, other: Value, *, divides: bool = False
) -> Value:
    tensors = [tensor for side in (one, other) if (tensor := _tensor_of(side))]
    kinds = [number_kind(lower(m, side)) for side in (one, other) if not _tensor_of(side)]
    if not set(kinds) <= {int, float}:
        return UNKNOWN
    if not tensors:
        return SOME_FLOAT if float in kinds else UNKNOWN
    dtypes = {tensor.dtype for tensor in tensors}
    dtype = None
    if dtypes <= {INT64, FLOAT32, _FLOAT64}:
        is_wide = dtypes != {FLOAT32} and (dtypes != {INT64} or divides or float in kinds)
        # A float may be `np.sqrt(d)`, which widens a float32 array as Python's own does not.
        dtype = _FLOAT64 if is_wide else None if float in kinds else tensors[0].dtype
    wide = [replace(tensor, dtype=_FLOAT64) for tensor in tensors]
    return _array(m, _torch(m, name, *wide) if wide[1:] else wide[0], dtype)


@native("numpy", "power")
@native(ARRAY, "__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __pow__ __rpow__ __floordiv__")
def arithmetic(m: AbstractMachine, one: Value, other: Value) -> Value:
    return _combined(m, "add", one, other)


@native(ARRAY, "__truediv__ __rtruediv__")
def divide(m: AbstractMachine, one: Value, other: Value) -> Value:
    return _combined(m, "add", one, other, divides=True)


@native("numpy", "outer")
def outer(m: AbstractMachine, one: Value, other: Value) -> Value:
    return _combined(m, "outer", one, other) if _tensor_of(one) and _tensor_of(other) else UNKNOWN


@native(ARRAY, "copy __neg__ __setitem__ __iadd__ __isub__ __imul__ __itruediv__ __ipow__")
def same_form(m: AbstractMachine, array: Instance, *operands: Value) -> Value:
    return array


def _joiner(name: str) -> Callable[..., Value]:
    def join(m: AbstractMachine, arrays: Value, axis: Value = 0) -> Value:
        items = m.iterate(arrays)
        tensors = tuple(map(_tensor_of, items)) if isinstance(items, tuple) else ()
        dtypes = {tensor and tensor.dtype for tensor in tensors}
        is_known = len(dtypes) == 1 and None not in dtypes and axis is not None
        return _like_torch(m, name, tensors, axis) if is_known else UNKNOWN

    return join


def _elementwise(name: str) -> Callable[..., Value]:
    on_numbers = NATIVES.get(f"numpy.{name}")

    def apply(m: AbstractMachine, value: Value) -> Value:
        if (tensor := _tensor_of(value)) is None:
            return on_numbers(m, value) if on_numbers else UNKNOWN
        dtypes = {INT64: _FLOAT64, _FLOAT64: _FLOAT64, FLOAT32: FLOAT32}
        return _array(m, tensor, tensor.dtype and dtypes.get(tensor.dtype))

    return apply


@native("numpy", "cumsum cumprod")
def accumulate(m: AbstractMachine, array: Value, axis: Value = None) -> Value:
    tensor = _tensor_of(array)
    keeps_form = tensor and tensor.dtype == _FLOAT64 and (tensor.rank == 1 or type(axis) is int)
    return _array(m, tensor, _FLOAT64) if keeps_form else UNKNOWN


@native(ARRAY, "__iter__")
def elements(m: AbstractMachine, array: Instance) -> Value:
    tensor = _tensor_of(array)
    count = tensor.size(0) if tensor and tensor.rank == 1 else None
    if isinstance(count, int) and count <= MAX_ITEMS:
        return (item(m, array, 0),) * count
    return Many(item(m, array, 0))


@native(ARRAY, "tolist")
def to_list(m: AbstractMachine, array: Instance) -> Value:
    tensor = _tensor_of(array)
    return m.new_list(m.iterate(array)) if tensor and tensor.rank == 1 else UNKNOWN


@native(ARRAY, "__getitem__")
def item(m: AbstractMachine, array: Instance, key: Value) -> Value:
    tensor, parts = _tensor_of(array), key if isinstance(key, tuple) else (key,)
    if not (tensor and all(p in (None, ...) or type(p) in (int, slice) for p in parts)):
        return UNKNOWN
    if tensor.rank == 1 and type(key) is int:
        return SOME_FLOAT if tensor.dtype == _FLOAT64 else UNKNOWN
    part = _torch(m, "Tensor.__getitem__", array, key)
    return _array(m, part, tensor.dtype) if isinstance(part, TensorValue) and part.rank else UNKNOWN


def _row(m: AbstractMachine, value: Value) -> TensorValue | None:
    """The tensor of a list of numbers whose length is a symbol."""
    items = value.items if isinstance(value, ListValue) else None
    if not (isinstance(items, Many) and items.length and number_kind(items.element)):
        return None
    is_filled = m.path.decide(at_least(items.length, 1))  # an empty list gives floats
    one = call_operator(m, "torch.tensor", (items.element,), {})
    if not isinstance(one, TensorValue):
        return None
    return replace(one, shape=(items.length,), dtype=one.dtype if is_filled else None)


def _converter(name: str) -> Callable[..., Value]:
    def convert(m: AbstractMachine, /, *args: Value, **options: Value) -> Value:
        given = [_tensor_of(arg) or _row(m, arg) or arg for arg in args]
        return call_operator(m, f"torch.{name}", given, options)

    return convert


NATIVES["numpy.stack"], NATIVES["numpy.concatenate"] = _joiner("stack"), _joiner("cat")
for _name in ("sin", "cos", "exp", "log", "sqrt", "tanh"):
    NATIVES[f"numpy.{_name}"] = _elementwise(_name)
for _name in ("from_numpy", "tensor", "as_tensor", "Tensor", "FloatTensor", "LongTensor"):
    native("torch", _name, spread=True)(_converter(_name))
