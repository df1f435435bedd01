"""Working under `torch.compile` and `torch.export`, without importing Dynamo."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from shapesafe.torch_compat.probes import find, is_instance

F = TypeVar("F", bound=Callable[..., Any])

# The public one imports Dynamo at once, which takes seconds.
_disable_dynamo = find("torch._compile._disable_dynamo") or torch.compiler.disable


def untraced(fn: F) -> F:
    """Makes `fn` a plain graph break within `torch.compile`, which cannot trace our bookkeeping."""
    opaque = _disable_dynamo(fn)

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (opaque if "torch._dynamo" in sys.modules else fn)(*args, **kwargs)

    return cast(F, call)


def run_while_tracing(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the seconds that importing Dynamo takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def surely(condition: bool | torch.SymBool) -> bool:
    """False for a condition on a size that depends on data, which tracing cannot decide."""
    if not is_dynamo_compiling() and not isinstance(condition, torch.SymBool):
        return bool(condition)
    if _has_guard_or_false():
        from torch.fx.experimental.symbolic_shapes import guard_or_false

        return guard_or_false(condition)
    if not is_dynamo_compiling():
        return _guard_if_known(condition)
    # Dynamo shows a symbol only to a `comptime` function, and that returns nothing.
    from torch._dynamo.comptime import comptime

    comptime(_decide)
    return _decided()


@run_while_tracing
def _has_guard_or_false() -> bool:
    return find("torch.fx.experimental.symbolic_shapes.guard_or_false") is not None


def _guard_if_known(condition: Any) -> bool:
    return (not isinstance(condition, torch.SymBool) or condition.node.has_hint()) and bool(
        condition
    )


_decisions: list[bool] = []  # Dynamo compiles on one thread at a time.


def _decide(context: Any) -> None:
    condition = context.get_local("condition")
    is_constant = condition.is_python_constant()
    value = condition.as_python_constant() if is_constant else condition.as_fake()
    _decisions.append(_guard_if_known(value))


@run_while_tracing
def _decided() -> bool:
    return _decisions.pop()


def is_fake(tensor: Tensor) -> bool:
    """Whether it has no data and stands for a tensor that has: preflight's kind, or torch's."""
    stand_in: bool = getattr(type(tensor), "is_stand_in", False)
    return stand_in or is_instance(tensor, "torch._subclasses.fake_tensor", "FakeTensor")


def register_container(
    cls: type, flatten: Callable[[Any], Any], unflatten: Callable[[Any, Any], Any]
) -> None:
    """Lets `torch.func` and `torch.compile` look inside instances of `cls`."""
    if register := find("torch.utils._pytree.register_pytree_node"):
        register(cls, flatten, unflatten)
