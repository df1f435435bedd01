"""Modules, scopes, functions, classes and instances, which all refer to each other."""

import ast
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from inspect import Signature
from pathlib import Path
from typing import Final, Literal, TypeAlias, final

from shapesafe.static.hints.types import Hint
from shapesafe.static.objects.heap import ARRAY_TYPE, MISSING, Location, Mutable, next_serial
from shapesafe.static.project.index import Index
from shapesafe.static.values import TensorValue, Value

_BEFORE_ALL: Final = -(2**62)
FunctionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@final
@dataclass(frozen=True)
class FunctionHints:
    """A function's annotations, once read."""

    parameters: Mapping[str, Hint]
    result: Hint
    has_shapes: bool
    """Whether any of them can bind or check an axis."""


@final
@dataclass(frozen=True)
class Context:
    """What a `with` block or its decorator sets, such as `{"grad_enabled": False}`."""

    changes: tuple[tuple[str, Value], ...] = ()


@final
class Module:
    """The module being checked runs from top to bottom. Of any other, only what is used runs."""

    def __init__(self, index: Index, name: str, *, is_checked: bool, is_stub: bool) -> None:
        self.index = index
        self.source = index.source
        self.name = name
        self.is_checked = is_checked
        self.is_stub = is_stub
        self.is_main = False
        self.scope = VariableScope(_BEFORE_ALL, {}, None, self)
        self.asked: set[str] = set()
        """Each global that was looked for. Only an edit to these can matter to this analysis."""
        self.statement_scopes: dict[int, VariableScope | None] = {}
        """What each top-level statement has set; None while it is running."""
        self.final_values: dict[str, Value] = {}
        self.searching: set[str] = set()
        """The globals being looked up, so that a cycle of imports ends."""

    @property
    def folder(self) -> Path | None:
        """Where its submodules are, if it is a package."""
        return self.source.path.parent if self.source.path.stem == "__init__" else None

    def is_set_once(self, name: str) -> bool:
        self.asked.add(name)
        index = self.index
        writers = [self.source.tree.body[at] for at in index.writers.get(name, ())]
        is_assigned_once = len(writers) == 1 and isinstance(writers[0], ast.Assign | ast.AnnAssign)
        return is_assigned_once and name not in index.rebound and not index.has_dynamic_globals

    def defines(self, name: str) -> bool:
        """Whether the name is that of a function or a class of its own."""
        self.asked.add(name)
        writers = (self.source.tree.body[at] for at in self.index.writers.get(name, ()))
        return any(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in writers)

    def fills(self, name: str) -> bool:
        self.asked.add(name)
        return name in self.index.filled

    def may_shadow(self, submodule: str) -> bool:
        self.asked.add(submodule)
        return self.index.may_shadow(submodule)

    def exports(self, name: str) -> bool:
        self.asked.add("__all__")
        exported = self.index.exported
        return not name.startswith("_") if exported is None else name in exported


@final
class VariableScope(Mutable):
    """Variables. One with no parent is a module's, and sees the statements before `position`."""

    __slots__ = ("cls", "is_class", "module", "parent", "position")

    def __init__(
        self,
        born: int,
        slots: dict[Hashable, Value],
        parent: "VariableScope | None",
        module: Module,
    ) -> None:
        self.born = born
        self.slots = slots
        self.parent = parent
        self.module = module
        self.position: int | None = None
        self.is_class = False
        self.cls: ClassValue | None = None
        """The class whose body this is."""


@final
@dataclass(eq=False, slots=True)
class FunctionValue:
    name: str
    node: FunctionNode
    closure: VariableScope
    home: VariableScope
    """Where its defaults and annotations are evaluated; a class's scope, for a method."""
    defaults: dict[str, Value] = field(default_factory=dict)
    """Each is a value, or an `ast.expr` to evaluate when it is needed."""
    contexts: tuple[Context, ...] = ()
    contract: FunctionHints | None = None
    wrapped: Value = None
    """What `functools.wraps` took its name from."""
    only_registers: bool = False
    """As another module's decorator, it gave back the function, so need not be run again."""
    signature: Signature | None = None
    overloads: tuple["FunctionValue", ...] = ()
    """In a stub: the signatures of the same name before this one."""


@final
@dataclass(frozen=True)
class RecordField:
    """Of a dataclass or a NamedTuple."""

    name: str
    annotation: ast.expr | None = None
    scope: VariableScope | None = None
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

    def __init__(self, born: int, name: str, module: Module | None) -> None:
        super().__init__(born, {})
        self.name = name
        self.module = module
        self.body: tuple[ast.ClassDef, VariableScope] | None = None
        self.methods: list[FunctionValue] = []
        """Each `def` of its body, without the decorators that wrap it."""
        self.mro: tuple[ClassValue, ...] = (self,)
        self.ancestry: frozenset[str] = frozenset()
        self.is_open = False
        """Whether it has a base that we cannot see, and so attributes that we do not know."""
        self.fields: tuple[RecordField, ...] = ()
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
    __slots__ = ("arguments", "built_by", "cls", "made", "serial")

    def __init__(self, born: int, cls: ClassValue, made: Location | None = None) -> None:
        super().__init__(born, {})
        self.cls = cls
        self.serial = next_serial()
        self.made = made
        """The call in the user's code that made it."""
        self.built_by: tuple[Location, ...] = ()
        """The calls in the user's code that led to that one, innermost first."""
        self.arguments: tuple[tuple[str | None, Value], ...] = ()


def array_type(value: Value) -> TensorValue | None:
    """The type of a NumPy array; None for any other value, or once its `shape` has been set."""
    if type(value) is not Instance or "shape" in value.slots:
        return None
    tensor = value.slots.get(ARRAY_TYPE)
    return tensor if isinstance(tensor, TensorValue) else None


def is_module(value: Value) -> bool:
    return isinstance(value, Instance) and value.cls.is_module


@final
class DictValue(Mutable):
    """The slots are the entries. With an `owner` it is that instance's `__dict__` or the like."""

    __slots__ = ("has_attributes", "owner")

    def __init__(self, born: int, slots: dict[Hashable, Value]) -> None:
        super().__init__(born, slots)
        self.owner: Instance | Module | None = None
        self.has_attributes = False
        """Whether its entries are attributes too, as in OmegaConf."""
