"""The checks before step 1, on batches of the sizes that will really occur."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from shapesafe import dryrun
from shapesafe.params.internals import is_sharded
from shapesafe.training.data.batches import Batch, arguments, size_of, tensor_types
from shapesafe.training.data.source import Source
from shapesafe.training.hooks import Hooks
from shapesafe.training.objective import check_call
from shapesafe.training.placement import Placement
from shapesafe.training.position import Position
from shapesafe.training.run import Run
from shapesafe.training.settings import Settings
from shapesafe.training.world import World


class Rehearsal:
    def __init__(
        self, settings: Settings, placement: Placement, world: World, hooks: Hooks, preflight: bool
    ) -> None:
        self._settings, self._placement, self._world = settings, placement, world
        self._hooks, self._preflight = hooks, preflight
        self._warned: set[tuple[str, int, str]] = set()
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
            batches = sources["data"].preview(run.epoch, position.batches, limit)
            try:
                self._try(run, batches[:1], "data")
            except (dryrun.PreflightError, TypeError):
                if not self._hooks.overrides("on_batch_begin"):
                    raise
                self._is_pending = True  # the callback may be what makes the batch fit
            else:
                self._try(run, batches[1:], "data")
            if "validation" in sources:
                self._try(run, sources["validation"].preview(0, 0, None), "validation")
        self._is_pending = any(self._world.gather(self._is_pending))

    def check_changed_batch(self, run: Run[Any, Any]) -> None:
        """Give the verdict that had to wait for the first `on_batch_begin`."""
        if self._is_pending:
            self._is_pending = False
            with self._world.together():
                self._try(run, [run.batch], "data")

    def _try(self, run: Run[Any, Any], batches: Sequence[Batch], name: str) -> None:
        for batch in {tensor_types(batch): batch for batch in batches}.values():
            check_call(self._settings.loss, batch, name)
            if self._preflight:
                self._rehearse(run, batch, name)

    def _rehearse(self, run: Run[Any, Any], batch: Batch, name: str) -> None:
        try:
            report = dryrun.rehearse(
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
