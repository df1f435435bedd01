"""Keeps the first release's paths of public names, which imports and pickles use."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    **{
        f"shapesafe.dryrun.{name}": f"shapesafe.dryrun.model.{name}"
        for name in ("api", "footprint", "report", "table")
    },
    "shapesafe.training.finite": "shapesafe.training.step.finite",
    "shapesafe.training.regularizers": "shapesafe.training.callbacks.regularizers",
    "shapesafe.training.stopping": "shapesafe.training.callbacks.stopping",
}


class MovedModules:
    """The last finder on `sys.meta_path`, so it is asked only for what is not there."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_MOVED[module.__name__])
