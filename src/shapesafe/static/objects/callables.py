"""Functions, and the other values that stand for code."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Final, Literal, TypeAlias, final

from shapesafe.static.hints.types import Hint
from shapesafe.static.objects.heap import MISSING, ClassValue, Scope
from shapesafe.static.stubs import Signature
from shapesafe.static.values import UNKNOWN, Value

FunctionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Keywords: TypeAlias = dict[str, Value]

MORE: Final = "**"
"""Among a call's keywords, `**options` of which not all the keys are known."""

if TYPE_CHECKING:
    from shapesafe.static.machine.state import Machine


@final
@dataclass(frozen=True)
class Contract:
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
@dataclass(eq=False, slots=True)
class Function:
    name: str
    node: FunctionNode
    closure: Scope
    home: Scope
    """Where its defaults and annotations are evaluated; a class's scope, for a method."""
    defaults: dict[str, Value] = field(default_factory=dict)
    """Each is a value, or an `ast.expr` to evaluate when it is needed."""
    contexts: tuple[Context, ...] = ()
    contract: Contract | None = None
    wrapped: Value = None
    """What `functools.wraps` took its name from."""
    only_registers: bool = False
    """As another module's decorator, it gave back the function, so need not be run again."""
    signature: Signature | None = None
    overloads: tuple["Function", ...] = ()
    """In a stub: the signatures of the same name before this one."""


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
class Form:
    """An annotation used as a value, as in `Image = Float[Tensor, "3 h w"]`."""

    hint: Hint
    members: tuple[Value, ...] = (UNKNOWN,)
    """Of a union: the types, for `isinstance`."""


@final
@dataclass(frozen=True, slots=True, eq=False)
class Listing:
    """`dir(owner)`, which code searches to see what its version of torch has."""

    owner: Value


@final
@dataclass(slots=True, eq=False)
class Lazy:
    """An imported name. Its module is read only if the name is used."""

    load: Callable[["Machine"], Value]
    value: Value = MISSING
