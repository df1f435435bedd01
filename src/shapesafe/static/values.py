"""What the static checker knows of a value.

Whatever is known exactly is the plain Python object: an int, float, str, None, `...`, a range, or
a tuple or slice of values. A symbolic int is a `Polynomial`. The rest are the classes below, and
the program's own objects (lists, instances, functions), which are opaque to rules.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final, Self, TypeAlias, TypeGuard, final

from shapesafe.spec.dtypes import DTYPE_CLASSES
from shapesafe.spec.sizes import Polynomial, Size, opaque

# Every Python constant stands for itself, so code that takes a value narrows it with isinstance.
Value: TypeAlias = object


@final
class Unknown:
    """Any value at all. It spreads, and is never the cause of a finding."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "unknown"


UNKNOWN: Final = Unknown()


@final
@dataclass(frozen=True, slots=True)
class Scalar:
    """A Python value of a known type and no known value, such as `x.item()`.

    An int is never one: it is an opaque symbol, from `OperatorCall.unknown_size()`.
    """

    kind: type


SOME_FLOAT: Final = Scalar(float)
SOME_BOOL: Final = Scalar(bool)
SOME_STR: Final = Scalar(str)


def is_size(value: Value) -> TypeGuard[Size]:
    """Whether this is an int (and no bool), known or symbolic."""
    return type(value) is int or isinstance(value, Polynomial)


@final
class TorchSize(tuple[Value, ...]):
    """`x.shape`: a tuple that also has `numel()`."""

    __slots__ = ()


@final
@dataclass(frozen=True, slots=True, eq=False)
class Axes:
    """A run of any number of axes, such as `*batch`. Two are the same only if they are one object.

    `name` is None when the checker made it up for axes of which it knows nothing.
    """

    name: str | None = None
    rank: Size = field(default_factory=opaque, repr=False)

    def __str__(self) -> str:
        return f"*{self.name}" if self.name else "..."


@final
@dataclass(frozen=True, slots=True)
class OpenShape:
    """A shape of unknown rank: `before`, some `axes`, then `after`. Also the value of `.shape`."""

    before: tuple[Size, ...]
    axes: Axes
    after: tuple[Size, ...]

    @staticmethod
    def unknown() -> "OpenShape":
        return OpenShape((), Axes(), ())

    def size(self, index: int) -> Size | None:
        """The size at this index, if it lies outside the open part."""
        if index >= 0:
            return self.before[index] if index < len(self.before) else None
        return self.after[index] if -index <= len(self.after) else None

    def parts(self) -> tuple[Size | Axes, ...]:
        return (*self.before, self.axes, *self.after)


Shape: TypeAlias = tuple[Size, ...] | OpenShape


def shape_of(parts: Iterable[Size | Axes]) -> Shape:
    """The inverse of `OpenShape.parts`. Two open runs, and what is between, become one unknown."""
    items = tuple(parts)
    runs = [(index, part) for index, part in enumerate(items) if isinstance(part, Axes)]
    sizes = tuple(part for part in items if not isinstance(part, Axes))
    if not runs:
        return sizes
    trailing = len(items) - runs[-1][0] - 1
    axes = runs[0][1] if len(runs) == 1 else Axes()
    return OpenShape(sizes[: runs[0][0]], axes, sizes[len(sizes) - trailing :])


@final
@dataclass(frozen=True, slots=True)
class DType:
    """One of `members`. Also the value of `torch.float32` and of `x.dtype`.

    Two with the same `variable` are the same member, whichever that is.
    """

    members: frozenset[str]
    variable: str | None = None

    @staticmethod
    def named(name: str) -> "DType":
        """`DType.named("float32")`"""
        return _EXACT.get(name) or DType(frozenset({name}))

    @property
    def exact(self) -> str | None:
        return next(iter(self.members)) if len(self.members) == 1 else None

    def __str__(self) -> str:
        if self.members <= FLOATING.members:
            return self.exact or "float"
        return self.exact or _CLASS_NAMES.get(self.members) or "|".join(sorted(self.members))


def _dtype_class(*names: str) -> DType:
    return DType(frozenset(name for part in names for name in part.split()))


_FLOATS = "float16 bfloat16 float32 float64"
_SIGNED = "int8 int16 int32 int64"
_COMPLEXES = "complex64 complex128"

FLOATING: Final = _dtype_class(_FLOATS)
INTEGRAL: Final = _dtype_class(_SIGNED, "uint8")
COMPLEX: Final = _dtype_class(_COMPLEXES)
_EVERYDAY = _dtype_class(_FLOATS, _SIGNED, _COMPLEXES, "uint8 bool").members

