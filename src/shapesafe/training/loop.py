"""The training loop: epochs of steps, with reports, checkpoints and callbacks between them."""

import warnings
from dataclasses import dataclass, field
from typing import Any

from shapesafe.training.callbacks.hooks import Hooks
from shapesafe.training.checkpoints.sections import Stateful
from shapesafe.training.data.feed import Feed, Part
from shapesafe.training.distributed.world import World
from shapesafe.training.reports.evaluation import evaluate
from shapesafe.training.reports.means import Means
from shapesafe.training.reports.progress import Progress
from shapesafe.training.resuming.position import Position, last_step
from shapesafe.training.resuming.run_file import RunFile
from shapesafe.training.run import Run
from shapesafe.training.settings import Settings
from shapesafe.training.step.placement import Modes, Placement
from shapesafe.training.step.preflight import Preflight
from shapesafe.training.step.rates import apply_schedule, forget_schedule
from shapesafe.training.step.stepper import Stepper


@dataclass(kw_only=True)
class Loop:
    run: Run[Any, Any]
    position: Position
    settings: Settings
    placement: Placement
    world: World
    data: Feed
    validation: Feed | None
    hooks: Hooks
    stepper: Stepper
    preflight: Preflight
    file: RunFile | None
    progress: Progress
    _has_unsaved_steps: bool = field(default=False, init=False)
    _scheduled: tuple[int, object] | None = field(default=None, init=False)

    def go(self) -> None:
        run, position = self.run, self.position
        self._begin()
        while position.in_epoch or not self._is_over():
            if not position.in_epoch:
                position.in_epoch = True
                self.hooks.call("on_epoch_begin", run)
            if not self._train_epoch():
                break
            self._end_epoch()
        # Saved first, so that a longer run can go on from here as if there had been no end.
        self._save()
        self._report()
        if position.in_epoch:
            self._call_keeping_mode("on_epoch_end")
        self.hooks.call("on_train_end", run)
        run.batch = None

    def _begin(self) -> None:
        """On a resume these hooks run again, to set things up, but the saved state prevails."""
        for hook in ["on_train_begin"] + ["on_epoch_begin"] * self.position.in_epoch:
            self.hooks.call(hook, self.run)
            if self.file is not None and (self.hooks.overrides(hook) or self._extras()):
                self.file.restore(self._extras())
        if self.file is not None:
            self.file.close()
        if self.settings.schedule is None:
            forget_schedule(self.run.optimizer.torch_optimizer)
        self._expect(self.data.source.estimate())

    def _train_epoch(self) -> bool:
        """Returns whether the epoch was finished."""
        run, position, every = self.run, self.position, self.settings.every
        steps = self.data.steps(run.epoch, position.batches, self.settings.accumulate)
        while not self._is_over():
            if (parts := next(steps, None)) is None:
                return True
            self._step(parts)
            if every is not None and run.step % every == 0:
                self._report()
                self._save()
        return position.batches == self.data.length()

    def _step(self, parts: list[Part]) -> None:
        run, stepper = self.run, self.stepper
        self._schedule()
        for number, part in enumerate(parts, start=1):
            run.batch = self.placement.place(part.batch)
            self.hooks.call("on_batch_begin", run)
            self.preflight.check_again(run)
            if number == 1:
                stepper.begin()
            self._schedule()
            self.position.batches += 1
            if number < len(parts):
                stepper.accumulate(part)
            else:
                self._record(stepper.finish(part))
            self.hooks.call("on_batch_end", run)

    def _schedule(self) -> None:
        """Set this step's rate: once, and again if a callback has brought another optimizer."""
        run, schedule = self.run, self.settings.schedule
        if schedule is not None and self._scheduled != (run.step, run.optimizer):
            apply_schedule(run.optimizer.torch_optimizer, schedule, run.step)
            self._scheduled = run.step, run.optimizer

    def _record(self, means: Means) -> None:
        self.run.step += 1
        self.run.metrics = means.result()
        self.position.means.merge([means])
        self._has_unsaved_steps = True
        self.progress.show_step(self.run.epoch, self.run.metrics)

    def _end_epoch(self) -> None:
        run, position, length = self.run, self.position, self.position.batches
        if self.settings.every is None:
            self._report()
        self._call_keeping_mode("on_epoch_end")
        run.epoch, position.in_epoch, position.batches = run.epoch + 1, False, 0
        self._expect(length)
        if self.settings.every is None:
            self._save()

    def _report(self) -> None:
        if not (means := self.position.means.result()):
            return
        self.position.means = Means()
        self.stepper.follow_changes()
        self.stepper.replica.share_buffers()
        if self.validation is not None:
            means |= evaluate(self.stepper.replica, self.validation, self.placement, self.world)
        for name, mean in means.items():
            self.run.history.setdefault(name, []).append(mean)
        self.progress.show_report(means)
        self._call_keeping_mode("on_report")

    def _call_keeping_mode(self, hook: str) -> None:
        """A callback that calls `model.eval()` to sample should not switch dropout off for good."""
        modes = Modes(self.run.model)
        self.hooks.call(hook, self.run)
        if modes.has_switched():
            modes.restore()

    def _save(self) -> None:
        if self.file is not None and self._has_unsaved_steps:
            self.file.save(self.position, self._extras())
            self._has_unsaved_steps = False

    def _extras(self) -> dict[str, Stateful]:
        scaler = self.stepper.scaler
        return self.hooks.with_state() | ({} if scaler is None else {"scaler": scaler})

    def _is_over(self) -> bool:
        run, epochs, steps = self.run, self.settings.epochs, self.settings.steps
        run.stopped = any(self.world.gather(run.stopped))
        if run.stopped or (epochs is not None and run.epoch >= epochs):
            return True
        if steps is not None and run.step >= steps:
            return True
        if run.epoch > 0 and not self.data.source.is_reusable:
            message = f"data ran out after {run.step} of {steps} steps: an iterator cannot restart."
            warnings.warn(message, stacklevel=4)
            return True
        return False

    def _expect(self, length: int | None) -> None:
        run = self.run
        self.progress.expect(
            last_step(self.settings, length, run.epoch, run.step, self.position.batches)
        )
