"""Inputs that imitate a real batch, also at other sizes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Final

import numpy as np
from torch import Tensor

from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.model.inputs import (
    Choice,
    InputError,
    OutOfDomain,
    check_sizes,
    contract_for,
    entry_of,
    hinted_tensors,
    left_out,
    map_inputs,
)
from shapesafe.dryrun.model.isolation.snapshot import Snapshot
from shapesafe.dryrun.model.subject import Subject
from shapesafe.dryrun.session import Session
from shapesafe.runtime.contract import Contract
from shapesafe.runtime.dims import dims_of
from shapesafe.runtime.hints import DimHint
from shapesafe.spec.expressions import argument_names, axis_names, evaluate
from shapesafe.spec.shapes import Named, Shape, Single, Symbolic
from shapesafe.torch_compat import containers
from shapesafe.torch_compat.containers import tensors_in

_LEADING: Final = "batch"
_Axes = dict[int, Single]
"""A tensor's axes that can change, by index."""


class Batch:
    chosen: Sequence[str] = ()
    alternatives: Sequence[Mapping[str, Any]] = ()
    only_optional: Sequence[str] = ()
    varied: Sequence[str]
    left_out: Sequence[str]
    has_optional = False
    has_lists = False
    has_square = False

    def __init__(self, subject: Subject, sizes: Mapping[str, int], spreads: bool = False) -> None:
        """With `spreads`, the batch is one dict of keyword arguments."""
        self._subject, self._spreads = subject, spreads
        self._as_given = Snapshot(apart_from=subject.snapshot.modules)
        self._as_given.add_batch(subject.batch)
        contract = contract_for(entry_of(subject))
        arguments = _bind(contract, subject, spreads)
        self.left_out = left_out(contract, arguments) if subject.loss is None else []
        leaves = list(_parts(subject.batch))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.dim()]
        self._axes: dict[int, _Axes] = {
            id(tensor): _named_axes(hint.tensor_type.shape, tensor)
            for field in contract.parameters
            for tensor, hint in hinted_tensors(field.hint, arguments.get(field.name))
        }
        pinned = {*dims_of(subject.inner, contract.owner)}
        pinned |= {field.name for field in contract.parameters if isinstance(field.hint, DimHint)}
        self._real = self._sizes_of(tensors)
        self.is_named = all(id(tensor) in self._axes for tensor in tensors)
        self.varied = [name for name in self._real if name not in pinned]
        if not self.is_named:
            self._vary_leading_axis(tensors, leaves)
        # A tensor within an object of some other class keeps its size, so the others must too.
        if any(hasattr(leaf, "__dict__") and not isinstance(leaf, Tensor) for leaf in leaves):
            self.varied = []
        check_sizes(sizes, list(self._real), contract.place.short_name)
        self.first = Choice({**self._real, **sizes})

    def _sizes_of(self, tensors: list[Tensor]) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for tensor in tensors:
            for index, axis in self._axes.get(id(tensor), {}).items():
                if isinstance(axis, Named):
                    sizes.setdefault(axis.name, tensor.size(index))
        return sizes

    def _vary_leading_axis(self, tensors: list[Tensor], leaves: list[object]) -> None:
        self.varied = []
        size = tensors[0].size(0)
        has_samples = any(_may_follow(leaf, size) for leaf in leaves)
        if has_samples or any(tensor.size(0) != size for tensor in tensors):
            return
        first_axes = (self._axes.get(id(tensor), {}).get(0) for tensor in tensors)
        name = next((axis.name for axis in first_axes if isinstance(axis, Named)), _LEADING)
        if self._real.setdefault(name, size) == size:
            self.varied = [name]
            self.has_square = len(tensors) > 1 and any(map(_is_square, tensors))
            for tensor in tensors:
                self._axes.setdefault(id(tensor), {})[0] = Named(name)

    def make(self, session: Session, choice: Choice) -> tuple[list[Any], dict[str, Any]]:
        def imitate(tensor: Tensor) -> Tensor:
            fake = session.fake_of(tensor)
            shape = list(fake.spec.shape)
            if choice.sizes != self._real:
                for index, axis in self._axes.get(id(tensor), {}).items():
                    shape[index] = _size(axis, choice.sizes, shape[index])
                if choice.square and _is_square(tensor):
                    shape[1] = shape[0]
            if tuple(shape) != fake.spec.shape:
                del session.fakes[id(tensor)]
                fake = session.allocate(Spec.dense(tuple(shape), fake.dtype, fake.spec.place))
                fake.block.origin = None
                return fake.requires_grad_(tensor.requires_grad)
            # Floats are the data, and other batches differ. Integers give structure.
            if fake.dtype.is_floating_point or choice.sizes != self._real:
                fake.block.values = None
            return fake

        self._as_given.restore()  # Each step gets a new batch, whatever the last did to its own.
        made = map_inputs(imitate, self._subject.batch)
        return ([], dict(made[0])) if self._spreads else (made, {})


