"""Objects that a program can change. Every change goes through `Store.write`."""

import ast
import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final, Literal, TypeAlias, final

from shapesafe.spec.sizes import Size
from shapesafe.static.hints.types import Hint
from shapesafe.static.objects.truths import Test
from shapesafe.static.project.sources import Source
from shapesafe.static.values import UNKNOWN, Value

if TYPE_CHECKING:
    from shapesafe.static.imports.modules import Module
    from shapesafe.static.objects.callables import Function


@final
class Marker:
    """A key or value that no program can spell."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<{self.name}>"


MISSING: Final = Marker("missing")
ITEMS: Final = Marker("items")
REST: Final = Marker("rest")
"""The key of what a dict or an instance holds under names that we do not know."""
DIMS: Final = Marker("dims")
"""The key of the axes that `Dim` arguments bound on an instance, as (name, size) pairs."""

MAX_ITEMS: Final = 4096

next_serial: Final = itertools.count().__next__
"""Orders instances by when they were made."""


@final
@dataclass(frozen=True, slots=True, eq=False)
class Many:
    """A sequence of unknown length. `element` covers every item."""

    element: Value = UNKNOWN
    length: Size | None = None
    """Its length as a symbol, as for `range(n)`."""


@final
@dataclass(frozen=True, slots=True, eq=False)
class Spread:
    """Among a call's arguments, `*items` of unknown length."""

    element: Value = UNKNOWN


Items: TypeAlias = tuple[Value, ...] | Many


@final
@dataclass(frozen=True, slots=True, eq=False)
class Choice:
    """`yes` if the test holds, else `no`. Reading it where the test is decided gives that one."""

    test: Test
    yes: Value
    no: Value
    depth: int = 1

    def options(self) -> list[Value]:
        sides = (self.yes, self.no)
        return [o for side in sides for o in (side.options() if type(side) is Choice else [side])]


@final
@dataclass(frozen=True, slots=True)
class Ratio:
    """The float `numerator / denominator`, kept so that `math.ceil(h / 2)` is a size."""

    numerator: Size
    denominator: Size


@final
@dataclass(frozen=True, slots=True)
class Place:
    source: Source
    node: ast.expr | ast.stmt


class Mutable:
    """`born` is the store's clock when the object was made."""

    __slots__ = ("born", "slots")

    def __init__(self, born: int, slots: dict[Hashable, Value]) -> None:
        self.born = born
        self.slots = slots


@final
class Scope(Mutable):
    """Variables. One with no parent is a module's, and sees the statements before `position`."""

    __slots__ = ("cls", "is_class", "module", "parent", "position")

    def __init__(
        self, born: int, slots: dict[Hashable, Value], parent: "Scope | None", module: "Module"
    ) -> None:
        self.born = born
        self.slots = slots
        self.parent = parent
        self.module = module
        self.position: int | None = None
        self.is_class = False
        self.cls: ClassValue | None = None
        """The class whose body this is."""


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


@final
class DictValue(Mutable):
    """The slots are the entries. With an `owner` it is that instance's `__dict__` or the like."""

    __slots__ = ("owner",)

    def __init__(self, born: int, slots: dict[Hashable, Value]) -> None:
        super().__init__(born, slots)
        self.owner: Instance | None = None


@final
@dataclass(frozen=True)
class Field:
    """Of a dataclass or a NamedTuple."""

    name: str
    annotation: ast.expr | None = None
    scope: Scope | None = None
    default: Value = MISSING
    factory: Value = MISSING
    init: bool = True
    is_passed_on: bool = False
    """An `InitVar`, which `__post_init__` is given."""
    kw_only: bool | None = None


@final
class ClassValue(Mutable):
    """`ancestry` holds the dotted names of built-in and unknown classes that it derives from."""

    __slots__ = (
        "ancestry",
        "body",
        "fields",
        "hints",
        "is_open",
        "methods",
        "module",
        "mro",
        "name",
        "record",
    )

    def __init__(self, born: int, name: str, module: "Module | None") -> None:
        super().__init__(born, {})
        self.name = name
        self.module = module
        self.body: tuple[ast.ClassDef, Scope] | None = None
        self.methods: list[Function] = []
        """Each `def` of its body, without the decorators that wrap it."""
        self.mro: tuple[ClassValue, ...] = (self,)
        self.ancestry: frozenset[str] = frozenset()
        self.is_open = False
        """Whether it has a base that we cannot see, and so attributes that we do not know."""
        self.fields: tuple[Field, ...] = ()
        self.hints: dict[str, Hint] | None = None
        """The fields' annotations, once read."""
        self.record: Literal["dataclass", "namedtuple", "typeddict", "enum"] | None = None

    @property
    def is_module(self) -> bool:
        return "torch.nn.Module" in self.ancestry

    def find(self, name: str, after: "ClassValue | None" = None) -> Value:
        """The attribute as the first class in the MRO has it, or MISSING."""
        mro = self.mro if after is None else self.mro[self.mro.index(after) + 1 :]
        for cls in mro:
            if name in cls.slots:
                return cls.slots[name]
        return MISSING


@final
class Instance(Mutable):
    __slots__ = ("arguments", "cls", "made", "serial")

    def __init__(self, born: int, cls: ClassValue, made: Place | None = None) -> None:
        super().__init__(born, {})
        self.cls = cls
        self.serial = next_serial()
        self.made = made
        """The call in the user's code that made it."""
        self.arguments: tuple[tuple[str | None, Value], ...] = ()


def is_module(value: Value) -> bool:
    return isinstance(value, Instance) and value.cls.is_module
