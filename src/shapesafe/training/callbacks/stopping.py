"""Early stopping."""

import copy
import math
from typing import Any, Literal

from torch import Tensor

from shapesafe.params import unwrap
from shapesafe.torch_compat.sharding import is_sharded
from shapesafe.training.distributed.shards import shard_like
from shapesafe.training.run import Callback, Run


class EarlyStopping(Callback):
    """Stop when `monitor` has not improved by more than `min_delta` for `patience` reports.

    >>> callbacks = [EarlyStopping("val_accuracy", mode="max", patience=5, restore_best=True)]

    With `restore_best`, the run ends with the weights of the best report, a copy of which is
    kept on the CPU. `best` and `best_step` say which that was.
    """

    best: float
    best_step: int
    _weights: dict[str, Any]

    def __init__(
        self,
        monitor: str = "val_loss",
        *,
        patience: int = 3,
        min_delta: float = 0.0,
        mode: Literal["min", "max"] = "min",
        restore_best: bool = False,
    ) -> None:
        if mode not in ("min", "max"):
            raise ValueError(f"mode must be 'min' or 'max', got {mode!r}.")
        if patience < 1 or not min_delta >= 0:
            raise ValueError(
                "patience must be at least 1 and min_delta at least 0, "
                f"got {patience} and {min_delta}."
            )
        self.monitor, self.patience, self.min_delta = monitor, patience, min_delta
        self.mode, self.restore_best = mode, restore_best
        self._run: Run[Any, Any] | None = None
        self._reset()

    def on_train_begin(self, run: Run[Any, Any]) -> None:
        self._reset()
        self._run = run

    def on_report(self, run: Run[Any, Any]) -> None:
        if self.monitor not in run.history:
            hint = "" if "val_loss" in run.history else " The 'val_' metrics need validation=."
            raise ValueError(
                f"EarlyStopping monitors {self.monitor!r}, but the history has only "
                f"{', '.join(map(repr, run.history))}. Monitor one of these.{hint}"
            )
        value = run.history[self.monitor][-1]
        gain = self.best - value if self.mode == "min" else value - self.best
        if gain > self.min_delta:
            self.best, self.best_step, self._waited = value, run.step, 0
            if self.restore_best:
                state = unwrap(run.model).state_dict()
                self._weights = {name: _kept(value) for name, value in state.items()}
        else:
            self._waited += 1
            if self._waited >= self.patience:
                run.stop()

    def on_train_end(self, run: Run[Any, Any]) -> None:
        if self.restore_best and self._weights:
            model = unwrap(run.model)
            present = model.state_dict()
            present.update(
                {key: shard_like(kept, present[key]) for key, kept in self._weights.items()}
            )
            model.load_state_dict(present)

    def state_dict(self) -> dict[str, Any]:
        return {
            "monitor": self.monitor,
            "mode": self.mode,
            "best": self.best,
            "best_step": self.best_step,
            "waited": self._waited,
            "weights": self._weights,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._require_same_metric(state)
        self.best, self.best_step = state["best"], state["best_step"]
        self._waited, self._weights = state["waited"], state["weights"]
        if self._run is not None and self._waited >= self.patience:
            self._run.stop()  # as the run that it resumes did

    def _require_same_metric(self, state: dict[str, Any]) -> None:
        was = state.get("monitor", self.monitor), state.get("mode", self.mode)
        saved = f"{was[0]!r} with mode={was[1]!r}"
        is_same = was == (self.monitor, self.mode)
        if "monitor" not in state and self._run is not None and state["best_step"]:
            saved = "another metric"  # format 1 does not say which
            is_same = state["best"] in self._run.history.get(self.monitor, ())
        if not is_same:
            raise ValueError(
                f"the saved best is of {saved}, but EarlyStopping now monitors {self.monitor!r} "
                f"with mode={self.mode!r}. Monitor the same, or call load_checkpoint on the file "
                "and give train another path."
            )

    def _reset(self) -> None:
        self.best = math.inf if self.mode == "min" else -math.inf
        self.best_step, self._waited = 0, 0
        self._weights = {}


def _kept(value: object) -> object:
    if isinstance(value, Tensor):
        return value.clone() if is_sharded(value) else value.to("cpu", copy=True)
    return copy.deepcopy(value)
