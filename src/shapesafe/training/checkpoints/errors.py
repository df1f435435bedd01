"""What can go wrong with a checkpoint. Each error is also the built-in that one would expect."""

from shapesafe.params import ParameterMismatchError


class CheckpointError(Exception):
    """A checkpoint could not be saved or loaded. Nothing was changed."""


class CheckpointIOError(CheckpointError, OSError):
    """The file system refused."""


class CheckpointNotFoundError(CheckpointError, FileNotFoundError):
    """There is no such file."""


class CheckpointMismatchError(CheckpointError, ParameterMismatchError):
    """The checkpoint is whole, but belongs to another model or optimizer."""
