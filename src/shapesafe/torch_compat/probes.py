"""Looking up parts of torch that a version may lack."""

import sys
from importlib import import_module
from typing import Any

import torch

from shapesafe.spec.errors import UnsupportedTorchError


def find(path: str) -> Any:
    """The object at a dotted path such as `torch._C._foo`, or None if this torch has none."""
    name, *attributes = path.split(".")
    found: Any = sys.modules[name]
    try:
        for attribute in attributes:
            name = f"{name}.{attribute}"
            found = getattr(found, attribute) if hasattr(found, attribute) else import_module(name)
    except ImportError:
        return None
    return found


def require(path: str, feature: str) -> Any:
    """As `find`, but raises `UnsupportedTorchError`. Call it when the feature is used."""
    if (found := find(path)) is None:
        raise UnsupportedTorchError(
            f"{feature} needs {path}, which torch {torch.__version__} lacks. The rest of shapesafe "
            "works without it. Upgrade shapesafe, or use a torch that its docs list as tested."
        )
    return found


def function(path: str, feature: str) -> Any:
    """The function at `path`, or one that raises `UnsupportedTorchError`. Safe at import time."""
    return find(path) or (lambda *args, **kwargs: require(path, feature)(*args, **kwargs))


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` without the import: nothing is an instance of a class never imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
