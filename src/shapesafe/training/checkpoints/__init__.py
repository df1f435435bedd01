"""Typed checkpoints: one safetensors file, written atomically and verified before it is used."""

from shapesafe.training.checkpoints.checkpoint import (
    Checkpoint,
    load_checkpoint,
    read_config,
    save_checkpoint,
)
from shapesafe.training.checkpoints.errors import CheckpointError

__all__ = ["Checkpoint", "CheckpointError", "load_checkpoint", "read_config", "save_checkpoint"]
