"""`Float`, `Int` and the rest: jaxtyping's dtype classes, taking markers after the shape."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import jaxtyping
from torch.compiler import is_dynamo_compiling

from shapesafe.spec.dtypes import DTYPE_CLASSES
from shapesafe.spec.errors import AnnotationError
from shapesafe.spec.markers import Device, GradFlag, Marker
from shapesafe.spec.shapes import parse_shape
from shapesafe.spec.tensor_type import TensorType
from shapesafe.torch_compat.tracing import run_while_tracing


@dataclass(frozen=True)
class _DTypeClass:
    """Subscripts to jaxtyping's own annotation, inside `Annotated` if there are markers."""

    name: str

    def __getitem__(self, item: Any) -> Any:
        if is_dynamo_compiling() and isinstance(item, tuple):
            return _while_tracing(self.name, item[:2], tuple(map(_recipe, item[2:])))
        return _annotation(self.name, item)

    def __repr__(self) -> str:
        return f"shapesafe.{self.name}"


def _recipe(marker: Marker) -> tuple[type, object]:
    """A marker as constants, as Dynamo hands nothing else to an untraced function."""
    if isinstance(marker, GradFlag):
        return GradFlag, marker.required
    return type(marker), str(marker) if isinstance(marker, Device) else marker.name


@run_while_tracing
def _while_tracing(name: str, start: tuple[Any, ...], recipes: tuple[Any, ...]) -> Any:
    return _annotation(name, (*start, *(make(argument) for make, argument in recipes)))


def _annotation(name: str, item: Any) -> Any:
    # Kept, since `check(x, Float[...])` asks for it at every call.
    try:
        return _build_once(name, item)
    except TypeError:  # not hashable
        return _build(name, item)


def _build(name: str, item: Any) -> Any:
    usage = f'Write {name}[Tensor, "batch features"], with any markers after the shape.'
    if not (isinstance(item, tuple) and len(item) >= 2 and isinstance(item[1], str)):
        raise AnnotationError(f"{name}[...] needs an array type and a shape. {usage}")
    array_type, shape, *markers = item
    for marker in markers:
        if not isinstance(marker, Marker):
            raise AnnotationError(
                f"{marker!r} is not a marker. Use CPU, CUDA, Device(...), DeviceVar(...), "
                "DTypeVar(...), Grad, NoGrad or Layout(...)."
            )
    origin: object = get_origin(array_type)
    if origin is Annotated:
        array_type, *inner = get_args(array_type)
        markers += [marker for marker in inner if isinstance(marker, Marker)]
    TensorType(DTYPE_CLASSES[name], parse_shape(shape)).with_markers(markers)
    try:
        annotation = getattr(jaxtyping, name)[array_type, shape]
    except (TypeError, ValueError) as error:
        raise AnnotationError(
            f"{name}[{array_type!r}, {shape!r}] is not valid ({error}). {usage}"
        ) from None
    return Annotated[(annotation, *markers)] if markers else annotation


_build_once = lru_cache(maxsize=1024)(_build)


if TYPE_CHECKING:  # to type checkers these are all `Annotated`
    from jaxtyping import (
        BFloat16 as BFloat16,
        Bool as Bool,
        Complex as Complex,
        Complex64 as Complex64,
        Complex128 as Complex128,
        Float as Float,
        Float8e4m3b11fnuz as Float8e4m3b11fnuz,
        Float8e4m3fn as Float8e4m3fn,
        Float8e4m3fnuz as Float8e4m3fnuz,
        Float8e5m2 as Float8e5m2,
        Float8e5m2fnuz as Float8e5m2fnuz,
        Float16 as Float16,
        Float32 as Float32,
        Float64 as Float64,
        Inexact as Inexact,
        Int as Int,
        Int2 as Int2,
        Int4 as Int4,
        Int8 as Int8,
        Int16 as Int16,
        Int32 as Int32,
        Int64 as Int64,
        Integer as Integer,
        Key as Key,
        Num as Num,
        Real as Real,
        Shaped as Shaped,
        UInt as UInt,
        UInt2 as UInt2,
        UInt4 as UInt4,
        UInt8 as UInt8,
        UInt16 as UInt16,
        UInt32 as UInt32,
        UInt64 as UInt64,
    )
else:
    globals().update(
        {name: _DTypeClass(name) for name in DTYPE_CLASSES if hasattr(jaxtyping, name)}
    )
