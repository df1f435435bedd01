"""Functions that make a NumPy array from sizes or from data."""

from typing import Final

from shapesafe.spec.sizes import opaque
from shapesafe.static.library.numpy.arrays import (
    DTYPES,
    FLOAT64,
    as_array,
    new_array,
    read_numpy_dtype,
    shaped,
    torch_result,
)
from shapesafe.static.machine.forgetting import forget
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import NATIVES, Native, native, new_instance
from shapesafe.static.machine.operators import lower
from shapesafe.static.objects.callables import External
from shapesafe.static.objects.definitions import array_type
from shapesafe.static.rules.arguments import number_kind
from shapesafe.static.values import INT64, SOME_FLOAT, UNKNOWN, DType, TensorValue, Value, is_size

GENERATOR: Final = "numpy.random.generator.instance"
_RANDOM: Final = "numpy.random"
# Each with the number of its parameters before `size`.
_FLOAT_DRAWS: Final = {
    **dict.fromkeys(("random", "random_sample", "standard_normal"), 0),
    **dict.fromkeys(("exponential", "chisquare", "standard_t"), 1),
    **dict.fromkeys(("normal", "uniform", "beta", "gamma", "laplace", "lognormal"), 2),
}
_INT_DRAWS: Final = {"poisson": 1, "geometric": 1, "randint": 2, "integers": 2, "binomial": 2}


@native("numpy", "zeros ones empty")
def zeros(m: AbstractMachine, shape: Value, dtype: Value = None) -> Value:
    return shaped(m, "zeros", shape, dtype=read_numpy_dtype(dtype, FLOAT64))


@native("numpy", "full")
def full(m: AbstractMachine, shape: Value, fill_value: Value, dtype: Value = None) -> Value:
    return shaped(m, "zeros", shape, dtype=read_numpy_dtype(dtype, as_array(m, fill_value).dtype))


@native("numpy", "zeros_like ones_like empty_like")
def zeros_like(m: AbstractMachine, a: Value, dtype: Value = None) -> Value:
    like = as_array(m, a)
    return new_array(m, like, read_numpy_dtype(dtype, like.dtype))


@native("numpy", "eye identity")
def eye(m: AbstractMachine, n: Value, *, dtype: Value = None) -> Value:
    return shaped(m, "eye", n, dtype=read_numpy_dtype(dtype, FLOAT64))


@native("numpy", "arange")
def arange(m: AbstractMachine, *limits: Value, dtype: Value = None) -> Value:
    steps = torch_result(m, "arange", *limits[:3])
    own = steps.dtype if isinstance(steps, TensorValue) else None
    return new_array(m, steps, read_numpy_dtype(limits[3] if limits[3:] else dtype, own))


@native("numpy", "linspace logspace")
def linspace(
    m: AbstractMachine,
    start: Value,
    stop: Value,
    num: Value = 50,
    endpoint: Value = True,
    *,
    dtype: Value = None,
) -> Value:
    are_numbers = all(number_kind(lower(m, end)) in (int, float) for end in (start, stop))
    return zeros(m, num, dtype) if are_numbers else UNKNOWN


@native("numpy", "hanning hamming")
@native(_RANDOM, "rand randn")
def floats(m: AbstractMachine, *sizes: Value) -> Value:
    return shaped(m, "zeros", *sizes, dtype=FLOAT64) if sizes else SOME_FLOAT


@native("numpy", "array asarray ascontiguousarray copy")
def from_data(
    m: AbstractMachine, data: Value, dtype: Value = None, *, copy: Value = None, order: Value = None
) -> Value:
    array = as_array(m, data)
    return new_array(m, array, read_numpy_dtype(dtype, array.dtype))


@native(_RANDOM, "default_rng")
def new_generator(m: AbstractMachine, seed: Value = None) -> Value:
    return new_instance(m, GENERATOR)


@native(_RANDOM, "permutation")
def permutation(m: AbstractMachine, x: Value) -> Value:
    return zeros(m, x, "int64") if is_size(x) else from_data(m, x) if array_type(x) else UNKNOWN


@native(_RANDOM, "choice")
def choice(
    m: AbstractMachine, a: Value, size: Value = None, replace: Value = True, p: Value = None
) -> Value:
    if is_size(a):
        return opaque() if size is None else zeros(m, size, "int64")
    pool = as_array(m, a)
    if pool.rank != 1 or size is None:
        return UNKNOWN
    return shaped(m, "zeros", size, dtype=pool.dtype)


@native(_RANDOM, "shuffle")
def shuffle(m: AbstractMachine, x: Value) -> None:
    if array_type(x) is None:
        forget(m, [x])


def _draw(parameters: int, default: DType) -> Native:
    def draw(m: AbstractMachine, /, *args: Value, **options: Value) -> Value:
        size = options.pop("size", args[parameters] if len(args) > parameters else None)
        dtype = read_numpy_dtype(options.pop("dtype", None), default)
        if len(args) > parameters + 1:
            return UNKNOWN
        if size is not None:
            return shaped(m, "zeros", size, dtype=dtype)
        if not all(number_kind(lower(m, value)) for value in (*args, *options.values())):
            return UNKNOWN
        return opaque(None) if default == INT64 else SOME_FLOAT

    return draw


def _as_method(name: str) -> Native:
    def method(m: AbstractMachine, generator: Value, /, *args: Value, **options: Value) -> Value:
        return m.call(External(name, True), args, options)

    return method


def _scalar_type(name: str) -> Native:
    return lambda m, value=0: new_array(m, as_array(m, value), DType.named(DTYPES[name]))


for _draws, _dtype in ((_FLOAT_DRAWS, FLOAT64), (_INT_DRAWS, INT64)):
    NATIVES.update({f"{_RANDOM}.{name}": _draw(count, _dtype) for name, count in _draws.items()})
for _name in (*_FLOAT_DRAWS, *_INT_DRAWS, "rand", "randn", "permutation", "choice", "shuffle"):
    NATIVES[f"{GENERATOR}.{_name}"] = _as_method(f"{_RANDOM}.{_name}")
NATIVES[f"{_RANDOM}.RandomState"] = new_generator
NATIVES.update({f"numpy.{name}": _scalar_type(name) for name in DTYPES if name[-1].isdigit()})
