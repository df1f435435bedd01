"""Looking up parts of torch that a version may lack."""

import pkgutil
import sys
from typing import Any

import torch


class UnsupportedTorchError(RuntimeError):
    """One feature of shapesafe needs something that the installed torch lacks."""

    @classmethod
    def lacking(cls, needed: str, feature: str) -> "UnsupportedTorchError":
        return cls(
            f"{feature} needs {needed}, which torch {torch.__version__} lacks. The rest of "
            "shapesafe works without it. Upgrade shapesafe, or use a torch that its docs list "
            "as tested."
        )


def find(path: str) -> Any:
    """The object at a dotted path such as `torch._C._foo`, or None if this torch has none."""
    try:
        return pkgutil.resolve_name(path)
    except (AttributeError, ImportError):
        return None


def require(path: str, feature: str) -> Any:
    """As `find`, but raises `UnsupportedTorchError`. Call it when the feature is used."""
    if (found := find(path)) is None:
        raise UnsupportedTorchError.lacking(path, feature)
    return found


def function(path: str, feature: str) -> Any:
    """The function at `path`, or one that raises `UnsupportedTorchError`. Safe at import time."""
    return find(path) or (lambda *args, **kwargs: require(path, feature)(*args, **kwargs))


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` without the import: nothing is an instance of a class never imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
