"""What an annotation says, once its names and aliases are resolved."""

from dataclasses import dataclass
from typing import Final, Literal, TypeAlias, final

from shapesafe.spec.tensor_type import TensorType


@final
@dataclass(frozen=True)
class AnyHint:
    """No annotation, or one that says nothing that the checker can use."""


@final
@dataclass(frozen=True)
class TensorHint:
    """`Float[Tensor, "b d"]`; a bare `Tensor` has no `type`."""

    type: TensorType | None = None


@final
@dataclass(frozen=True)
class DimHint:
    """`Dim`: an int that binds the axis of its own name."""


@final
@dataclass(frozen=True)
class PlainHint:
    """`int`, `float`, `bool`, `str`, `complex`; `DType` for `torch.dtype`; `Device` likewise."""

    kind: type


@final
@dataclass(frozen=True)
class LiteralHint:
    """`Literal["mean", "sum"]`, and `None`."""

    values: tuple[object, ...]


@final
@dataclass(frozen=True)
class TupleHint:
    """`tuple[A, B]`; with `fields`, a `NamedTuple` that a stub declares."""

    items: tuple["Hint", ...]
    fields: tuple[str, ...] = ()


@final
@dataclass(frozen=True)
class SequenceHint:
    """`list[A]`, `tuple[A, ...]`, or `Sequence[A]` and the like."""

    item: "Hint"
    container: Literal["list", "tuple", "any"] = "any"


@final
@dataclass(frozen=True)
class MappingHint:
    """`dict[str, A]`"""

    value: "Hint"


@final
@dataclass(frozen=True)
class UnionHint:
    options: tuple["Hint", ...]


@final
@dataclass(frozen=True)
class InstanceHint:
    """A class of the program. Only the interpreter can look into `cls`."""

    cls: object


Hint: TypeAlias = (
    AnyHint
    | TensorHint
    | DimHint
    | PlainHint
    | LiteralHint
    | TupleHint
    | SequenceHint
    | MappingHint
    | UnionHint
    | InstanceHint
)

ANY: Final = AnyHint()
DIM: Final = DimHint()
NONE: Final = LiteralHint((None,))


def union_of(*hints: Hint) -> Hint:
    """A flat union without repeats, or its only option."""
    options: list[Hint] = []
    for hint in hints:
        parts = hint.options if isinstance(hint, UnionHint) else (hint,)
        options += [part for part in parts if part not in options]
    if ANY in options:
        return ANY
    return options[0] if len(options) == 1 else UnionHint(tuple(options))


def inner_hints(hint: Hint) -> tuple[Hint, ...]:
    match hint:
        case TupleHint(items=inner) | UnionHint(options=inner):
            return inner
        case SequenceHint(item=item) | MappingHint(value=item):
            return (item,)
    return ()


def tensor_types(hint: Hint) -> list[TensorType]:
    """Every shaped tensor annotation in the hint."""
    if isinstance(hint, TensorHint):
        return [hint.type] if hint.type else []
    return [found for inner in inner_hints(hint) for found in tensor_types(inner)]
