"""Puts back whatever a run changed: the model's attributes, random generators, torch's settings."""

import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, Final, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from shapesafe.dryrun.fake import internals
from shapesafe.dryrun.fake.cuda import replaced
from shapesafe.dryrun.sites import Owner, owner_of

_MOST_ITEMS: Final = 10_000
"""A longer container is data, such as a vocabulary: it is restored but not searched."""
_MOST_ARRAY_BYTES: Final = 1 << 24
_ATOMS: Final = frozenset({bool, int, float, str, bytes, type(None), type, FunctionType})
_CONTAINERS: Final = (OrderedDict, dict, list, set, deque)

_SETTINGS: Final[tuple[tuple[Callable[[], Any], Callable[[Any], object]], ...]] = (
    (torch.get_rng_state, torch.set_rng_state),
    (random.getstate, random.setstate),
    (np.random.get_state, np.random.set_state),
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
)


@contextmanager
def global_state_kept() -> Iterator[None]:
    with ExitStack() as stack:
        for read, write in _SETTINGS:
            stack.callback(write, read())
        # Nothing fake draws from a GPU's generator, so only seeding could change it.
        for name in ("manual_seed", "manual_seed_all"):
            stack.enter_context(replaced(torch.cuda, name, lambda seed: None))
        yield


def host_randomness() -> object:
    """Differs after Python or NumPy has drawn a random number."""
    _, key, position, *_ = np.random.get_state()
    return random.getstate(), bytes(key), position  # type: ignore[arg-type]


class Holding(NamedTuple):
    """The attribute of a module through which a tensor is reached."""

    owner: nn.Module
    attribute: str
    path: str
    """From the owner: `hidden[0].weight`."""


class Snapshot:
    """Shallow copies of every mutable thing reachable from some objects, to restore in place.

    In place, because the model may share a list with a hook or a closure.
    """

    def __init__(self) -> None:
        self.tensors: dict[int, tuple[Tensor, Holding | None]] = {}
        self.modules: list[nn.Module] = []
        self._seen: dict[int, object] = {}
        self._packages: set[str] = set()
        self._contents: list[tuple[Any, list[Any]]] = []
        self._undo: list[Callable[[], object]] = []

    def __contains__(self, value: object) -> bool:
        return id(value) in self._seen

    def add(self, root: object) -> None:
        pending: deque[tuple[object, Holding | None]] = deque([(root, None)])
        while pending:
            value, holding = pending.popleft()
            if type(value) not in _ATOMS and id(value) not in self._seen:
                self._seen[id(value)] = value
                pending.extend(self._visit(value, holding))

    def add_captured(self, function: object) -> None:
        """Add the modules and generators that a function can reach, but not its own logs."""
        for value in _captured(function, set()):
            if isinstance(value, nn.Module | Tensor) or _generator_state(value) is not None:
                self.add(value)

    def restore(self) -> None:
        for container, items in self._contents:
            if not (items or container):
                continue
            now = _items(container)
            if len(now) != len(items) or any(a is not b for a, b in zip(now, items, strict=True)):
                _refill(container, items)
        for undo in self._undo:
            undo()

    def _visit(
        self, value: Any, holding: Holding | None
    ) -> Iterator[tuple[object, Holding | None]]:
        def within(suffix: str) -> Holding | None:
            return holding and holding._replace(path=holding.path + suffix)

        if isinstance(value, Tensor):
            self.tensors[id(value)] = value, holding
        elif isinstance(value, nn.Module):
            yield from self._visit_module(value, holding)
        elif isinstance(value, (*_CONTAINERS, tuple)):
            if not isinstance(value, tuple):
                self._contents.append((value, _items(value)))
            if 0 < len(value) <= _MOST_ITEMS:
                pairs = dict.items(value) if isinstance(value, dict) else enumerate(value)
                yield from ((v, within(f"[{k!r}]")) for k, v in pairs if type(v) not in _ATOMS)
        elif (undo := _generator_state(value) or _array_state(value)) is not None:
            self._undo.append(undo)
        elif self._is_part_of_model(type(value)) and hasattr(value, "__dict__"):
            self._contents.append((vars(value), _items(vars(value))))
            yield from ((item, within(f".{name}")) for name, item in vars(value).items())

    def _visit_module(
        self, module: nn.Module, holding: Holding | None
    ) -> Iterator[tuple[object, Holding | None]]:
        self.modules.append(module)
        self._packages.add(type(module).__module__.partition(".")[0])
        self._contents.append((vars(module), _items(vars(module))))
        if isinstance(module, nn.modules.lazy.LazyModuleMixin):  # It becomes another class.
            self._undo.append(partial(setattr, module, "__class__", type(module)))

        if isinstance(module, torch.jit.ScriptModule):  # Its attributes live in C++.
            attributes = internals.script_attributes(module)
            self._undo += [partial(setattr, module, *pair) for pair in attributes.items()]
            yield from ((value, None) for value in attributes.values())

        def under(name: str) -> Holding:
            if holding is None:
                return Holding(module, name, name)
            return holding._replace(path=f"{holding.path}.{name}")

        # What is registered comes first, so that an alias in a plain list is not held against it.
        for name, child in module.named_children():
            yield child, holding and under(name)
        for name, item in vars(module).items():
            if name in ("_parameters", "_buffers") and isinstance(item, dict):
                self._contents.append((item, _items(item)))
                yield from ((tensor, under(key)) for key, tensor in item.items())
            elif type(item) not in _ATOMS:
                yield item, under(name)

    def _is_part_of_model(self, cls: type) -> bool:
        """Not a logger, a queue or a connection, which other threads may be changing."""
        package = cls.__module__.partition(".")[0]
        if cls is SimpleNamespace or (package in self._packages and package != "torch"):
            return True
        if package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        return file is None or owner_of(file) is Owner.USER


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


def _generator_state(value: object) -> Callable[[], object] | None:
    if isinstance(value, torch.Generator):
        return partial(value.set_state, value.get_state())
    if isinstance(value, np.random.RandomState):
        return partial(value.set_state, value.get_state())
    if isinstance(value, np.random.Generator):
        return partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return partial(value.setstate, value.getstate())
    return None


def _array_state(value: object) -> Callable[[], object] | None:
    if type(value) is np.ndarray and value.flags.writeable and value.nbytes <= _MOST_ARRAY_BYTES:
        return partial(np.copyto, value, value.copy())
    return None


def _captured(value: Any, seen: set[int]) -> Iterator[object]:
    """A function's closure, defaults and the globals that it names, and so on for the user's."""
    if id(value) in seen or (type(value) in _ATOMS and type(value) is not FunctionType):
        return
    seen.add(id(value))
    yield value
    parts: list[object] = []
    if isinstance(value, partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, MethodType):
        parts = [value.__func__, value.__self__, *getattr(value.__self__, "__dict__", {}).values()]
    elif isinstance(value, FunctionType):
        parts = [getattr(value, "__wrapped__", None), *(value.__defaults__ or ())]
        if owner_of(value.__code__.co_filename) is not Owner.LIBRARY:
            parts += _cell_contents(value)
        if owner_of(value.__code__.co_filename) is Owner.USER:
            parts += [value.__globals__.get(name) for name in value.__code__.co_names]
    elif isinstance(value, list | tuple | dict) and len(value) <= _MOST_ITEMS:
        parts = list(value.values() if isinstance(value, dict) else value)
    for part in parts:
        yield from _captured(part, seen)


def _cell_contents(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            continue
