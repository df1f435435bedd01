"""The checks before step 1: on its first batch, and at the other sizes that will occur."""

import importlib
import warnings
from dataclasses import dataclass, field
from typing import Any

import torch

from shapesafe import dryrun
from shapesafe.spec.errors import UnsupportedTorchError
from shapesafe.training.data.batches import Batch, arguments, tensor_types
from shapesafe.training.data.feed import Feed
from shapesafe.training.data.kinds import overlap
from shapesafe.training.data.loaders import LoaderSource
from shapesafe.training.data.randomness import globals_preserved
from shapesafe.training.data.source import Preview, Source
from shapesafe.training.distributed.world import World
from shapesafe.training.run import Run
from shapesafe.training.settings import Settings
from shapesafe.training.step.objective import check_call
from shapesafe.training.step.placement import Placement


@dataclass
class Preflight:
    settings: Settings
    placement: Placement
    world: World
    data: Feed
    validation: Source | None
    runs_fake_step: bool
    is_pending: bool = field(default=True, init=False)
    _warned: set[tuple[str, int, str]] = field(default_factory=set, init=False)
    _tried: set[object] = field(default_factory=set, init=False)

    def check(self, run: Run[Any, Any], size: int, is_as_read: bool) -> None:
        """Try `run.batch`, of `size` examples, as the callbacks have left it and the run.

        If they have changed its type, what they will make of the other batches is not known.
        """
        self.is_pending = False
        if self.runs_fake_step:
            try:
                importlib.import_module("shapesafe.torch_compat.dryrun")
            except UnsupportedTorchError as error:
                self.runs_fake_step = False
                warnings.warn(f"train goes on without its preflight. {error}", stacklevel=1)
        steps, limit = self.settings.steps, None
        if steps is not None:
            limit = (steps - run.step) * self.settings.accumulate
        first = Preview(run.batch, size)
        with self.world.together(), globals_preserved(torch.device("cpu")):
            self._try(run, first, "data")
            for preview in self.data.ahead(limit) if is_as_read and self.runs_fake_step else ():
                self._try(run, preview, "data")
            for preview in self._validation_batches(first if is_as_read else None):
                self._try(run, preview, "validation")

    def _validation_batches(self, first: Preview | None) -> list[Preview]:
        """Return the validation batches that can be had without changing what training reads."""
        data, validation = self.data.source, self.validation
        if validation is None or not (validation.is_inert or self.runs_fake_step):
            return []
        if not overlap(data.components, validation.components):
            return validation.peek()
        is_alike = isinstance(data, LoaderSource) and data.gives_batches_like(validation)
        return [first] if is_alike and first is not None else []

    def _try(self, run: Run[Any, Any], preview: Preview, name: str) -> None:
        if (key := (name, tensor_types(preview.batch))) in self._tried:
            return
        self._tried.add(key)
        check_call(self.settings.loss, preview.batch, name)
        if not self.runs_fake_step:
            return
        try:
            self._dry_run(run, preview.batch, preview.size, name)
            return
        except dryrun.PreflightError as error:
            if not preview.is_certain:
                warnings.warn(
                    f"if the workers of {name} share its examples evenly, one ends on a batch of "
                    f"{preview.size}, which fails. Pass drop_last=True.\n{error}",
                    stacklevel=1,
                )
                return
            if preview.load is None:
                raise
        self._dry_run(run, preview.load(), preview.size, name)  # its collation may pad it

    def _dry_run(self, run: Run[Any, Any], batch: Batch, size: int, name: str) -> None:
        try:
            report = dryrun.preflight_batch(
                run.model,
                arguments(self.placement.place(batch)),
                loss=self.settings.loss,
                optimizer=run.optimizer,
                autocast=self.placement.autocast,
                training=name == "data",
            )
        except dryrun.PreflightError as error:
            error.add_note(
                f"train found this before step {run.step + 1}, on a batch of {size} from {name}."
            )
            raise
        for finding in report.findings if self.world.is_first else ():
            if (place := (finding.file, finding.line, finding.code)) not in self._warned:
                self._warned.add(place)
                message = f"{finding.message}  [{finding.code}]"
                warnings.warn_explicit(message, UserWarning, finding.file, finding.line)
