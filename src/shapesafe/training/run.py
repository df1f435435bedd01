"""The live state of a training run, and the callbacks that may read and change it."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from torch import nn

from shapesafe.optim import OptimizerState, Options

O = TypeVar("O", bound=Options)  # noqa: E741
M = TypeVar("M", bound=nn.Module)


@dataclass(eq=False, repr=False, slots=True)
class Run(Generic[O, M]):
    """What `train` returns, and what each callback gets while it runs."""

    model: M
    optimizer: OptimizerState[O, M]
    epoch: int = 0
    """The number of finished epochs, which is the index of the current one."""
    step: int = 0
    """The number of updates made."""
    batch: Any = None
    """The current batch, on its device. `on_batch_begin` may replace it."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The loss and each entry of `aux` in the last step."""
    history: dict[str, list[float]] = field(default_factory=dict)
    """For each metric, and each "val_" metric, its mean at every report."""
    rank: int = 0
    """This process's number under torchrun. Let only rank 0 print or write."""
    stopped: bool = False
    reported: dict[str, float] = field(default_factory=dict)
    """The means that the last report added to `history`."""

    @property
    def lr(self) -> float:
        """The present learning rate. Setting it keeps the ratios between the groups."""
        return self.optimizer.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        self.optimizer.set_lr(lr)

    def stop(self) -> None:
        """End the run once the step in progress, if any, is done."""
        self.stopped = True

    def __repr__(self) -> str:
        last = "".join(f", {name}={means[-1]:.4g}" for name, means in self.history.items() if means)
        return f"Run({type(self.model).__name__}, epoch={self.epoch}, step={self.step}{last})"


class Callback:
    """Override any of the hooks. Each gets the live `Run` and may change it.

    A callback with `state_dict` and `load_state_dict` is saved in the run's checkpoint.
    """

    def on_train_begin(self, run: Run[Any, Any]) -> None: ...

    def on_epoch_begin(self, run: Run[Any, Any]) -> None: ...

    def on_batch_begin(self, run: Run[Any, Any]) -> None: ...

    def on_batch_end(self, run: Run[Any, Any]) -> None:
        """After the update, or, while gradients accumulate, after the backward pass."""

    def on_report(self, run: Run[Any, Any]) -> None:
        """After `run.history` got new means: those of training, of validation, or of both."""

    def on_epoch_end(self, run: Run[Any, Any]) -> None: ...

    def on_train_end(self, run: Run[Any, Any]) -> None: ...
