"""The failures that any value of the same type would have had, such as `len(loss.item())`."""

import re
from pickle import UnpicklingError
from typing import Final

from torch import Tensor

from shapesafe.dryrun.script.made_up import MadeUpNumber

# Python's own words. A library's may be about our subclass, and not about the type.
_MISUSE: Final = re.compile(
    r"is not JSON serializable|object is not (iterable|subscriptable|callable)|has no len\(\)"
    r"|unsupported operand type|can only concatenate|Unknown format code|unsupported format string"
    r"|cannot be interpreted as an integer|cannot unpack non-iterable|indices must be integers"
)
_OUR_TYPES: Final = re.compile(r"MadeUp_|FakeTensor")


def is_misuse(error: BaseException) -> bool:
    if isinstance(error, AttributeError):
        return isinstance(error.obj, MadeUpNumber) or (
            isinstance(error.obj, Tensor) and not hasattr(Tensor, error.name or "")
        )
    if isinstance(error, UnpicklingError):
        return "Unsupported global" in str(error) and "shapesafe" not in str(error)
    text = str(error)
    if type(error) is IndexError:
        return text.startswith("Replacement index")
    is_pythons = type(error) in (TypeError, ValueError) and "NoneType" not in text
    return bool(is_pythons and _OUR_TYPES.search(text) and _MISUSE.search(text))


def with_real_types(text: str) -> str:
    return text.replace("MadeUp_", "").replace("FakeTensor", "Tensor")
