"""An annotation as the checks see it: a small tree with tensor types at its leaves."""

import inspect
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final, TypeAlias

import torch

from shapesafe.spec.shapes import Shape
from shapesafe.spec.tensor_type import TensorType

NO_DEFAULT: Final = inspect.Parameter.empty  # a class, so it is still itself after pickling


@dataclass(frozen=True)
class Unchecked:
    """`Any`, no annotation, or one that cannot be checked."""

    text: str = "Any"


@dataclass(frozen=True)
class ClassHint:
    """`int`, `Config | None`, a bare `Tensor`: anything that `isinstance` decides."""

    classes: tuple[type, ...]
    text: str


@dataclass(frozen=True)
class BeartypeHint:
    """Any other hint with no tensor in it."""

    annotation: Any
    text: str


@dataclass(frozen=True)
class DimHint:
    text: str = "Dim"


@dataclass(frozen=True)
class TensorHint:
    tensor_type: TensorType
    array_type: type
    dtypes: frozenset[torch.dtype] | None
    text: str


@dataclass(frozen=True)
class ArrayHint:
    """A NumPy or other array. `kind` is its jaxtyping annotation with the shape left open."""

    kind: type
    array_type: Any
    shape: Shape
    text: str


@dataclass(frozen=True)
class UnionHint:
    alternatives: tuple["Hint", ...]
    text: str


@dataclass(frozen=True)
class TupleHint:
    items: tuple["Hint", ...]
    text: str


@dataclass(frozen=True)
class EachHint:
    """`list[T]`, `tuple[T, ...]`, `Sequence[T]`, `Iterator[T]` and the like."""

    container: type
    item: "Hint"
    text: str
    returned: "Hint" = Unchecked()
    """What a `Generator` returns."""


@dataclass(frozen=True)
class MappingHint:
    container: type
    key: "Hint"
    value: "Hint"
    text: str


@dataclass(frozen=True)
class Field:
    """A field of a record, or a function's parameter. Its default value goes unchecked."""

    name: str
    hint: "Hint"
    default: Any = NO_DEFAULT
    required: bool = True


@dataclass(frozen=True)
class RecordHint:
    """A dataclass, a NamedTuple or (`keyed`) a TypedDict, with the fields that are checked."""

    cls: type
    fields: tuple[Field, ...]
    keyed: bool
    text: str
    is_given_axes: bool = False
    """Whether the signature itself names its axes, as in `Box[Float[Tensor, "n"]]`."""


@dataclass(eq=False)
class RecursiveHint:
    """Where an alias or a record refers to itself. `target` is set once that has been read."""

    text: str
    target: "Hint" = field(default=Unchecked(), repr=False)


Hint: TypeAlias = (
    Unchecked
    | ClassHint
    | BeartypeHint
    | DimHint
    | TensorHint
    | ArrayHint
    | UnionHint
    | TupleHint
    | EachHint
    | MappingHint
    | RecordHint
    | RecursiveHint
)


def children(hint: Hint) -> tuple[Hint, ...]:
    if isinstance(hint, UnionHint):
        return hint.alternatives
    if isinstance(hint, TupleHint):
        return hint.items
    if isinstance(hint, EachHint):
        return (hint.item,)
    if isinstance(hint, MappingHint):
        return (hint.key, hint.value)
    if isinstance(hint, RecordHint):
        return tuple(field.hint for field in hint.fields)
    return ()


def walk(hint: Hint) -> Iterator[Hint]:
    """Yield the hint and all its parts."""
    yield hint
    for child in children(hint):
        yield from walk(child)


def shapes_in(hint: Hint) -> list[Shape]:
    return [
        part.tensor_type.shape if isinstance(part, TensorHint) else part.shape
        for part in walk(hint)
        if isinstance(part, (TensorHint, ArrayHint))
    ]


def has_tensor_type(hint: Hint) -> bool:
    """Whether a shape or a `Dim` is written anywhere in the hint."""
    return any(isinstance(part, (TensorHint, ArrayHint, DimHint)) for part in walk(hint))


def repeated_records(hints: list[Hint]) -> frozenset[type]:
    """The record classes of which one call can meet several, as in `(old: Cache) -> Cache`.

    Each of these has axes of its own: there is no way to name them apart.
    """
    counts = sum(map(_count_records, hints), Counter[type]())
    return frozenset(cls for cls, count in counts.items() if count > 1)


def _count_records(hint: Hint) -> Counter[type]:
    if isinstance(hint, RecursiveHint):
        return Counter({part.cls: 2 for part in walk(hint.target) if isinstance(part, RecordHint)})
    counts = Counter[type]()
    for inner in map(_count_records, children(hint)):
        counts = counts | inner if isinstance(hint, UnionHint) else counts + inner
    if isinstance(hint, RecordHint):
        counts[hint.cls] += 1
    return counts + counts if isinstance(hint, (EachHint, MappingHint)) else counts