_EXACT = {name: DType(frozenset({name})) for name in _EVERYDAY}
BOOL: Final = _EXACT["bool"]
INT64: Final = _EXACT["int64"]
FLOAT32: Final = _EXACT["float32"]


def dtype_of_class(name: str) -> DType | None:
    """The dtypes that an argument annotated `Float` or `Int32` is taken to have."""
    members = DTYPE_CLASSES[name].members
    return None if members is None else DType(members & _EVERYDAY or members)


_CLASS_NAMES = {
    dtype.members: name.lower() for name in DTYPE_CLASSES if (dtype := dtype_of_class(name))
}


@final
@dataclass(frozen=True, slots=True)
class DeviceValue:
    """Where a tensor is. Also the value of `torch.device("cuda")` and of `x.device`.

    With no `kind` it is whichever device the caller chose: that of the inputs, or of the
    `DeviceVar` named `variable`. `movable` marks the parameters of a module that was not moved
    yet: they are on the CPU, and its user may still bring them to the inputs.
    """

    kind: str | None
    index: int | None = None
    variable: str | None = None
    movable: bool = False

    def __str__(self) -> str:
        if self.kind is None:
            return f"device {self.variable!r}" if self.variable else "the inputs' device"
        return self.kind if self.index is None else f"{self.kind}:{self.index}"


CPU: Final = DeviceValue("cpu")
ANY_DEVICE: Final = DeviceValue(None)


@final
@dataclass(slots=True, eq=False)
class TensorValue:
    """A tensor; None is an unknown part. Never change one: use `dataclasses.replace`.

    A size that is not known is an opaque symbol, so it still equals itself.
    """

    shape: Shape
    dtype: DType | None = None
    device: DeviceValue | None = None
    requires_grad: bool | None = None
    layout: str | None = "strided"
    remark: object = None
    """What a rule wants to remember about how the tensor came by its shape."""
    # The rest belongs to this one tensor, so `replace` does not copy it.
    is_parameter: bool = field(default=False, init=False)
    saved_by: str | None = field(default=None, init=False)
    """The operator that made this tensor and keeps it for the backward pass."""
    order: tuple[int, ...] | None = field(default=None, init=False, repr=False)
    """Each axis's place in memory, outermost first; (0, 1, ...) if it is contiguous.

    A place that no axis has is a gap, which a slice has left.
    """
    counts_to: Size | None = field(default=None, init=False, repr=False)
    """`n`, if the tensor holds every number of `range(n)`."""
    base: "TensorValue | None" = field(default=None, init=False, repr=False)
    """A tensor outside the graph whose memory this one may share."""
    first_form: "TensorValue | None" = field(default=None, init=False, repr=False)
    """What this tensor was before it was changed in place."""
    aliases: "list[TensorValue] | None" = field(default=None, init=False, repr=False)
    """The tensors that may be this very object, as `x.float()` may be `x`."""

    def may_be(self, other: "TensorValue") -> None:
        """Note that a change of either tensor in place may be a change of both."""
        one, other = self.first_form or self, other.first_form or other
        for tensor, alias in ((one, other), (other, one)):
            if tensor.aliases is None:
                tensor.aliases = []
            tensor.aliases.append(alias)

    @property
    def sizes(self) -> tuple[Size, ...] | None:
        """The shape, if the rank is known."""
        return None if isinstance(self.shape, OpenShape) else self.shape

    @property
    def rank(self) -> int | None:
        return None if isinstance(self.shape, OpenShape) else len(self.shape)

    def size(self, index: int) -> Size | None:
        """The size of one axis, if the tensor is known to have it."""
        if isinstance(self.shape, OpenShape):
            return self.shape.size(index)
        return self.shape[index] if -len(self.shape) <= index < len(self.shape) else None


@final
class NamedResult(tuple[Value, ...]):
    """What `topk` or `svd` returns: a tuple whose items are also attributes."""

    fields: tuple[str, ...]

    @classmethod
    def of(cls, **items: Value) -> Self:
        result = cls(items.values())
        result.fields = tuple(items)
        return result


@final
@dataclass(frozen=True, slots=True, eq=False)
class Many:
    """A sequence of unknown length. `element` covers every item."""

    element: Value = UNKNOWN
    length: Size | None = None
    """Its length as a symbol, as for `range(n)`."""
    turns: tuple[Value, Value, Value] | None = None
    """The first item, one that covers those in between, and the last; None for an unknown end."""
