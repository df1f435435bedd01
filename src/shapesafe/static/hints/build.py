"""Makes an abstract value from an annotation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from shapesafe.spec import shapes
from shapesafe.spec.expressions import axis_names
from shapesafe.spec.sizes import Origin, Size, is_opaque, opaque, symbol
from shapesafe.spec.tensor_type import TensorType
from shapesafe.static.hints.bindings import AxisBindings
from shapesafe.static.hints.types import (
    NONE,
    DimPattern,
    Hint,
    InstancePattern,
    LiteralPattern,
    PlainPattern,
    SequencePattern,
    TensorPattern,
    TuplePattern,
    UnionPattern,
)
from shapesafe.static.values import (
    UNKNOWN,
    Axes,
    DeviceValue,
    DType,
    OpenShape,
    Scalar,
    Shape,
    TensorValue,
    Value,
    dtype_of_class,
    shape_of,
)

Maker: TypeAlias = Callable[[Hint, str], Value]
"""Makes a value from a hint and a parameter's name."""


def make_unknown(hint: Hint, name: str) -> Value:
    return UNKNOWN


@dataclass(frozen=True)
class Builder:
    """Makes values from hints, and adds to `bindings` each name that it meets first."""

    bindings: AxisBindings
    free: bool = False
    """True for the arguments of a function checked on its own: a new axis may have any size.

    Otherwise, as for a result, a new axis has some size that we do not know.
    """
    device: DeviceValue | None = None
    """For tensors that have no device marker."""
    other: Maker = make_unknown
    """Makes what only the interpreter can: instances, lists, dicts and unions."""

    def build(self, hint: Hint, name: str = "", origin: str = "") -> Value:
        """`name` is the parameter's, and `origin` says in messages what bound its axes."""
        match hint:
            case TensorPattern(type=None):
                return TensorValue(OpenShape.unknown(), layout=None)
            case TensorPattern(type=TensorType() as expected):
                return self._tensor(expected, origin)
            case DimPattern():
                return self._axis(name, origin, Origin.ARGUMENT)
            case PlainPattern(kind=kind) if kind is int:
                return symbol(name, Origin.ARGUMENT, None) if self.free and name else opaque(None)
            case PlainPattern(kind=kind):
                return UNKNOWN if kind in (DType, DeviceValue) else Scalar(kind)
            case LiteralPattern(values=[value]):
                return value
            case TuplePattern(items=items):
                names = (name and f"{name}[{index}]" for index in range(len(items)))
                return tuple(self.build(h, n, origin) for h, n in zip(items, names, strict=True))
        return self.other(hint, name)

    def refine(self, value: Value, hint: Hint, origin: str = "") -> Value:
        """A value that has been matched with the hint, its unknown parts filled in from it."""
        match hint, value:
            case UnionPattern(options=[one, other]), TensorValue() | tuple() if NONE in (
                one,
                other,
            ):
                return self.refine(value, one if other == NONE else other, origin)
            case TensorPattern(type=TensorType() as expected), TensorValue():
                return _merge(value, self._tensor(expected, origin))
            case TuplePattern(items=items), tuple() if _is_plain(value) and len(items) == len(
                value
            ):
                return tuple(self.refine(v, h, origin) for v, h in zip(value, items, strict=True))
            case SequencePattern(item=item), tuple() if _is_plain(value):
                return tuple(self.refine(part, item, origin) for part in value)
            case TensorPattern() | TuplePattern() | DimPattern() | InstancePattern(), _ if (
                value is UNKNOWN
            ):
                return self.build(hint, origin=origin)
        return value

    def _tensor(self, expected: TensorType, origin: str) -> TensorValue:
        return TensorValue(
            self._shape(expected.shape, origin),
            self._dtype(expected),
            self._device(expected),
            expected.grad.required if expected.grad else None,
            expected.layout.name if expected.layout else "strided",
        )

    def _shape(self, shape: shapes.Shape, origin: str) -> Shape:
        parts: list[Size | Axes] = []
        for axis in shape.axes:
            match axis:
                case shapes.Fixed():
                    parts.append(axis.size)
                case shapes.Named():
                    parts.append(self._axis(axis.name, origin, Origin.AXIS))
                case shapes.Symbolic():
                    for name in axis_names(axis.expression):
                        self._axis(name, origin, Origin.AXIS)
                    size = self.bindings.size_of(axis.expression)
                    parts.append(opaque() if size is None else size)
                case shapes.Anonymous():
                    parts.append(opaque(int(self.free)))
                case shapes.Variadic():
                    run = self._run(axis.name, origin)
                    parts += run.parts() if isinstance(run, OpenShape) else run
        return shape_of(parts)

    def _axis(self, name: str, origin: str, kind: Origin) -> Size:
        if not name:
            return opaque()
        if name not in self.bindings.axes:
            self.bindings.bind(name, symbol(name, kind) if self.free else opaque(), origin)
        return self.bindings.axes[name]

    def _run(self, name: str | None, origin: str) -> Shape:
        if name is None:
            return OpenShape.unknown()
        if name not in self.bindings.runs:
            self.bindings.runs[name] = OpenShape((), Axes(name if self.free else None), ())
            self.bindings.origins[f"*{name}"] = origin
        return self.bindings.runs[name]

    def _dtype(self, expected: TensorType) -> DType | None:
        dtype = dtype_of_class(expected.dtype.name)
        if expected.dtype_var is None:
            return dtype
        name = expected.dtype_var.name
        if self.free and dtype and name not in self.bindings.dtypes:
            self.bindings.dtypes[name] = DType(dtype.members, name)
        return self.bindings.dtypes.get(name, dtype)

    def _device(self, expected: TensorType) -> DeviceValue | None:
        marked = expected.device and DeviceValue(expected.device.kind, expected.device.index)
        if expected.device_var is None:
            return marked or self.device
        name = expected.device_var.name
        if self.free:
            self.bindings.devices.setdefault(name, marked or DeviceValue(None, variable=name))
        return marked or self.bindings.devices.get(name)


def _is_plain(value: Value) -> bool:
    return type(value) is tuple


def _merge(known: TensorValue, promised: TensorValue) -> TensorValue:
    dtype = known.dtype or promised.dtype
    if dtype and promised.dtype and (common := dtype.members & promised.dtype.members):
        dtype = dtype if common == dtype.members else DType(common, dtype.variable)
    # `Grad` is waived while autograd is off, so it promises nothing.
    flag = False if promised.requires_grad is False else known.requires_grad
    return replace(
        known,
        shape=_merge_shapes(known.shape, promised.shape),
        dtype=dtype,
        device=known.device or promised.device,
        requires_grad=flag,
    )


def _merge_shapes(known: Shape, promised: Shape) -> Shape:
    if isinstance(known, OpenShape):
        if isinstance(promised, tuple):
            return promised
        before = _merge_sizes(known.before, promised.before)
        after = _merge_sizes(known.after[::-1], promised.after[::-1])[::-1]
        if len(promised.before) <= len(known.before) and len(promised.after) <= len(known.after):
            return OpenShape(before, known.axes, after)
        return promised
    if isinstance(promised, tuple):
        return _merge_sizes(known, promised) if len(known) == len(promised) else known
    return _merge_sizes(_merge_sizes(known, promised.before)[::-1], promised.after[::-1])[::-1]


def _merge_sizes(known: tuple[Size, ...], promised: tuple[Size, ...]) -> tuple[Size, ...]:
    better = (
        new if is_opaque(old) and not is_opaque(new) else old
        for old, new in zip(known, promised, strict=False)
    )
    return (*better, *known[len(promised) :])
