"""Operators that torch has only under private names."""

from collections.abc import Sequence

import torch
from torch import Tensor


def copy_each(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """`copy_` for each pair, in few kernel launches."""
    torch._foreach_copy_(list(targets), list(sources))


def stored_entries(tensor: Tensor) -> list[Tensor]:
    """The indices and values of a sparse COO tensor, also if it is not coalesced."""
    return [tensor._indices(), tensor._values()]
