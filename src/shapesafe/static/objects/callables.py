"""Functions, and the other values that stand for code."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final, Literal, TypeAlias, final

from shapesafe.static.hints.types import Hint
from shapesafe.static.objects.definitions import ClassValue, FunctionValue, Module
from shapesafe.static.objects.heap import MISSING
from shapesafe.static.values import UNKNOWN, Value

Keywords: TypeAlias = dict[str, Value]

MORE: Final = "**"
"""Among a call's keywords, `**options` of which not all the keys are known."""


@final
@dataclass(frozen=True, slots=True)
class External:
    """A name from outside the analysed source, such as "torch.cat" or "os.environ".

    A `definite` one is known to be a function or a class; another may be anything.
    """

    name: str
    definite: bool = field(default=False, compare=False)


@final
@dataclass(slots=True, eq=False)
class Bound:
    """Never changed. Freezing it would slow every call of a method."""

    function: Value
    receiver: Value


@final
@dataclass(frozen=True, slots=True, eq=False)
class Partial:
    function: Value
    args: tuple[Value, ...]
    kwargs: Keywords


@final
@dataclass(frozen=True, slots=True, eq=False)
class Descriptor:
    kind: Literal["property", "staticmethod", "classmethod", "method"]
    function: Value
    setter: Value = None


@final
@dataclass(frozen=True, slots=True, eq=False)
class Super:
    after: ClassValue
    receiver: Value


@final
@dataclass(frozen=True, slots=True, eq=False)
class AnnotationValue:
    """An annotation used as a value, as in `Image = Float[Tensor, "3 h w"]`."""

    hint: Hint
    members: tuple[Value, ...] = (UNKNOWN,)
    """Of a union: the types, for `isinstance`."""


@final
@dataclass(slots=True, eq=False)
class Lazy:
    """An imported name. Its module is read only if the name is used."""

    load: Callable[[], Value]
    value: Value = MISSING


def is_code(value: Value) -> bool:
    """Whether this is a function, a class or an import: what a setting never overrides."""
    kinds = FunctionValue | Descriptor | ClassValue | Module | External | Lazy | AnnotationValue
    return isinstance(value, kinds)
