"""A tensor type: shape, dtype, device, gradient flag and layout. A part left out is unchecked."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from shapesafe.spec.dtypes import DTypeClass
from shapesafe.spec.errors import AnnotationError
from shapesafe.spec.markers import Device, DeviceVar, DTypeVar, GradFlag, Layout, Marker
from shapesafe.spec.shapes import Shape

_FIELDS = {
    Device: "device",
    DeviceVar: "device_var",
    DTypeVar: "dtype_var",
    GradFlag: "grad",
    Layout: "layout",
}


@dataclass(frozen=True)
class TensorType:
    dtype: DTypeClass
    shape: Shape
    device: Device | None = None
    device_var: DeviceVar | None = None
    dtype_var: DTypeVar | None = None
    grad: GradFlag | None = None
    layout: Layout | None = None

    @property
    def markers(self) -> tuple[Marker, ...]:
        return tuple(marker for field in _FIELDS.values() if (marker := getattr(self, field)))

    def with_markers(self, markers: Iterable[Marker]) -> "TensorType":
        """Add markers. Two of one kind that disagree are an `AnnotationError`."""
        result = self
        for marker in markers:
            field = _FIELDS[type(marker)]
            if (earlier := getattr(result, field)) not in (None, marker):
                raise AnnotationError(
                    f"the markers {earlier!r} and {marker!r} contradict each other. Keep one."
                )
            result = replace(result, **{field: marker})  # type: ignore[arg-type]
        return result

    def __str__(self) -> str:
        parts = ["Tensor", f'"{self.shape.text}"', *map(repr, self.markers)]
        return f"{self.dtype}[{', '.join(parts)}]"


def describe_tensor(dtype: str, sizes: Iterable[object], device: str | None = None) -> str:
    """Spell a tensor as every message does: `float32[batch, 64]`, `int64[3] on cuda:0`."""
    text = f"{dtype}[{', '.join(map(str, sizes))}]"
    return f"{text} on {device}" if device else text
