"""Hints with no tensor in them, which `isinstance` or beartype decides."""

import random
import sys
import warnings
from collections.abc import Callable
from functools import cache, partial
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
        beartype_accepts(hint, None)
    return hint


def beartype_accepts(hint: BeartypeHint, value: object) -> bool:
    if is_dynamo_compiling():  # beartype would break the graph
        return True
    return _beartype()(value, hint.annotation)


@cache
def _beartype() -> Callable[[object, Any], bool]:
    """beartype's `is_bearable`, made to look at the first item of a sequence.

    Sampling at random would draw from the user's `random`, and make verdicts vary.
    """
    import beartype
    from beartype.door import is_bearable

    frozen = getattr(beartype, "FrozenDict", None) or vars(beartype)["BeartypeHintOverrides"]
    wider = frozen(
        {
            int: int | torch.SymInt,
            float: float | int | torch.SymFloat | torch.SymInt,
            complex: complex | float | int,
        }
    )
    if hasattr(beartype.BeartypeConf, "is_random"):
        return partial(
            is_bearable, conf=beartype.BeartypeConf(hint_overrides=wider, is_random=False)
        )
    # Before 0.23 there is no option, and a check keeps the generator that it was compiled with.
    compilers = (
        sys.modules.get(f"beartype._check.code.{name}") for name in ("codemain", "codemake")
    )
    names = next(vars(module) for module in compilers if hasattr(module, "getrandbits"))
    settings = beartype.BeartypeConf(hint_overrides=wider)

    def with_first_item(value: object, annotation: Any) -> bool:
        names["getrandbits"] = lambda bits: 0
        try:
            return is_bearable(value, annotation, conf=settings)
        finally:
            names["getrandbits"] = random.getrandbits

    return with_first_item
