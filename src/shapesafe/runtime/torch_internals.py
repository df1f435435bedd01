"""The private and experimental parts of torch that the runtime checks lean on."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

F = TypeVar("F", bound=Callable[..., Any])


def run_while_tracing(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the seconds that importing Dynamo takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def surely(condition: bool | torch.SymBool) -> bool:
    """False for a condition on a size that depends on data, which tracing cannot decide."""
    if is_dynamo_compiling() or isinstance(condition, torch.SymBool):
        from torch.fx.experimental.symbolic_shapes import guard_or_false

        return guard_or_false(condition)
    return bool(condition)


def is_vmapped(tensor: torch.Tensor) -> bool:
    return torch._C._functorch.is_batchedtensor(tensor)
