"""Hints with no tensor in them, which `isinstance` or beartype decides."""

import warnings
from functools import cache
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from shapesafe.runtime.hints import BeartypeHint, ClassHint, Hint, Unchecked

# A size is a SymInt while a model is traced.
_WIDER: dict[type, tuple[type, ...]] = {
    bool: (bool, torch.SymBool),
    int: (int, torch.SymInt),
    float: (float, int, torch.SymFloat, torch.SymInt),
    complex: (complex, float, int),
}
_SCALARS = {type(None), str, *(cls for classes in _WIDER.values() for cls in classes)}


def class_hint(cls: type, text: str) -> Hint:
    if type(cls).__name__ == "tensortype":
        # `isinstance(x, torch.LongTensor)` is false on a GPU, which nobody means.
        return ClassHint((torch.Tensor,), text)
    try:
        isinstance(None, cls)
    except TypeError:  # a protocol that is for type checkers alone
        return Unchecked(text)
    return ClassHint(_WIDER.get(cls, (cls,)), text)


def is_scalar(hint: ClassHint) -> bool:
    return _SCALARS.issuperset(hint.classes)


def beartype_hint(annotation: Any, text: str) -> BeartypeHint:
    """Raises whatever beartype does for a hint that it cannot check."""
    hint = BeartypeHint(annotation, text)
    with warnings.catch_warnings(action="ignore"):  # it deprecates `typing.List` and the like
        bears(hint, None)
    return hint


def bears(hint: BeartypeHint, value: object) -> bool:
    if is_dynamo_compiling():  # beartype would break the graph
        return True
    is_bearable, settings = _beartype()
    return bool(is_bearable(value, hint.annotation, conf=settings))


@cache
def _beartype() -> tuple[Any, Any]:
    from beartype import BeartypeConf, FrozenDict
    from beartype.door import is_bearable

    wider = {
        int: int | torch.SymInt,
        float: float | int | torch.SymFloat | torch.SymInt,
        complex: complex | float | int,
    }
    # Sampling at random would draw from the user's `random`, and make verdicts vary.
    return is_bearable, BeartypeConf(hint_overrides=FrozenDict(wider), is_random=False)
