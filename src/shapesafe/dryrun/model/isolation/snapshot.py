"""Puts back what a run changed in the model, the batch, and what the loss and hooks can reach."""

import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CellType, FunctionType, SimpleNamespace
from typing import Any, Final
from weakref import ProxyTypes

import numpy as np
import torch
from torch import Tensor, nn

from shapesafe.dryrun.model.isolation.captures import captured
from shapesafe.dryrun.model.isolation.closures import is_filled
from shapesafe.dryrun.model.isolation.generators import (
    generator_state,
    has_generator_state,
    set_generator_state,
)
from shapesafe.dryrun.model.isolation.variables import holds_fakes
from shapesafe.dryrun.objects import attributes_of, is_users, packages_of, slots_of
from shapesafe.torch_compat import dryrun as internals
from shapesafe.torch_compat.containers import leaves

_MOST_ITEMS: Final = 10_000
"""A longer container is data, such as a vocabulary: it is restored but not searched."""
_MOST_ARRAY_BYTES: Final = 1 << 24
_ATOMS: Final = frozenset({bool, int, float, str, bytes, type(None), type, FunctionType})
_CONTAINERS: Final = (OrderedDict, dict, list, set, deque)


class Snapshot:
    """Shallow copies of every mutable thing reachable from some objects, to restore in place.

    In place, because the model may share a list with a hook or a closure.
    """

    def __init__(self, apart_from: Iterable[object] = ()) -> None:
        self.tensors: dict[int, Tensor] = {}
        self.modules: list[nn.Module] = []
        self._seen = {id(value): value for value in apart_from}
        self._packages: set[str] = set()
        self._contents: list[tuple[Any, list[Any]]] = []
        self._undo: list[Callable[[], object]] = []

    def __contains__(self, value: object) -> bool:
        return id(value) in self._seen

    def add(self, root: object) -> None:
        pending = deque([root])
        while pending:
            value = pending.popleft()
            if type(value) not in _ATOMS and id(value) not in self._seen:
                self._seen[id(value)] = value
                pending.extend(self._visit(value))

    def add_batch(self, batch: object) -> None:
        """An input may be of a library's class, as a batch of graphs is."""
        for leaf in leaves(batch):
            self._packages |= packages_of(type(leaf))
        self.add(batch)
        for leaf in leaves(batch):  # also within a mapping that is no dict
            self.add(leaf)

    def add_captured(self, function: object) -> None:
        """Add the state that a function can reach."""
        for value in captured(function):
            if isinstance(value, nn.Module | Tensor) or _generator_state(value) is not None:
                self.add(value)
            elif isinstance(value, CellType):
                self._undo.append(partial(_reset_if_fake, value, value.cell_contents))
            elif isinstance(value, _CONTAINERS):
                self._contents.append((value, _items(value)))
            elif undo := _array_state(value):
                self._undo.append(undo)
            elif isinstance(value, FunctionType) or is_users(type(value)):
                self._keep_attributes(value)
            else:
                self._keep_real(value)

    def add_alone(self, value: object, has_attributes: bool) -> None:
        """Add a container's items, a generator's state or an object's attributes, and no more."""
        if issubclass(type(value), _CONTAINERS):
            self._contents.append((value, _items(value)))
        elif has_attributes:
            self._keep_attributes(value)
        elif type(value) not in ProxyTypes and (
            undo := _generator_state(value) or _array_state(value)
        ):
            self._undo.append(undo)

    def restore(self) -> None:
        for container, items in self._contents:
            if not (items or container):
                continue
            now = _items(container)
            if len(now) != len(items) or any(a is not b for a, b in zip(now, items, strict=True)):
                _refill(container, items)
        for undo in self._undo:
            undo()

    def _visit(self, value: Any) -> Iterator[object]:
        if isinstance(value, Tensor):
            self.tensors[id(value)] = value
        elif isinstance(value, nn.Module):
            yield from self._visit_module(value)
        elif isinstance(value, (*_CONTAINERS, tuple)):
            if not isinstance(value, tuple):
                self._contents.append((value, _items(value)))
            if len(value) <= _MOST_ITEMS:
                yield from dict.values(value) if isinstance(value, dict) else value
        elif (undo := _generator_state(value) or _array_state(value)) is not None:
            self._undo.append(undo)
        elif self._is_part_of_model(type(value)):
            self._keep_attributes(value)
            yield from attributes_of(value).values()
        else:
            self._keep_real(value)

    def _keep_real(self, value: object) -> None:
        """A library's object may keep a tensor that it moved or computed, as a scheduler does."""
        is_pythons = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
        if not is_pythons and isinstance(table := getattr(value, "__dict__", None), dict):
            self._undo.append(partial(_reset_fakes, table, dict(table)))

    def _keep_attributes(self, value: object) -> None:
        if isinstance(table := getattr(value, "__dict__", None), dict):
            self._contents.append((table, _items(table)))
        slots = slots_of(value).items()
        self._undo += [partial(object.__setattr__, value, *slot) for slot in slots]

    def _visit_module(self, module: nn.Module) -> Iterator[object]:
        self.modules.append(module)
        self._packages.add(type(module).__module__.partition(".")[0])
        self._contents.append((vars(module), _items(vars(module))))
        if isinstance(module, nn.modules.lazy.LazyModuleMixin):  # It becomes another class.
            self._undo.append(partial(setattr, module, "__class__", type(module)))

        if isinstance(module, torch.jit.ScriptModule):  # Its attributes live in C++.
            attributes = internals.script_attributes(module)
            self._undo += [partial(setattr, module, *pair) for pair in attributes.items()]
            yield from attributes.values()
        yield from module.children()
        yield from vars(module).values()

    def _is_part_of_model(self, cls: type) -> bool:
        """Not a logger, a queue or a connection, which other threads may be changing."""
        is_related = not self._packages.isdisjoint(packages_of(cls))
        return cls is SimpleNamespace or is_related or is_users(cls)


def _reset_fakes(table: dict[str, object], before: dict[str, object]) -> None:
    for name, value in list(table.items()):
        if value is not before.get(name) and holds_fakes(value):
            if name in before:
                table[name] = before[name]
            else:
                del table[name]


def _reset_if_fake(cell: CellType, before: object) -> None:
    """A `nonlocal` running average would otherwise stay a tensor with no data."""
    if is_filled(cell) and holds_fakes(cell.cell_contents):
        cell.cell_contents = before


def _items(container: Any) -> list[Any]:
    if isinstance(container, dict):
        base = _base(container)
        return [*base.keys(container), *base.values(container)]
    return list(container)


def _refill(container: Any, items: list[Any]) -> None:
    base = _base(container)
    base.clear(container)
    if isinstance(container, dict):
        for key, value in zip(items, items[len(items) // 2 :], strict=False):
            base.__setitem__(container, key, value)
    elif isinstance(container, set):
        base.update(container, items)
    else:
        base.extend(container, items)


def _base(container: object) -> Any:
    """A subclass's own methods may refuse a change, or load what they list."""
    return next(cls for cls in _CONTAINERS if isinstance(container, cls))


def _generator_state(value: Any) -> Callable[[], object] | None:
    if has_generator_state(value) and value is not torch.default_generator:
        return partial(set_generator_state, value, generator_state(value))
    return None


def _array_state(value: object) -> Callable[[], object] | None:
    if type(value) is np.ndarray and value.flags.writeable and value.nbytes <= _MOST_ARRAY_BYTES:
        return partial(np.copyto, value, value.copy())
    return None
