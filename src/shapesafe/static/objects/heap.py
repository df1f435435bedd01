"""Objects that a program can change. Every change goes through `Store.write`."""

import ast
import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Final, Literal, TypeAlias, final

from shapesafe.spec.sizes import Size
from shapesafe.static.objects.truths import Test
from shapesafe.static.project.sources import SourceFile
from shapesafe.static.values import UNKNOWN, Many, Value


@final
class Sentinel:
    """A key or value that no program can spell."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<{self.name}>"


MISSING: Final = Sentinel("missing")
ITEMS: Final = Sentinel("items")
REST: Final = Sentinel("rest")
"""The key of what a dict or an instance holds under names that we do not know."""
DIMS: Final = Sentinel("dims")
"""The key of the axes that `Dim` arguments bound on an instance, as (name, size) pairs."""

ARRAY_TYPE: Final = Sentinel("array type")
"""The key of the tensor that `torch.from_numpy` would make of a NumPy array."""
LOWERED: Final = Sentinel("lowered")
"""The key of what an operator's rule is given in place of an instance."""
MAX_ITEMS: Final = 4096

next_serial: Final = itertools.count().__next__
"""Orders instances by when they were made."""


@final
@dataclass(frozen=True, slots=True, eq=False)
class Spread:
    """Among a call's arguments, `*items` of unknown length."""

    element: Value = UNKNOWN
    length: Size | None = None


Items: TypeAlias = tuple[Value, ...] | Many


@final
@dataclass(frozen=True, slots=True, eq=False)
class Conditional:
    """`yes` if the test holds, else `no`. Reading it where the test is decided gives that one."""

    test: Test
    yes: Value
    no: Value
    depth: int = 1

    def options(self) -> list[Value]:
        sides = (self.yes, self.no)
        return [
            o for side in sides for o in (side.options() if type(side) is Conditional else [side])
        ]


@final
@dataclass(frozen=True, slots=True)
class Ratio:
    """The float `numerator / denominator`, kept so that `math.ceil(h / 2)` is a size."""

    numerator: Size
    denominator: Size


@final
@dataclass(frozen=True, slots=True)
class Location:
    source: SourceFile
    node: ast.expr | ast.stmt


class Mutable:
    """`born` is the store's clock when the object was made."""

    __slots__ = ("born", "slots")

    def __init__(self, born: int, slots: dict[Hashable, Value]) -> None:
        self.born = born
        self.slots = slots


ListKind: TypeAlias = Literal["list", "set", "iterator"]


@final
class ListValue(Mutable):
    __slots__ = ("kind",)

    def __init__(self, born: int, items: Items, kind: ListKind = "list") -> None:
        super().__init__(born, {ITEMS: items})
        self.kind = kind

    @property
    def items(self) -> Items:
        items = self.slots[ITEMS]
        return items if isinstance(items, tuple | Many) else Many()
