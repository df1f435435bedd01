"""The checks before step 1, on batches of the sizes that will really occur."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from shapesafe import dryrun
from shapesafe.torch_compat.sharding import is_sharded
from shapesafe.training.callbacks.hooks import Hooks
from shapesafe.training.data.batches import Batch, arguments, size_of, tensor_types
from shapesafe.training.data.source import Source
from shapesafe.training.distributed.world import World
from shapesafe.training.resuming.position import Position
from shapesafe.training.run import Run
from shapesafe.training.settings import Settings
from shapesafe.training.step.objective import check_call
from shapesafe.training.step.placement import Placement


class Preflight:
    def __init__(
        self, settings: Settings, placement: Placement, world: World, hooks: Hooks, preflight: bool
    ) -> None:
        self._settings, self._placement, self._world = settings, placement, world
        self._hooks, self._preflight = hooks, preflight
        self._warned: set[tuple[str, int, str]] = set()
        self._others: dict[str, list[Batch]] = {}
        """The batches to try after the first, by the name of their data."""
        self._is_pending = False

    def check(self, run: Run[Any, Any], position: Position, sources: Mapping[str, Source]) -> None:
        if self._preflight and any(map(is_sharded, run.model.parameters())):
            self._preflight = False
            if self._world.is_first:
                warnings.warn(
                    "train cannot preflight a sharded model. Call preflight before fully_shard, "
                    "and pass preflight=False here.",
                    stacklevel=3,
                )
        steps, limit = self._settings.steps, None
        if steps is not None:
            limit = max(steps - run.step, 0) * self._settings.accumulate
        with self._world.together():
            first, *others = sources["data"].preview(run.epoch, position.batches, limit)
            self._others = {"data": others}
            if "validation" in sources:
                self._others["validation"] = sources["validation"].preview(0, 0, None)
            try:
                self._try(run, [first], "data")
            except (dryrun.PreflightError, TypeError):
                # A callback may set up what the loss needs, or be what makes the batch fit.
                if not self._hooks.overrides("on_train_begin", "on_epoch_begin", "on_batch_begin"):
                    raise
                self._is_pending = True
            else:
                self._try_others(run)
        self._is_pending = any(self._world.gather(self._is_pending))

    def check_again(self, run: Run[Any, Any]) -> None:
        """Give the verdict that had to wait for the callbacks before step 1."""
        if self._is_pending:
            self._is_pending = False
            if self._hooks.overrides("on_batch_begin"):
                self._others.pop("data", None)  # what it will make of them is not known
            with self._world.together():
                self._try(run, [run.batch], "data")
                self._try_others(run)

    def _try_others(self, run: Run[Any, Any]) -> None:
        others, self._others = self._others, {}
        for name, batches in others.items():
            self._try(run, batches, name)

    def _try(self, run: Run[Any, Any], batches: Sequence[Batch], name: str) -> None:
        for batch in {tensor_types(batch): batch for batch in batches}.values():
            check_call(self._settings.loss, batch, name)
            if self._preflight:
                self._dry_run(run, batch, name)

    def _dry_run(self, run: Run[Any, Any], batch: Batch, name: str) -> None:
        try:
            report = dryrun.preflight_batch(
                run.model,
                arguments(self._placement.place(batch)),
                loss=self._settings.loss,
                optimizer=run.optimizer,
                autocast=self._placement.autocast,
                training=name == "data",
            )
        except dryrun.PreflightError as error:
            error.add_note(
                f"train found this before step {run.step + 1}, on a batch of {size_of(batch)} "
                f"from {name}."
            )
            raise
        for finding in report.findings if self._world.is_first else ():
            if (place := (finding.file, finding.line, finding.code)) not in self._warned:
                self._warned.add(place)
                message = f"{finding.message}  [{finding.code}]"
                warnings.warn_explicit(message, UserWarning, finding.file, finding.line)
