"""Calls a function on a module as soon as the script has imported it."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeAlias

Adapters: TypeAlias = Mapping[str, Callable[[Any], None]]


class _Finder(MetaPathFinder):
    def __init__(self, adapters: Adapters) -> None:
        self._adapters = adapters

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in self._adapters:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (f.find_spec(fullname, path, target) for f in others)), None)
        if spec is not None and spec.loader is not None and not isinstance(spec.loader, type):
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                self._adapters[fullname](sys.modules.get(fullname, module))

            vars(spec.loader)["exec_module"] = exec_module
        return spec


@contextmanager
def adapting(adapters: Adapters) -> Iterator[None]:
    """What an adapter changes stays changed, as the process ends with the run."""
    for name in adapters.keys() & sys.modules.keys():
        adapters[name](sys.modules[name])
    sys.meta_path.insert(0, finder := _Finder(adapters))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