def _parts(value: object) -> Iterator[object]:
    """Everything that is no container, and each plain list and tuple."""
    members = containers.members(value)
    if members is None or type(value) in (list, tuple):
        yield value
    for member in members.values() if members else ():
        yield from _parts(member)


def _may_follow(value: object, size: int) -> bool:
    """Whether it may hold an item for each sample, or be their count, and cannot be resized."""
    if type(value) is tuple:
        return len(value) == size and not tensors_in(value)
    return type(value) in (list, np.ndarray) or (type(value) is int and value == size)


def _is_square(tensor: Tensor) -> bool:
    """As a graph's adjacency matrix is, or the mask of a sequence that comes first."""
    return tensor.dim() == 2 and tensor.size(0) == tensor.size(1)


def aliased(batch: tuple[object, ...]) -> tuple[object, ...]:
    """Return the batch with other objects for its plain tensors, as `.to(device)` gives."""
    aliases: dict[int, Tensor] = {}

    def alias(tensor: Tensor) -> Tensor:
        if type(tensor) is not Tensor or vars(tensor):
            return tensor
        return aliases.setdefault(id(tensor), tensor.detach().requires_grad_(tensor.requires_grad))

    return tuple(map_inputs(alias, batch))


def readings(subject: Subject) -> list[bool]:
    """Return whether to spread the batch into keywords, and then any other way that binds.

    A lone dict is spread if its keys are parameters, or if only `**kwargs` can take it.
    """
    batch = subject.batch[0]
    if len(subject.batch) > 1 or not isinstance(batch, Mapping) or not batch:
        return [False]
    contract = contract_for(entry_of(subject))
    is_named = any(field.name in batch for field in contract.parameters[1:])
    ways = []
    for spreads in (True, False):
        with suppress(InputError):
            _bind(contract, subject, spreads)
            ways.append(spreads)
    if False in ways and not is_named:
        return [False]
    return ways or [is_named]


def _bind(contract: Contract, subject: Subject, spreads: bool) -> Mapping[str, Any]:
    keywords: Any = subject.batch[0] if spreads else {}
    try:
        args = () if spreads else subject.batch
        return contract.signature.bind(subject.inner, *args, **keywords).arguments
    except TypeError as error:
        form = "A loss is called as loss(model, *inputs)." if subject.loss else ""
        count = len(subject.batch)
        given = f"the keys {list(keywords)}" if spreads else f"{count} input{'s' * (count != 1)}"
        raise InputError(
            f"{contract.place.short_name} cannot take {given}: {error}. "
            f"{form or 'A dict is spread if its keys are the names of parameters.'}"
        ) from None


def _named_axes(shape: Shape, tensor: Tensor) -> _Axes:
    axes: _Axes = {
        index % tensor.dim(): axis
        for index, axis in shape.positions
        if isinstance(axis, Named | Symbolic) and not (axis.broadcast and tensor.size(index) == 1)
    }
    variadic = shape.variadic
    if (
        variadic
        and variadic.name
        and not variadic.broadcast
        and tensor.dim() > len(shape.positions)
    ):
        axes[len(shape.before)] = Named(variadic.name)
    return axes


def _size(axis: Single, sizes: Mapping[str, int], present: int) -> int:
    if isinstance(axis, Named):
        return sizes[axis.name]
    if not isinstance(axis, Symbolic) or not axis_names(axis.expression):
        return present
    if argument_names(axis.expression) or not sizes.keys() >= {*axis_names(axis.expression)}:
        raise OutOfDomain(f"the axis {axis.text!r} cannot be worked out")
    size = evaluate(axis.expression, sizes, {})
    if size < 1 or size != int(size):
        raise OutOfDomain(f"the axis {axis.text!r} comes to {size}")
    return int(size)
