"""Operators that torch has only under private names, or that fail in some versions."""

from collections.abc import Sequence

import torch
from torch import Tensor


def copy_each(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """`copy_` for each pair, in few kernel launches."""
    torch._foreach_copy_(list(targets), list(sources))


def default_device() -> torch.device:
    try:
        return torch.get_default_device()
    except AttributeError:  # in torch 2.6, after `set_default_device(None)`
        return torch.device("cpu")


def stored_entries(tensor: Tensor) -> list[Tensor]:
    """The indices and values of a sparse COO tensor, also if it is not coalesced."""
    return [tensor._indices(), tensor._values()]
