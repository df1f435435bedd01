"""A row for a library that may be imported only while the session runs."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from shapesafe.dryrun.environment.patches import Row
from shapesafe.dryrun.fake.machine import Machine


def once_imported(name: str, rows_for: Callable[[ModuleType], list[Row]]) -> Row:
    """Return a row that applies `rows_for(module)` as soon as the module is there."""

    @contextmanager
    def row(machine: Machine) -> Iterator[None]:
        with ExitStack() as stack:

            def apply(module: ModuleType) -> None:
                for each in rows_for(module):
                    stack.enter_context(each(machine))

            if name in sys.modules:
                apply(sys.modules[name])
            else:
                finder = _Finder(name, apply)
                sys.meta_path.insert(0, finder)
                stack.callback(sys.meta_path.remove, finder)
            yield

    return row


class _Finder(MetaPathFinder):
    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self._name, self._then, self._is_searching = name, then, False

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self._then)
        return spec


class _Loader(Loader):
    def __init__(self, loader: Loader, then: Callable[[ModuleType], None]) -> None:
        self._loader, self._then = loader, then

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._then(module)
