"""Tuples with one member for each parameter of a model."""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import (
    Any,
    Generic,
    NoReturn,
    Protocol,
    Self,
    SupportsIndex,
    TypeAlias,
    TypeVar,
    cast,
    overload,
    runtime_checkable,
)

from torch import Tensor, nn

from shapesafe.params.matching import COPY, Fit, align
from shapesafe.params.name_table import NameTable
from shapesafe.params.naming import Held, describe, held_parameters
from shapesafe.params.signature import Signature
from shapesafe.torch_compat.tracing import is_fake, register_container, untraced

M = TypeVar("M", bound=nn.Module)
Member = TypeVar("Member", covariant=True)
Leaf = TypeVar("Leaf", bound=Tensor, covariant=True)


class ByParameter(tuple[Member, ...], Generic[M, Member]):
    """An immutable tuple in the order of `M`'s parameters, indexed by position or by name."""

    name_table: NameTable

    roster: NameTable
    """The same, by its released name."""

    def __new__(cls, members: Iterable[Member], roster: NameTable) -> Self:
        self = super().__new__(cls, members)
        vars(self)["name_table"] = vars(self)["roster"] = roster
        return self

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        register_container(
            cls,
            lambda self: (list(self), self.__getnewargs__()[1:]),
            lambda members, details: cls(members, *details),
        )

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self), self.name_table

    def _make(self, members: Iterable[Member]) -> Self:
        """As a NamedTuple's, which is how a walk over nested containers rebuilds one."""
        return type(self)(members, self.name_table)

    @property
    def names(self) -> tuple[str, ...]:
        return self.name_table.names

    def items(self) -> Iterator[tuple[str, Member]]:
        return zip(self.names, self, strict=True)

    @overload
    def __getitem__(self, key: SupportsIndex | str, /) -> Member: ...
    @overload
    def __getitem__(self, key: slice, /) -> tuple[Member, ...]: ...
    def __getitem__(self, key: SupportsIndex | str | slice, /) -> Member | tuple[Member, ...]:
        return super().__getitem__(self.name_table.position(key) if isinstance(key, str) else key)

    def __contains__(self, key: object, /) -> bool:
        if isinstance(key, str):
            return key in self.name_table.positions
        return self.count(key) > 0

    # A tuple would compare with ==, which on tensors gives no truth value.
    def count(self, value: object, /) -> int:
        return sum(member is value for member in self)

    def index(
        self, value: object, start: SupportsIndex = 0, stop: SupportsIndex = sys.maxsize, /
    ) -> int:
        """The position of this very object, or of the parameter with this name."""
        member = self[value] if isinstance(value, str) and value in self else value
        for position in range(len(self))[start:stop]:
            if self[position] is member:
                return position
        raise ValueError(f"this {describe(value)} is not in the tuple")

    def _refuse_repetition(self, factor: object) -> NoReturn:
        raise TypeError(f"* would repeat this tuple. To scale it, use .map(lambda t: {factor} * t)")

    # No `def`: a type checker must not see a `__mul__` here (see `PlainSequence`).
    __mul__: None = _refuse_repetition  # type: ignore[assignment]
    __rmul__: None = _refuse_repetition  # type: ignore[assignment]

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable")


class TensorTuple(ByParameter[M, Leaf]):
    """One tensor for each parameter of `M`."""

    @property
    def signature(self) -> Signature:
        return Signature.of(self.items())

    def like(self, tensors: Iterable[Tensor]) -> "TensorTuple[M, Tensor]":
        """A tuple of this kind with other tensors in it, unchecked."""
        return type(self)(cast(Iterable[Leaf], tensors), self.name_table)

    def matching(self, tensors: object, what: str, fit: Fit) -> list[Tensor]:
        """`tensors` in this tuple's order, or an error that names each one that does not fit."""
        if isinstance(tensors, nn.Module):
            tensors = flatten_parameters(tensors)
        if isinstance(tensors, ByParameter):
            tensors = dict(tensors.items())
        return align(self, self.name_table, tensors, what, fit)

    def _mapped(self, fn: Callable[..., object], others: Sequence[object]) -> list[Tensor]:
        columns = [self.matching(other, "the tensors given to map", COPY) for other in others]
        results = [fn(*row) for row in zip(self, *columns, strict=True)]
        return self.matching(results, "the results of map", COPY)

    def __repr__(self) -> str:
        lines = "".join(f"\n  {entry.name}: {entry.show(['device'])}" for entry in self.signature)
        return f"{type(self).__name__}({lines}\n)" if lines else f"{type(self).__name__}()"


