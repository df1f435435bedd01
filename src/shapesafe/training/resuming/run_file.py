"""The checkpoint of a run: everything that its next step depends on."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from shapesafe.training.checkpoints import Checkpoint, CheckpointError
from shapesafe.training.checkpoints.atomic import scratch_folder
from shapesafe.training.checkpoints.file import saving
from shapesafe.training.checkpoints.sections import Stateful
from shapesafe.training.checkpoints.values import copy_of
from shapesafe.training.data.randomness import global_state, set_global_state
from shapesafe.training.data.source import Source
from shapesafe.training.distributed.world import World
from shapesafe.training.reports.means import Means
from shapesafe.training.resuming.position import Position
from shapesafe.training.resuming.replay import replay_changes, setup_of
from shapesafe.training.run import Run
from shapesafe.training.settings import Settings


@dataclass
class RunFile:
    path: Path
    run: Run[Any, Any]
    settings: Settings
    sources: Mapping[str, Source]
    device: torch.device
    world: World
    _saved: Checkpoint | None = field(default=None, init=False)
    _setup: dict[str, Any] = field(default_factory=dict, init=False)

    def open(self) -> Position:
        """Resume from the file if there is one, and say where the run stands."""
        self._setup = setup_of(self.run)
        if self.world.is_first:
            with saving(self.path), scratch_folder(self.path.resolve()):
                pass  # a folder that cannot be written to should not cost an epoch
        if not self.path.exists():
            return Position()
        self._saved = Checkpoint.read(self.path)
        state = self._saved.contents["run"]
        if state is None:
            raise CheckpointError(
                f"{self.path} was written by save_checkpoint, so it holds no run to resume, and "
                "train would overwrite it. Call load_checkpoint on it, and give train another path."
            )
        self._require_same_batches(state)
        self.restore({})
        for name, source in self.sources.items():
            if name in self._own(state)["data"]:
                source.load_state_dict(copy_of(self._own(state)["data"][name]))
        if len(state["processes"]) != self.world.size and self.world.is_first:
            warnings.warn(
                f"{self.path} was saved by {len(state['processes'])} processes and is resumed by "
                f"{self.world.size}, so random draws will differ from those of an unbroken run.",
                stacklevel=4,
            )
        return Position(state["in_epoch"], state["batches"], Means(dict(state["means"])))

    def restore(self, extra: Mapping[str, Stateful]) -> None:
        """Put the saved state into the run, and into those of `extra` that were saved."""
        if self._saved is None:
            return
        run, state = self.run, self._saved.contents["run"]
        if state["setup"] == self._setup:
            replay_changes(run, self._saved)
        known = {name: extra[name] for name in extra if name in self._saved.contents["extra"]}
        self._saved.load(run.model, run.optimizer, known)
        run.epoch, run.step, run.metrics = state["epoch"], state["step"], dict(state["metrics"])
        run.history = {name: _unpacked(values) for name, values in state["history"].items()}
        set_global_state(copy_of(self._own(state)["random"]), self.device)

    def close(self) -> None:
        """Let go of the file that was resumed from, which is about to be replaced."""
        self._saved = None

    def save(self, position: Position, extra: Mapping[str, Stateful]) -> None:
        run = self.run
        data = {name: source.state_dict() for name, source in self.sources.items()}
        own = {"random": global_state(self.device), "data": data, "batching": self._batching()}
        processes = self.world.gather(own)
        with self.world.together():
            checkpoint = Checkpoint.of(self.path, run.model, run.optimizer, extra)
        checkpoint.contents["run"] = {
            "epoch": run.epoch,
            "step": run.step,
            "in_epoch": position.in_epoch,
            "batches": position.batches,
            "means": position.means.totals,
            "metrics": run.metrics,
            "history": {name: _packed(values) for name, values in run.history.items()},
            "setup": self._setup,
            "processes": processes,
        }
        checkpoint.write(self.world)

    def _own(self, state: Mapping[str, Any]) -> Any:
        return state["processes"][self.world.rank % len(state["processes"])]

    def _batching(self) -> dict[str, int | None]:
        return {
            "seed": self.settings.seed,
            "batch_size": self.settings.batch_size,
            "batches in an epoch": self.sources["data"].length(),
        }

    def _require_same_batches(self, state: Mapping[str, Any]) -> None:
        saved = self._own(state)["batching"]
        changes = [
            f"{name} was {saved[name]} and is now {value}"
            for name, value in self._batching().items()
            if saved[name] != value
        ]
        if changes and state["batches"]:
            raise CheckpointError(
                f"{self.path} was saved {state['batches']} batches into an epoch, which cannot be "
                f"finished with other batches: {', and '.join(changes)}. Resume with the old ones, "
                "or call load_checkpoint on it and give train another path."
            )


def _packed(values: list[Any]) -> object:
    """A long history would outgrow the file's header."""
    if all(type(value) is float for value in values):
        return torch.tensor(values, dtype=torch.float64, device="cpu")
    return values


def _unpacked(values: Any) -> Any:
    return values.tolist() if isinstance(values, torch.Tensor) else copy_of(values)
