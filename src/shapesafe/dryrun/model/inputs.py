"""The inputs of a run, at any sizes: made from annotations, or after a real batch."""

import inspect
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final, Protocol

import torch
from torch import Tensor, nn

from shapesafe.dryrun.model.subject import Subject
from shapesafe.dryrun.session import Session
from shapesafe.params.structures import map_tensors
from shapesafe.runtime.contract import Contract, contract_of
from shapesafe.runtime.hints import (
    ClassHint,
    EachHint,
    Hint,
    MappingHint,
    RecordHint,
    TensorHint,
    TupleHint,
    Unchecked,
    UnionHint,
    has_tensor_type,
    walk,
)
from shapesafe.runtime.matching import is_size

LARGEST_SIZE: Final = 1 << 31


class InputError(ValueError):
    """The arguments of `preflight` do not say what to run."""


class OutOfDomain(Exception):
    """The annotations allow no input of these sizes."""


@dataclass(frozen=True)
class Choice:
    """What is open about the inputs."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    optional: bool = False
    """Whether annotated inputs that have a default are given too."""
    dtype: torch.dtype | None = None
    """For a dtype class that has several kinds, such as `Shaped`, if not a floating one."""
    length: int = 2
    """Of a list of tensors."""
    rank: int = 1
    """Of variadic axes."""
    square: bool = False
    """Whether, with no annotations, a second axis as long as the leading one follows it."""

    def resized(self, sizes: Mapping[str, int]) -> "Choice":
        return replace(self, sizes={**self.sizes, **sizes})


class Inputs(Protocol):
    first: Choice
    chosen: Sequence[str]
    """The axes whose first size is preflight's own choice."""
    varied: Sequence[str]
    """The axes to try at other sizes."""
    alternatives: Sequence[Mapping[str, Any]]
    """Other values for the fields of `Choice`, should the first fail."""
    has_lists: bool
    """Whether the number of some inputs is preflight's own choice."""
    has_square: bool
    has_optional: bool
    only_optional: Sequence[str]
    """The axes, of preflight's choice, that only optional inputs have."""
    left_out: Sequence[str]
    """The optional inputs of `forward` that it has no value for."""
    is_named: bool
    """Whether annotations gave the axes their names."""

    def make(self, session: Session, choice: Choice) -> tuple[list[Any], dict[str, Any]]: ...


def entry_of(subject: Subject) -> Callable[..., Any]:
    """The function that takes the inputs. Its first parameter is the model."""
    if subject.loss is None:
        forward = subject.inner.forward
        if inspect.ismethod(forward):
            return forward.__func__
        return lambda model, *inputs: None
    return subject.loss


def contract_for(entry: Any) -> Contract:
    """The contract of any callable, without what is already bound."""
    if isinstance(entry, partial):
        return _without(contract_for(entry.func), len(entry.args), entry.keywords)
    if not inspect.isroutine(entry):
        return contract_for(entry.forward if isinstance(entry, nn.Module) else entry.__call__)
    contract = contract_of(entry, warn=False)
    return _without(contract, 1, ()) if inspect.ismethod(entry) else contract


def _without(contract: Contract, leading: int, names: Container[str]) -> Contract:
    kept = tuple(field for field in contract.parameters[leading:] if field.name not in names)
    parameters = [contract.signature.parameters[field.name] for field in kept]
    signature = contract.signature.replace(parameters=parameters)
    return replace(contract, signature=signature, parameters=kept, instance=None)


def left_out(contract: Contract, given: Container[str]) -> list[str]:
    """Return the parameters that default to None, may be tensors, and are not given."""
    return [
        field.name
        for field in contract.parameters[1:]
        if field.default is None and field.name not in given
        if any(map(_may_be_tensor, walk(field.hint)))
    ]


def _may_be_tensor(hint: Hint) -> bool:
    is_plain = isinstance(hint, ClassHint) and any(issubclass(c, Tensor) for c in hint.classes)
    return is_plain or isinstance(hint, TensorHint | Unchecked)


def check_sizes(sizes: Mapping[str, Any], axes: Sequence[str], where: str) -> None:
    for name, size in sizes.items():
        if name not in axes:
            known = [axis for axis in axes if axis.isidentifier()]
            has = f"They have: {', '.join(known)}." if known else "They have no named axis."
            raise InputError(f"the inputs of {where} have no axis {name!r}. {has}")
        if not is_size(size) or not 1 <= size <= LARGEST_SIZE:
            raise InputError(
                f"{name}={size!r} is not a size. Give a whole number from 1 to {LARGEST_SIZE:,}."
            )


def hinted_tensors(hint: Hint, value: Any) -> Iterator[tuple[Tensor, TensorHint]]:
    """Each tensor within `value` that the hint gives a type."""
    pairs: Any = ()
    if isinstance(hint, TensorHint) and isinstance(value, Tensor):
        if hint.tensor_type.shape.admits_rank(value.dim()):
            yield value, hint
    elif isinstance(hint, UnionHint):
        pairs = [(part, value) for part in reversed(hint.alternatives) if has_tensor_type(part)]
    elif isinstance(hint, TupleHint) and isinstance(value, tuple | list):
        pairs = zip(hint.items, value, strict=False)
    elif isinstance(hint, EachHint) and isinstance(value, tuple | list):
        pairs = [(hint.item, item) for item in value]
    elif isinstance(hint, MappingHint) and isinstance(value, Mapping):
        pairs = [(hint.value, item) for item in value.values()]
    elif isinstance(hint, RecordHint):
        members = value if isinstance(value, Mapping) else {}
        pairs = [(f.hint, members.get(f.name, getattr(value, f.name, None))) for f in hint.fields]
    for part, item in pairs:
        yield from hinted_tensors(part, item)


def map_inputs(function: Callable[[Tensor], Tensor], values: Sequence[Any]) -> list[Any]:
    return [v if isinstance(v, nn.Module) else map_tensors(function, v) for v in values]


def floating_dtype(model: nn.Module) -> torch.dtype:
    dtypes = (p.dtype for p in model.parameters() if p.dtype.is_floating_point)
    return next(dtypes, torch.get_default_dtype())