@runtime_checkable
class PlainSequence(Protocol):
    """A tuple or list of tensors that belongs to no model.

    Another model's tuple is a `tuple[Tensor, ...]` too. What sets it apart for a type checker
    is that it cannot be repeated with `*`.
    """

    def __iter__(self) -> Iterator[Tensor]: ...
    def __mul__(self, times: int, /) -> object: ...


Tensors: TypeAlias = (
    TensorTuple[M, Tensor] | PlainSequence | Iterator[Tensor] | Mapping[str, Tensor] | M
)


class Parameters(TensorTuple[M, nn.Parameter]):
    """The `nn.Parameter`s of a model of class `M`, as `flatten_parameters` returns them.

    >>> params = flatten_parameters(nn.Linear(4, 2))
    >>> params.names, params["bias"] is params[1]
    (('weight', 'bias'), True)
    """

    def __eq__(self, other: object) -> bool:
        """Whether both hold the same objects. `.signature` compares their types."""
        if not isinstance(other, tuple):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.is_, self, other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()

    def like(self, tensors: Iterable[Tensor]) -> "Dependent[M]":
        return Dependent(tensors, self.name_table)

    @untraced
    def map(self, fn: Callable[..., Tensor], *others: Tensors[M]) -> "Dependent[M]":
        """Applies `fn` parameter by parameter, as `Dependent.map` does."""
        return Dependent(self._mapped(fn, others), self.name_table)


class Dependent(TensorTuple[M, Tensor]):
    """Plain tensors with the types of `M`'s parameters, such as the result of an inner step.

    >>> weights = to_dependent(flatten_parameters(nn.Linear(4, 2)))
    >>> weights.map(lambda weight: weight / 2)["weight"].shape
    torch.Size([2, 4])
    """

    @untraced
    def map(self, fn: Callable[..., Tensor], *others: Tensors[M]) -> "Dependent[M]":
        """Calls `fn(mine, *theirs)` for each parameter. Each result keeps its shape and dtype."""
        return Dependent(self._mapped(fn, others), self.name_table)


class Gradients(TensorTuple[M, Tensor]):
    """The gradient of a loss for each parameter of `M`, as `grad` returns it.

    >>> model = nn.Linear(4, 2)
    >>> grad(model(torch.ones(4)).sum(), model)["bias"]
    tensor([1., 1.])
    """

    unused: frozenset[str]
    """The parameters that are frozen or that the loss does not reach. They read as zeros."""

    # Any, since `torch.func.vmap` builds a tuple of the same class out of its dimensions.
    def __new__(cls, members: Iterable[Any], roster: NameTable, unused: Iterable[str] = ()) -> Self:
        self = super().__new__(cls, members, roster)
        vars(self)["unused"] = frozenset(unused)
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self), self.name_table, self.unused

    def like(self, tensors: Iterable[Tensor]) -> "Gradients[M]":
        return Gradients(tensors, self.name_table, self.unused)

    @untraced
    def map(self, fn: Callable[..., Tensor], *others: Tensors[M]) -> "Gradients[M]":
        """Calls `fn(mine, *theirs)` for each parameter, to scale, clip or add gradients.

        A parameter stays unused if no operand has a gradient for it and its result is zero.
        """
        results = self._mapped(fn, others)
        unused = self.unused.intersection(*(g.unused for g in others if isinstance(g, Gradients)))
        still = (name for name in unused if _is_zero(results[self.name_table.position(name)]))
        return Gradients(results, self.name_table, still)


@untraced
def flatten_parameters(model: M) -> Parameters[M]:
    """The model's parameters as an immutable tuple, indexed by position or by name.

    >>> flatten_parameters(nn.Linear(4, 2))
    Parameters(
      weight: float32[2, 4] on cpu
      bias: float32[2] on cpu
    )

    A tied weight appears once and answers to each of its names. Names carry no prefix from
    `torch.compile` or DDP.
    """
    held = held_parameters(model)
    return Parameters((cast(nn.Parameter, each.tensor) for each in held), NameTable.of(held))


def current_tensors(held: Sequence[Held]) -> Dependent[Any]:
    """What a model holds now. Within `call_with` or a transform, these are no `nn.Parameter`s."""
    return Dependent((each.tensor for each in held), NameTable.of(held))


def _is_zero(tensor: Tensor) -> bool:
    return tensor.is_meta or is_fake(tensor) or not tensor.any()
