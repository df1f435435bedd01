"""How far a run has come within its epoch, and how far it has to go."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from shapesafe.training.reports.means import Means
from shapesafe.training.settings import Settings

_MOST_UNSAVED_STEPS = 1000


@dataclass
class Position:
    in_epoch: bool = False
    """Whether `on_epoch_begin` has been called, and `on_epoch_end` has not."""
    batches: int = 0
    """How many of this epoch's batches have been trained on."""
    means: Means = field(default_factory=Means)
    """The metrics since they were last logged."""
    validated: int = 0
    """The step of the last validation."""


def last_step(
    settings: Settings, length: int | None, epoch: int, step: int, batches: int
) -> int | None:
    """The step at which the run will end, with `length` batches in an epoch, if that is known."""
    if length is None or settings.epochs is None:
        return settings.steps
    per_epoch = -(-length // settings.accumulate)
    done = -(-batches // settings.accumulate)
    by_epochs = step + max((settings.epochs - epoch) * per_epoch - done, 0)
    return by_epochs if settings.steps is None else min(by_epochs, settings.steps)


def interval_without_epochs(settings: Settings, lengths: Sequence[int | None]) -> int | None:
    """How often to save in the first epoch, if the run may end before it does.

    `lengths` are each process's number of batches in an epoch.
    """
    steps, longest = settings.steps, max(length or 0 for length in lengths)
    if None not in lengths and (steps is None or longest <= steps * settings.accumulate):
        return None
    return _MOST_UNSAVED_STEPS if steps is None else min(_MOST_UNSAVED_STEPS, steps // 10 or 1)
