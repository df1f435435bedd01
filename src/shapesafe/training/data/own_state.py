"""Data that has `state_dict` and `load_state_dict`."""

import warnings
from typing import Any

from torch import nn

from shapesafe.training.checkpoints.errors import CheckpointError
from shapesafe.training.checkpoints.values import copy_of


def has_state(owner: object) -> bool:
    """Whether it has both methods, and is no module, whose state would be its weights."""
    methods = (getattr(type(owner), name, None) for name in ("state_dict", "load_state_dict"))
    return all(map(callable, methods)) and not isinstance(owner, nn.Module)


def state_of(owner: Any) -> list[Any]:
    """A copy of its state as the one item of a list, which is empty if it cannot be saved."""
    try:
        return [copy_of(owner.state_dict())]
    except (CheckpointError, NotImplementedError) as error:
        warnings.warn(
            f"the state_dict of {type(owner).__name__} is left out of the checkpoint: {error}",
            stacklevel=1,
        )
        return []


def load_state(owner: Any, state: list[Any]) -> None:
    for each in state:
        owner.load_state_dict(copy_of(each))
