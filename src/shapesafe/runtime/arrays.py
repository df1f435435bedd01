"""Read a jaxtyping annotation, with any markers, into a hint."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import jaxtyping
import torch

from shapesafe.runtime.hints import ArrayHint, TensorHint
from shapesafe.spec.dtypes import DTYPE_CLASSES, DTypeClass
from shapesafe.spec.errors import AnnotationError
from shapesafe.spec.markers import Marker
from shapesafe.spec.shapes import parse_shape
from shapesafe.spec.tensor_type import TensorType

TORCH_DTYPES = {
    str(dtype).removeprefix("torch."): dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}


def is_array_annotation(annotation: object) -> bool:
    return (
        isinstance(annotation, type)
        and issubclass(annotation, jaxtyping.AbstractArray)
        and hasattr(annotation, "dim_str")
    )


def is_tensor_class(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, torch.Tensor)


def array_hint(annotation: Any, markers: Sequence[Marker]) -> TensorHint | ArrayHint:
    """`annotation` is jaxtyping's, or a tensor class that has only markers."""
    if is_tensor_class(annotation):
        annotation = jaxtyping.Shaped[annotation, "..."]
    shape = parse_shape(annotation.dim_str)
    name, array_type = annotation.dtype.__name__, annotation.array_type
    array_name = getattr(array_type, "__name__", "Any")
    if not is_tensor_class(array_type):
        if markers:
            raise AnnotationError(
                f"the marker {markers[0]!r} is for tensors, not for {array_name}. Remove it."
            )
        kind = _with_open_shape(array_type, annotation.dtypes)
        return ArrayHint(kind, array_type, shape, f'{name}[{array_name}, "{shape.text}"]')
    dtype_class, dtypes = _dtypes(name, annotation.dtypes)
    tensor_type = TensorType(dtype_class, shape).with_markers(markers)
    text = str(tensor_type).replace("[Tensor,", f"[{array_name},", 1)
    return TensorHint(tensor_type, array_type, dtypes, text)


@lru_cache(maxsize=256)
def _with_open_shape(array_type: Any, dtypes: object) -> type:
    dtype_class: Any = type("Kind", (jaxtyping.AbstractDtype,), {"dtypes": dtypes})
    kind: type = dtype_class[array_type, "..."]
    return kind


@lru_cache(maxsize=256)
def _dtypes(name: str, patterns: object) -> tuple[DTypeClass, frozenset[torch.dtype] | None]:
    """Users' own dtype classes, and nested annotations, list names or regular expressions."""
    if not isinstance(patterns, tuple):
        return DTYPE_CLASSES["Shaped"], None
    names = frozenset(
        dtype
        for dtype in TORCH_DTYPES
        if any(dtype == p if isinstance(p, str) else p.match(dtype) for p in patterns)
    )
    known = (c for c in DTYPE_CLASSES.values() if c.members == frozenset(patterns))
    return next(known, DTypeClass(name, names)), frozenset(TORCH_DTYPES[n] for n in names)
