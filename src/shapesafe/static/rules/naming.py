"""Registering an operator under the several names that torch gives it."""

from collections.abc import Callable
from functools import wraps
from typing import Final

from shapesafe.static.rules.autocast import cast_operands
from shapesafe.static.rules.call import RULES, OperatorCall, R, Rule, apply_rule
from shapesafe.static.values import Value

_NUMPY_KEYWORDS: Final = {"axis": "dim", "keepdims": "keepdim"}


def function(names: str) -> Callable[[R], R]:
    """Register `torch.NAME` for each of these names, which spaces separate."""
    return _registrar(names, "torch")


def method(names: str) -> Callable[[R], R]:
    """Register `Tensor.NAME`."""
    return _registrar(names, "torch.Tensor")


def function_and_method(names: str) -> Callable[[R], R]:
    return _registrar(names, "torch", "torch.Tensor")


def _registrar(names: str, *owners: str) -> Callable[[R], R]:
    def register(implementation: R) -> R:
        dotted = (f"{owner}.{name}" for owner in owners for name in names.split())
        RULES.update(dict.fromkeys(dotted, _dispatched(implementation)))
        return implementation

    return register


def _dispatched(implementation: Rule) -> Rule:
    """Add what torch does before any operator runs: NumPy's keywords, and autocast."""

    @wraps(implementation)
    def dispatch(call: OperatorCall, /, *args: Value, **kwargs: Value) -> Value:
        if kwargs:
            kwargs = {_NUMPY_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
            if kwargs.get("out", ...) is None:
                del kwargs["out"]
        if call.autocast is not None:
            args, kwargs = cast_operands(call, short_name(call), args, kwargs)
        return apply_rule(implementation, call, args, kwargs)

    return dispatch


def short_name(call: OperatorCall) -> str:
    """The last word of the name that was called: `sum` for `torch.sum` and for `x.sum`."""
    return call.name.rpartition(".")[2]
