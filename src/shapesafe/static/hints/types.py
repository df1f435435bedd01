"""What an annotation says, once its names and aliases are resolved."""

from dataclasses import dataclass
from typing import Final, Literal, TypeAlias, final

from shapesafe.spec.tensor_type import TensorType


@final
@dataclass(frozen=True)
class AnyPattern:
    """No annotation, or one that says nothing that the checker can use."""


@final
@dataclass(frozen=True)
class TensorPattern:
    """`Float[Tensor, "b d"]`; a bare `Tensor` has no `type`."""

    type: TensorType | None = None


@final
@dataclass(frozen=True)
class DimPattern:
    """`Dim`: an int that binds the axis of its own name."""


@final
@dataclass(frozen=True)
class PlainPattern:
    """`int`, `float`, `bool`, `str`, `complex`; or `DType` or `DeviceValue` for torch's own."""

    kind: type


@final
@dataclass(frozen=True)
class LiteralPattern:
    """`Literal["mean", "sum"]`, and `None`."""

    values: tuple[object, ...]


@final
@dataclass(frozen=True)
class TuplePattern:
    """`tuple[A, B]`; with `fields`, a `NamedTuple` that a stub declares."""

    items: tuple["Hint", ...]
    fields: tuple[str, ...] = ()


@final
@dataclass(frozen=True)
class SequencePattern:
    """`list[A]`, `tuple[A, ...]`, or `Sequence[A]` and the like."""

    item: "Hint"
    container: Literal["list", "tuple", "any"] = "any"


@final
@dataclass(frozen=True)
class MappingPattern:
    """`dict[str, A]`"""

    value: "Hint"


@final
@dataclass(frozen=True)
class UnionPattern:
    options: tuple["Hint", ...]


@final
@dataclass(frozen=True)
class InstancePattern:
    """A class of the program. Only the interpreter can look into `cls`."""

    cls: object


Hint: TypeAlias = (
    AnyPattern
    | TensorPattern
    | DimPattern
    | PlainPattern
    | LiteralPattern
    | TuplePattern
    | SequencePattern
    | MappingPattern
    | UnionPattern
    | InstancePattern
)

ANY: Final = AnyPattern()
DIM: Final = DimPattern()
NONE: Final = LiteralPattern((None,))


def union_of(*hints: Hint) -> Hint:
    """A flat union without repeats, or its only option."""
    options: list[Hint] = []
    for hint in hints:
        parts = hint.options if isinstance(hint, UnionPattern) else (hint,)
        options += [part for part in parts if part not in options]
    if ANY in options:
        return ANY
    return options[0] if len(options) == 1 else UnionPattern(tuple(options))


def inner_hints(hint: Hint) -> tuple[Hint, ...]:
    match hint:
        case TuplePattern(items=inner) | UnionPattern(options=inner):
            return inner
        case SequencePattern(item=item) | MappingPattern(value=item):
            return (item,)
    return ()


def tensor_types(hint: Hint) -> list[TensorType]:
    """Every shaped tensor annotation in the hint."""
    if isinstance(hint, TensorPattern):
        return [hint.type] if hint.type else []
    return [found for inner in inner_hints(hint) for found in tensor_types(inner)]
