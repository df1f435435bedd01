"""An array, as the tensor that `torch.from_numpy` would make of it. A scalar has no axes.

Shapes follow torch's rules where the two agree. A failure there is NumPy's, and gives an unknown
array and no finding.
"""

from dataclasses import replace
from typing import Final

from shapesafe.spec.sizes import opaque
from shapesafe.static.language.kinds import type_name
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import new_instance
from shapesafe.static.machine.requirements import CallSite
from shapesafe.static.objects.callables import External
from shapesafe.static.objects.definitions import Context, Instance, array_type
from shapesafe.static.objects.heap import ARRAY_TYPE, LOWERED, MISSING, Items
from shapesafe.static.rules.arguments import parts_of
from shapesafe.static.state.summaries import element_of
from shapesafe.static.values import (
    BOOL,
    CPU,
    FLOATING,
    INT64,
    SOME_FLOAT,
    UNKNOWN,
    DType,
    Many,
    OpenShape,
    TensorValue,
    Value,
    shape_of,
)

ARRAY: Final = "numpy.array.instance"
FLOAT64: Final = DType.named("float64")
DTYPES: Final = {
    **{f"{kind}{bits}": f"{kind}{bits}" for kind in ("float", "int") for bits in (16, 32, 64)},
    **{name: name for name in ("int8", "uint8", "uint16", "bool")},
    "float": "float64",
    "double": "float64",
    "single": "float32",
    "half": "float16",
    "int": "int64",
    "int_": "int64",
    "long": "int64",
    "bool_": "bool",
}
_AS_NUMPY: Final = Context(
    (("handled", True), ("default_dtype", FLOAT64), ("autocast", None), ("default_device", CPU))
)
_MAX_NESTING: Final = 8
_WIDTHS: Final = {"bool": 0, "uint8": 8, "int8": 8, "int16": 16, "int32": 32, "int64": 64}


def new_array(m: AbstractMachine, like: Value, dtype: DType | None) -> Value:
    """An array of this tensor's shape."""
    if not isinstance(like, TensorValue):
        return UNKNOWN
    array = new_instance(m, ARRAY)
    array.slots[ARRAY_TYPE] = TensorValue(like.shape, dtype, CPU, False)
    if like.rank == 0:
        array.slots[LOWERED] = SOME_FLOAT if is_floating(dtype) else UNKNOWN
    return array


def shaped(m: AbstractMachine, name: str, *args: Value, dtype: DType | None) -> Value:
    """An array with the shape of the result of torch's operator of this name."""
    # In one dtype, as NumPy takes any mix.
    given = [replace(t, dtype=FLOAT64) if (t := array_type(arg)) else arg for arg in args]
    return new_array(m, torch_result(m, name, *given), dtype)


def torch_result(m: AbstractMachine, name: str, *args: Value) -> Value:
    with m.within(_AS_NUMPY):
        return m.call(m.resolve(f"torch.{name}"), args, {})


def read_numpy_dtype(given: Value, default: DType | None) -> DType | None:
    """Read `np.float32`, `"float32"`, `float` or an array's `dtype`."""
    if given is None:
        return default
    name = given.name.rpartition(".")[2] if isinstance(given, External) else given
    return DType.named(DTYPES[name]) if isinstance(name, str) and name in DTYPES else None


def is_floating(dtype: DType | None) -> bool:
    return dtype is not None and dtype.members <= FLOATING.members


def promoted(*dtypes: DType | None) -> DType | None:
    """NumPy's common dtype of arrays."""
    names: set[str] = {"bool"}
    for dtype in dtypes:
        if dtype is None or not dtype.members <= {*_WIDTHS, *FLOATING.members}:
            return dtype if all(other == dtype for other in dtypes) else None
        names = {_common(one, other) for one in names for other in dtype.members}
    return DType(frozenset(names))


def _common(one: str, other: str) -> str:
    if {one, other} == {"uint8", "int8"}:
        return "int16"
    if one in _WIDTHS and other in _WIDTHS:
        return max(one, other, key=_WIDTHS.__getitem__)
    bits = (2 * _WIDTHS[name] if name in _WIDTHS else int(name[-2:]) for name in (one, other))
    return f"float{min(max(bits), 64)}"


def as_array(m: AbstractMachine, data: Value, depth: int = 0) -> TensorValue:
    """The type of `np.asarray(data)`. It reports a tensor that NumPy cannot take."""
    data = m.settle(data)
    if tensor := array_type(data):
        return tensor
    if isinstance(data, TensorValue):
        require_numpy(m, data)
        return TensorValue(data.shape, data.dtype, CPU, False)
    if isinstance(data, Instance) and data.cls.find("__array__") is not MISSING:
        return array_type(m.call_method(data, "__array__")) or TensorValue(OpenShape.unknown())
    is_sequence = isinstance(data, tuple | Many | range) or type_name(data) == "builtins.list"
    if is_sequence and depth < _MAX_NESTING:
        return _stacked(m, m.iterate(data), depth)
    kinds = {"builtins.bool": BOOL, "builtins.int": INT64, "builtins.float": FLOAT64}
    dtype = kinds.get(type_name(data) or "")
    return TensorValue(() if dtype else OpenShape.unknown(), dtype, CPU, False)


def _stacked(m: AbstractMachine, items: Items, depth: int) -> TensorValue:
    if not items:
        return TensorValue((0,), FLOAT64, CPU, False)
    count = len(items) if isinstance(items, tuple) else items.length or opaque()
    given = items if isinstance(items, tuple) else [element_of(items)]
    # A table of numbers has a few kinds of item, however long it is.
    distinct = {type(item) if type(item) in (int, float) else id(item): item for item in given}
    rows = [as_array(m, item, depth + 1) for item in distinct.values()]
    shape = next((row.shape for row in rows if row.rank is not None), rows[0].shape)
    dtype = promoted(*(row.dtype for row in rows))
    return TensorValue(shape_of([count, *parts_of(shape)]), dtype, CPU, False)


def require_numpy(m: AbstractMachine, tensor: TensorValue) -> None:
    """Report a tensor that is on a GPU or needs a gradient, as `.numpy()` refuses it."""
    site, where = CallSite(m, "torch.Tensor.numpy"), tensor.device
    if where and where.kind != "cpu":
        message = f"{site.subject} works only on the CPU, not on {where}; call .cpu() first"
        if where.kind:
            m.reporter.error("device", message)
        else:
            site.warn("device", message)
    elif tensor.requires_grad and m.modes.grad_enabled:
        message = f"{site.subject} works only without gradients; call .detach() first"
        if m.log.is_script:
            m.reporter.error("grad", message)
        else:
            site.warn("grad", message)
