"""Make a value that fits an annotation."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from shapesafe.runtime.arrays import TORCH_DTYPES
from shapesafe.runtime.bindings import Bindings
from shapesafe.runtime.hints import (
    ArrayHint,
    ClassHint,
    DimHint,
    EachHint,
    Hint,
    MappingHint,
    RecordHint,
    TensorHint,
    TupleHint,
    UnionHint,
    has_tensor_type,
    walk,
)
from shapesafe.runtime.shapes import size_of
from shapesafe.runtime.values import Wanted
from shapesafe.spec.errors import AnnotationError
from shapesafe.spec.expressions import axis_names
from shapesafe.spec.markers import Grad
from shapesafe.spec.shapes import Anonymous, Axis, Fixed, Named, Symbolic
from shapesafe.torch_compat.tensors import default_device

_PREFERRED = (torch.float32, torch.int64, torch.uint8, torch.complex64, torch.bool)
_DTYPES = (*_PREFERRED, *TORCH_DTYPES.values())


def example(annotation: object, /, **sizes: int | Sequence[int]) -> Any:
    """Make a tensor of this type, or a tuple, list or record of them.

        x = example(Float[Tensor, "batch 3 height width"], batch=2, height=32, width=32)

    An axis with no size gets a small prime of its own. Floats are normal, drawn without touching
    torch's random state; integers are 0, which is valid as an index; booleans are True.
    """
    wanted = Wanted.of(annotation)
    hint, bindings = wanted.hint, wanted.bind(sizes)
    _settle_variables(hint, bindings)
    return build_example(hint, bindings)


def _settle_variables(hint: Hint, bindings: Bindings) -> None:
    """Let the choosiest tensor that has a variable bind it."""
    tensors = [part for part in walk(hint) if isinstance(part, TensorHint)]
    for tensor in sorted(tensors, key=lambda tensor: len(tensor.dtypes or _DTYPES)):
        expected = tensor.tensor_type
        if expected.dtype_var is not None:
            _agreed(f"dtype {expected.dtype_var.name}", _dtype(tensor), bindings)
        if expected.device_var is not None and expected.device is not None:
            device = torch.device(str(expected.device))
            _agreed(f"device {expected.device_var.name}", device, bindings)


def build_example(hint: Hint, bindings: Bindings, name: str = "") -> Any:
    """Make a value for the hint of the argument `name`, adding the sizes it picks to `bindings`."""
    if isinstance(hint, TensorHint):
        return _tensor(hint, bindings)
    if isinstance(hint, ArrayHint) and hint.array_type is np.ndarray:
        sizes = [size for axis in hint.shape.axes for size in _sizes(axis, bindings)]
        for dtype in ("float32", "int64", "uint8", "complex64", "bool", *np.typecodes["All"]):
            if isinstance(np.zeros(0, dtype), hint.kind):
                return np.zeros(sizes, dtype)
    if isinstance(hint, DimHint):
        return _named_size(name, bindings)
    if isinstance(hint, UnionHint):
        best = next(filter(has_tensor_type, hint.alternatives), hint.alternatives[-1])
        return build_example(best, bindings, name)
    if isinstance(hint, TupleHint):
        return tuple(build_example(item, bindings) for item in hint.items)
    if isinstance(hint, EachHint) and has_tensor_type(hint):
        items = [build_example(hint.item, bindings) for _ in range(2)]
        if isinstance(items, hint.container) or hint.container is tuple:
            return tuple(items) if hint.container is tuple else items
    if isinstance(hint, RecordHint):
        fields = {f.name: build_example(f.hint, bindings, f.name) for f in hint.fields}
        try:
            return hint.cls(**fields)
        except TypeError as error:
            raise AnnotationError(
                f"no example can be made of {hint.text} ({error}). Give its other fields defaults."
            ) from None
    if isinstance(hint, ClassHint) and type(None) in hint.classes:
        return None
    lack = "its keys" if isinstance(hint, MappingHint) else "a tensor's shape and dtype"
    raise AnnotationError(
        f"no example can be made of {hint.text}, which does not give {lack}. "
        'Use an annotation such as Float[Tensor, "batch features"].'
    )


def _primes() -> Iterator[int]:
    return (n for n in itertools.count(2) if all(n % k for k in range(2, n)))


def _named_size(name: str, bindings: Bindings) -> int:
    if name not in bindings.values:
        taken = list(bindings.values.values())
        bindings.bind(name, next(n for n in _primes() if n not in taken), "the example")
    size: int = bindings.values[name]
    return size


def _sizes(axis: Axis, bindings: Bindings) -> tuple[int, ...]:
    if isinstance(axis, Fixed):
        return (axis.size,)
    if isinstance(axis, Named):
        return (_named_size(axis.name, bindings),)
    if isinstance(axis, Symbolic):
        for name in axis_names(axis.expression):
            _named_size(name, bindings)
        size = size_of(axis, bindings)
        if size < 0 or size != int(size):
            raise ValueError(f"axis {axis.text!r} comes to {size}. Give sizes that make it whole.")
        return (int(size),)
    if isinstance(axis, Anonymous) or axis.name is None:
        return (2,)
    key = f"*{axis.name}"
    if key not in bindings.values:
        bindings.bind(key, (_named_size(axis.name, bindings),), "the example")
    return tuple(bindings.values[key])


def _dtype(hint: TensorHint) -> torch.dtype:
    needs_grad = hint.tensor_type.grad == Grad
    dtypes = [
        dtype
        for dtype in (torch.get_default_dtype(), *_DTYPES)
        if (hint.dtypes is None or dtype in hint.dtypes)
        and (not needs_grad or dtype.is_floating_point or dtype.is_complex)
    ]
    if not dtypes:
        raise AnnotationError(f"no tensor fits {hint.text}: no dtype of torch's does. Change it.")
    return dtypes[0]


def _tensor(hint: TensorHint, bindings: Bindings) -> torch.Tensor:
    expected = hint.tensor_type
    sizes = [size for axis in expected.shape.axes for size in _sizes(axis, bindings)]
    dtype, device = _dtype(hint), str(expected.device) if expected.device else None
    if expected.dtype_var is not None:
        dtype = _agreed(f"dtype {expected.dtype_var.name}", dtype, bindings)
    if expected.device_var is not None:
        default = torch.device(device) if device else default_device()
        device = _agreed(f"device {expected.device_var.name}", default, bindings)
    if device is not None and str(device).startswith("cuda") and not torch.cuda.is_available():
        raise RuntimeError(f"{hint.text} needs a GPU, and there is none. Use preflight instead.")
    try:
        return _filled(hint, sizes, dtype, device)
    except (RuntimeError, IndexError) as error:
        reason = str(error).partition("\n")[0]
        raise AnnotationError(f"torch cannot make a {hint.text}: {reason}") from None


def _filled(hint: TensorHint, sizes: list[int], dtype: torch.dtype, device: Any) -> torch.Tensor:
    expected, needs_grad = hint.tensor_type, hint.tensor_type.grad == Grad
    if dtype.is_floating_point or dtype.is_complex:
        generator = torch.Generator()
        generator.seed()
        drawn = torch.randn(sizes, generator=generator, device="cpu")
        tensor = drawn.to(device or default_device(), dtype)
    else:
        tensor = torch.full(sizes, dtype == torch.bool, dtype=dtype, device=device)
    if expected.layout is not None and expected.layout.name != "strided":
        tensor = _with_layout(tensor, expected.layout.name)
    if hint.array_type is torch.nn.Parameter:
        return torch.nn.Parameter(tensor, needs_grad)
    if hint.array_type is not torch.Tensor:
        tensor = tensor.as_subclass(hint.array_type)
    return tensor.requires_grad_(needs_grad)


def _agreed(key: str, choice: Any, bindings: Bindings) -> Any:
    if key not in bindings.values:
        bindings.bind(key, choice, "the example")
    return bindings.values[key]


def _with_layout(tensor: torch.Tensor, name: str) -> torch.Tensor:
    if name == "jagged":
        raise AnnotationError("no example can be made of a jagged tensor. Build one yourself.")
    blocks = (1, 1) if name in ("sparse_bsr", "sparse_bsc") else None
    return tensor.to_sparse(layout=getattr(torch, name), blocksize=blocks)
