"""The paths of modules, and the attributes through which they hold tensors."""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any, Final, NamedTuple

from torch import Tensor, nn

from shapesafe.dryrun.objects import attributes_of, is_users, packages_of
from shapesafe.params import named_modules
from shapesafe.torch_compat import dryrun as internals

_MOST_ITEMS: Final = 10_000
"""A longer container is data, such as a vocabulary, and is not searched."""
_ATOMS: Final = frozenset({bool, int, float, str, bytes, type(None), type, FunctionType})


class Holding(NamedTuple):
    """The attribute of a module through which a tensor is reached."""

    owner: nn.Module
    attribute: str
    path: str
    """From the owner: `hidden[0].weight`."""


class Contents(NamedTuple):
    """What some modules hold, by the `id` of each tensor."""

    holdings: dict[int, tuple[Tensor, Holding]]
    registered: set[int]
    """Those that `parameters()` or `buffers()` gives."""

    def holding(self, tensor: Tensor) -> Holding | None:
        return self.holdings.get(id(tensor), (None, None))[1]


class ModuleTree:
    """Names modules from a given model, as it is now, or else from the outermost that are called.

    It keeps no module alive that it was not given.
    """

    def __init__(self, model: nn.Module | None = None) -> None:
        self._names: dict[int, tuple[weakref.ref[nn.Module], str]] = {}
        self._roots: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        self._given = None if model is None else _contents([model])
        if model is not None:
            self._add(model)

    def notice(self, module: nn.Module) -> None:
        """Take note of a module that is called from outside any other."""
        if self._given is None and module not in self:
            self._add(module)

    def _add(self, root: nn.Module) -> None:
        for name, module in reversed(list(named_modules(root))):
            self._roots.pop(id(module), None)
            self._names[id(module)] = weakref.ref(module), name
        self._roots[id(root)] = root

    def __contains__(self, module: object) -> bool:
        entry = self._names.get(id(module))
        return entry is not None and entry[0]() is module

    def name(self, module: object) -> str:
        """Return its path, which is empty for a root and for an unknown module."""
        return self._names[id(module)][1] if module in self else ""

    def contents(self) -> Contents:
        """Return the tensors of every root. With no given model this searches, which is slow."""
        return self._given or _contents(list(self._roots.values()))


def _contents(roots: list[nn.Module]) -> Contents:
    modules = [module for root in roots for module in root.modules()]
    tables = (table for module in modules for table in internals.tensor_tables(module))
    contents = Contents({}, {id(tensor) for table in tables for tensor in table.values()})
    packages = {type(module).__module__.partition(".")[0] for module in modules}
    seen: dict[int, object] = {}
    pending: deque[tuple[object, Holding | None]] = deque((root, None) for root in roots)
    while pending:
        value, holding = pending.popleft()
        if type(value) in _ATOMS or id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, nn.Module):
            pending.extend(_members(value, holding))
        elif holding is not None and isinstance(value, Tensor):
            contents.holdings[id(value)] = value, holding
        elif holding is not None:
            for suffix, item in _parts(value, packages):
                pending.append((item, holding._replace(path=holding.path + suffix)))
    return contents


def _members(module: nn.Module, holding: Holding | None) -> Iterator[tuple[object, Holding | None]]:
    def under(name: str) -> Holding:
        if holding is None:
            return Holding(module, name, name)
        return holding._replace(path=f"{holding.path}.{name}")

    # What is registered comes first, so that an alias in a plain list is not held against it.
    for name, child in module.named_children():
        yield child, holding and under(name)
    for table in (*internals.tensor_tables(module), vars(module)):
        for name, item in table.items():
            if type(item) not in _ATOMS and name not in internals.MODULE_TABLES:
                yield item, under(name)


def _parts(value: Any, packages: set[str]) -> Iterable[tuple[str, object]]:
    if isinstance(value, dict | list | tuple | set | deque):
        pairs = dict.items(value) if isinstance(value, dict) else enumerate(value)
        is_data = len(value) > _MOST_ITEMS
        return () if is_data else [(f"[{k!r}]", v) for k, v in pairs if type(v) not in _ATOMS]
    cls = type(value)
    if cls is SimpleNamespace or not packages.isdisjoint(packages_of(cls)) or is_users(cls):
        return [(f".{name}", item) for name, item in attributes_of(value).items()]
    return ()
