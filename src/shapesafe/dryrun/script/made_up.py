"""Numbers and arrays that stand for values which a dry run does not have.

A made-up number is a subclass of its plain type, and so is all arithmetic on it. A made-up array is
a plain one that is listed here.
"""

import math
import operator
import weakref
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any, Final

import numpy as np

_SAMPLE: Final = 4
_BINARY: Final = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS: Final = ("lt", "le", "gt", "ge", "eq", "ne")
_UNARY: Final = (operator.neg, abs, round, math.floor, math.ceil, math.trunc)

questions = [0]
"""How many truth values have been taken from made-up values."""
reads = [0]
"""How many times made-up values have come into Python."""
_arrays: "weakref.WeakValueDictionary[int, np.ndarray[Any, Any]]" = weakref.WeakValueDictionary()


class MadeUpNumber:
    plain_type: type
    choices: range | None = None
    """For an index, the range of the operator that gave it."""

    def plain(self) -> Any:
        if self.plain_type in (int, float):
            return getattr(self.plain_type, f"__{self.plain_type.__name__}__")(self)
        return np.asarray(self)[()]

    def __reduce_ex__(self, protocol: Any) -> Any:
        plain = self.plain()
        # NumPy's own scalars are refused by `torch.load`, and so must these be.
        return (made_up, (plain,)) if self.plain_type in (int, float) else plain.__reduce__()

    def __deepcopy__(self, memo: object) -> "MadeUpNumber":
        return self

    def __hash__(self) -> int:
        return hash(self.plain())

    def __bool__(self) -> bool:
        questions[0] += 1
        return bool(self.plain())

    def __repr__(self) -> str:
        return repr(self.plain())


def plain(value: Any) -> Any:
    return value.plain() if isinstance(value, MadeUpNumber) else value


def _comparison(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def method(self: MadeUpNumber, other: object) -> Any:
        if not isinstance(other, int | float | np.number):
            return NotImplemented
        questions[0] += 1
        return function(self.plain(), plain(other))

    return method


def _arithmetic(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: MadeUpNumber, *others: object) -> Any:
        if not all(isinstance(other, int | float | np.number | None) for other in others):
            return NotImplemented
        operands = [plain(number) for number in (self, *others)]
        try:
            result = function(*(reversed(operands) if is_reflected else operands))
        except ArithmeticError:
            if not is_reflected and others and type(others[0]) in (int, float) and not others[0]:
                raise  # The divisor is real.
            result = 0.5
        return made_up(result.real)

    return method


def _subclass(base: type) -> type:
    members: dict[str, object] = {"plain_type": base, "__module__": __name__}
    members |= {name: vars(MadeUpNumber)[name] for name in vars(MadeUpNumber) if name in _SPECIAL}
    for name in _COMPARISONS:
        members[f"__{name}__"] = _comparison(getattr(operator, name))
    for name in _BINARY:
        members[f"__{name}__"] = _arithmetic(getattr(operator, name))
        members[f"__r{name}__"] = _arithmetic(getattr(operator, name), is_reflected=True)
    for function in _UNARY:
        members[f"__{function.__name__}__"] = _arithmetic(function)
    # NumPy reads a scalar subclass's dtype from its first base.
    return type(f"MadeUp_{base.__name__}", (base, MadeUpNumber), members)


_SPECIAL: Final = (
    "__reduce_ex__",
    "__deepcopy__",
    "__hash__",
    "__bool__",
    "__repr__",
)
SUBCLASSES: Final = {
    base: _subclass(base) for base in (float, int, np.float64, np.float32, np.int64)
}
MARKABLE: Final = frozenset({*SUBCLASSES, np.ndarray})


def made_up(value: Any) -> Any:
    """The same number or array, marked. Other values cannot be."""
    if type(value) is np.ndarray:
        _arrays[id(value)] = value
    elif type(value) in SUBCLASSES:
        return SUBCLASSES[type(value)](value)
    return value


def is_made_up_array(value: object) -> bool:
    while isinstance(value, np.ndarray):
        if _arrays.get(id(value)) is value:
            return True
        value = value.base
    return False


def holds_made_up(
    value: object, is_unknown_tensor: Callable[[object], bool], depth: int = 2
) -> bool:
    """Of a long container, only a few items at each end are looked at."""
    if isinstance(value, MadeUpNumber) or is_made_up_array(value) or is_unknown_tensor(value):
        return True
    if not depth or not isinstance(value, list | tuple | deque | dict):
        return False
    items: Any = dict.values(value) if isinstance(value, dict) else value
    ends = [*islice(items, _SAMPLE), *islice(reversed(items), _SAMPLE)]
    return any(holds_made_up(item, is_unknown_tensor, depth - 1) for item in ends)
