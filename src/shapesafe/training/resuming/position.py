"""How far a run has come within its epoch, and how far it has to go."""

from dataclasses import dataclass, field

from shapesafe.training.reports.means import Means
from shapesafe.training.settings import Settings


@dataclass
class Position:
    in_epoch: bool = False
    """Whether `on_epoch_begin` has been called, and `on_epoch_end` has not."""
    batches: int = 0
    """How many of this epoch's batches have been trained on."""
    means: Means = field(default_factory=Means)
    """The metrics since the last report."""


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
