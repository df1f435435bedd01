"""The training loop, its callbacks, checkpoints, and training in more than one process."""

from shapesafe.training.callbacks.regularizers import Constraint, max_norm, penalize
from shapesafe.training.callbacks.stopping import EarlyStopping
from shapesafe.training.checkpoints import (
    CheckpointError,
    load_checkpoint,
    read_config,
    save_checkpoint,
)
from shapesafe.training.data.split import split_data
from shapesafe.training.entry import train
from shapesafe.training.run import Callback, Run
from shapesafe.training.step.finite import NonFiniteLossError

__all__ = [
    "Callback",
    "CheckpointError",
    "Constraint",
    "EarlyStopping",
    "NonFiniteLossError",
    "Run",
    "load_checkpoint",
    "max_norm",
    "penalize",
    "read_config",
    "save_checkpoint",
    "split_data",
    "train",
]
