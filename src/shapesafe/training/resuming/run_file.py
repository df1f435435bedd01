"""The checkpoint of a run: everything that its next step depends on."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from shapesafe.dryrun.model.isolation.generators import generator_state, set_generator_state
from shapesafe.torch_compat.distributed import is_zero
from shapesafe.training.checkpoints import Checkpoint, CheckpointError
from shapesafe.training.checkpoints.atomic import scratch_folder
from shapesafe.training.checkpoints.errors import CheckpointMismatchError
from shapesafe.training.checkpoints.file import saving
from shapesafe.training.checkpoints.modules import dim_changes
from shapesafe.training.checkpoints.sections import Stateful
from shapesafe.training.checkpoints.values import copy_of
from shapesafe.training.data.feed import Feed
from shapesafe.training.data.randomness import generators_in_reach, global_state, set_global_state
from shapesafe.training.distributed.world import World
from shapesafe.training.reports.means import Means
from shapesafe.training.resuming.loss_state import LossState
from shapesafe.training.resuming.position import Position
from shapesafe.training.resuming.replay import replay_changes, setup_of
from shapesafe.training.resuming.same_run import (
    changes,
    config_changes,
    group_options,
    option_changes,
)
from shapesafe.training.run import Run
from shapesafe.training.settings import Settings
from shapesafe.training.step import finite
from shapesafe.training.step.loss_parts import unwrapped

_START_ANEW = "call load_checkpoint on it and give train another path"


@dataclass
class RunFile:
    path: Path
    run: Run[Any, Any]
    settings: Settings
    feeds: Mapping[str, Feed]
    device: torch.device
    world: World
    config: dict[Any, Any] | None
    _saved: Checkpoint | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        run = self.run
        self._setup = setup_of(run)
        self._options = group_options(run.optimizer.torch_optimizer.param_groups, run)
        self._loss = LossState(self.settings.loss, run.model)
        of_data = [each for feed in self.feeds.values() for each in feed.source.generators]
        roots = [("model", run.model), *(("loss", each) for each in unwrapped(self.settings.loss))]
        self._generators = {
            f"{name}: {type(each).__module__}.{type(each).__name__}": each
            for name, each in generators_in_reach(roots, of_data).items()
        }
        # Such as a mask of -inf that is held as a parameter.
        self._never_finite = set(finite.non_finite_weights(run.model))

    def open(self) -> Position:
        """Resume from the file if there is one, and say where the run stands."""
        if self.world.is_first:
            with saving(self.path), scratch_folder(self.path.resolve()):
                pass  # a folder that cannot be written to should not cost an epoch
        if not self.path.exists():
            return Position()
        self._saved = Checkpoint.read(self.path)
        contents, state = self._saved.contents, self._saved.contents["run"]
        if state is None:
            raise CheckpointError(
                f"{self.path} was written by save_checkpoint, so it holds no run to resume, and "
                "train would overwrite it. Call load_checkpoint on it, and give train another path."
            )
        self._require_same_model(self._saved)
        self._require_same_batches(state)
        self.restore({})
        self._warn_of_changes(contents)
        self._options = state.get("options", self._options)
        if self.config is None:
            self.config = contents.get("config")
        for name, feed in self.feeds.items():
            if name in self._own(state)["data"]:
                feed.source.load_state_dict(copy_of(self._own(state)["data"][name]))
        validated = state.get("validated", 0 if state["means"] else state["step"])
        return Position(state["in_epoch"], state["batches"], Means(dict(state["means"])), validated)

    def restore(self, extra: Mapping[str, Stateful]) -> None:
        """Put the saved state into the run, and into those of `extra` that were saved."""
        if self._saved is None:
            return
        run, state = self.run, self._saved.contents["run"]
        if state["setup"] == self._setup:
            replay_changes(run, self._saved)
        known = {name: extra[name] for name in extra if name in self._saved.contents["extra"]}
        self._saved.load(run.model, run.optimizer, known)
        self._loss.load_state_dict(state.get("loss", {}))
        self._loss.load_state_dict(self._own(state).get("loss", {}))
        run.epoch, run.step, run.metrics = state["epoch"], state["step"], dict(state["metrics"])
        run.history = {name: _unpacked(values) for name, values in state["history"].items()}
        set_global_state(copy_of(self._own(state)["random"]), self.device)
        for name, saved in self._own(state).get("generators", {}).items():
            if name in self._generators:
                set_generator_state(self._generators[name], copy_of(saved))

    def close(self) -> None:
        """Let go of the file that was resumed from, which is about to be replaced."""
        self._saved = None

    def save(self, position: Position, extra: Mapping[str, Stateful]) -> None:
        run, world = self.run, self.world
        for names in world.gather(finite.non_finite_weights(run.model)):
            if bad := [name for name in names if name not in self._never_finite]:
                raise finite.unsaved_error(run, bad[0])
        processes = world.collect(lambda: self._process_state(position))
        optimizer: Any = run.optimizer.torch_optimizer
        if is_zero(optimizer):
            optimizer.consolidate_state_dict(to=0)
        with world.together():
            state = run.optimizer if world.is_first or not is_zero(optimizer) else None
            checkpoint = Checkpoint.of(self.path, run.model, state, extra)
        checkpoint.contents["config"] = self.config
        checkpoint.contents["run"] = {
            "epoch": run.epoch,
            "step": run.step,
            "in_epoch": position.in_epoch,
            "batches": position.batches,
            "means": position.means.totals,
            "validated": position.validated,
            "metrics": run.metrics,
            "history": {name: _packed(values) for name, values in run.history.items()},
            "setup": self._setup,
            "options": self._options,
            "loss": self._loss.state_dict(parameters=True) if world.is_first else {},
            "own_data": self.feeds["data"].has_own_data,
            "processes": processes,
        }
        checkpoint.write(world)

    def _process_state(self, position: Position) -> dict[str, Any]:
        return {
            "random": global_state(self.device),
            "generators": {name: generator_state(each) for name, each in self._generators.items()},
            "data": {
                name: feed.source.state_dict(position.batches if name == "data" else 0)
                for name, feed in self.feeds.items()
            },
            "batching": self._batching(),
            "loss": self._loss.state_dict(parameters=False),
        }

    def _own(self, state: Mapping[str, Any]) -> Any:
        return state["processes"][self.world.rank % len(state["processes"])]

    def _batching(self) -> dict[str, object]:
        given = {"seed": self.settings.seed, "batch_size": self.settings.batch_size}
        return {**given, **self.feeds["data"].source.description()}

    def _require_same_model(self, saved: Checkpoint) -> None:
        if found := dim_changes(saved.contents["model"], self.run.model):
            saved.check(self.run.model)
            raise CheckpointMismatchError(
                f"{self.path} is the run of another model: {', and '.join(found[:3])}. Build the "
                f"model as it was, or {_START_ANEW}."
            )

    def _require_same_batches(self, state: Mapping[str, Any]) -> None:
        found = changes(self._own(state)["batching"], self._batching())
        count = len(state["processes"])
        if count != self.world.size and (state.get("own_data") or self.feeds["data"].has_own_data):
            found.append(f"{count} processes shared the data out and now {self.world.size} do")
        if found and state["batches"]:
            raise CheckpointError(
                f"{self.path} was saved {state['batches']} batches into an epoch, which cannot be "
                f"finished with other batches: {', and '.join(found)}. Resume with the old ones, "
                f"or {_START_ANEW}."
            )

    def _warn_of_changes(self, contents: Mapping[str, Any]) -> None:
        state, saved = contents["run"], contents["optimizer"]["state"]
        messages = []
        if len(state["processes"]) != self.world.size:
            messages.append(
                f"was saved by {len(state['processes'])} processes and is resumed by "
                f"{self.world.size}, so random draws will differ from those of an unbroken run."
            )
        started = state.get("options")
        if started is None and "options" in saved and state["setup"] == setup_of(self.run):
            # Format 1 has only the options of the last group, which no `Group` overrides.
            started = [
                *[{}] * (len(self._options) - 1),
                *group_options([saved["options"]], self.run),
            ]
        reached = group_options(saved["param_groups"], self.run)
        if found := option_changes(started or [], reached, self._options):
            messages.append(
                f"is resumed with the optimizer's saved options, and ignores that in the script "
                f"{', and '.join(found)}. To use the new ones, {_START_ANEW}."
            )
        config = contents.get("config")
        if config and self.config and (found := config_changes(config, self.config)):
            messages.append(f"is resumed with another config: {', and '.join(found)}.")
        for message in messages if self.world.is_first else ():
            warnings.warn(f"{self.path} {message}", stacklevel=4)


def _packed(values: list[Any]) -> object:
    """A long history would outgrow the file's header."""
    if all(type(value) is float for value in values):
        return torch.tensor(values, dtype=torch.float64, device="cpu")
    return values


def _unpacked(values: Any) -> Any:
    return values.tolist() if isinstance(values, torch.Tensor) else copy_of(values)
