"""The training loop: epochs of steps, with reports, checkpoints and callbacks between them."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from shapesafe.training.callbacks.hooks import Callbacks
from shapesafe.training.checkpoints.sections import Stateful
from shapesafe.training.data.axes import count_examples
from shapesafe.training.data.batches import tensor_types
from shapesafe.training.data.feed import Feed, Part
from shapesafe.training.distributed.world import World
from shapesafe.training.reports.evaluation import evaluate
from shapesafe.training.reports.means import Means
from shapesafe.training.reports.progress import Progress
from shapesafe.training.resuming.position import Position, interval_without_epochs, last_step
from shapesafe.training.resuming.run_file import RunFile
from shapesafe.training.resuming.signals import Signals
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
    hooks: Callbacks
    stepper: Stepper
    preflight: Preflight
    file: RunFile | None
    progress: Progress
    signals: Signals
    _is_unsaved: bool = field(default=False, init=False)
    _scheduled: tuple[int, object] | None = field(default=None, init=False)
    _first_epoch_saves: int | None = field(default=None, init=False)

    def go(self) -> None:
        run, position = self.run, self.position
        self._begin()
        self._report_if_due()  # a signal may have cut it short
        while position.in_epoch or not self._is_over():
            if not position.in_epoch:
                position.in_epoch = True
                self.hooks.call("on_epoch_begin", run)
            if not self._train_epoch():
                break
            self._end_epoch()
        # Saved first, so that a longer run can go on from here as if there had been no end.
        self._save()
        self._report(log=True, validate=True)
        if position.in_epoch:
            with self._keeping_mode():
                self.hooks.call("on_epoch_end", run)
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
        if self.file is not None and self.settings.save_every is None:
            lengths = self.world.gather(self.data.source.estimate())
            self._first_epoch_saves = interval_without_epochs(self.settings, lengths)

    def _train_epoch(self) -> bool:
        """Returns whether the epoch was finished."""
        run, position, settings = self.run, self.position, self.settings
        steps = self.data.steps(run.epoch, position.batches, settings.accumulate)
        while not self._is_over():
            try:
                parts = next(steps, None)
            except Exception:
                self._follow_signal()  # which may have ended a loader's workers
                raise
            if parts is None:
                return True
            self._step(parts)
            self._report_if_due()
            every = settings.save_every or (None if run.epoch else self._first_epoch_saves)
            if self._is_due(every):
                self._save()
        # A sampler may draw once more as it ends.
        return position.batches == self.data.length() and next(steps, None) is None

    def _step(self, parts: list[Part]) -> None:
        run, stepper = self.run, self.stepper
        self._schedule()
        for number, part in enumerate(parts, start=1):
            run.batch = placed = self.placement.place(part.batch)
            types = tensor_types(placed) if self.preflight.is_pending else None
            self.hooks.call("on_batch_begin", run)
            if run.batch is not placed and part.weight:
                size = count_examples(run.batch, math.ceil(part.size)).size
                part = part._replace(size=max(size, 1))
            if self.preflight.is_pending:
                self.preflight.check(run, math.ceil(part.size), types == tensor_types(run.batch))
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
        self._is_unsaved = True
        self.progress.show_step(self.run.epoch, self.run.metrics)

    def _end_epoch(self) -> None:
        run, position, settings = self.run, self.position, self.settings
        self._report(log=settings.log_every is None, validate=settings.validate_every is None)
        with self._keeping_mode():
            self.hooks.call("on_epoch_end", run)
        length = position.batches
        run.epoch, position.in_epoch, position.batches = run.epoch + 1, False, 0
        self._expect(length)
        self._is_unsaved = True
        if settings.save_every is None:
            self._save()

    def _is_due(self, every: int | None) -> bool:
        return every is not None and self.run.step % every == 0

    def _report_if_due(self) -> None:
        settings = self.settings
        self._report(self._is_due(settings.log_every), self._is_due(settings.validate_every))

    def _report(self, log: bool, validate: bool) -> None:
        run, position, settings = self.run, self.position, self.settings
        means = position.means.result() if log else {}
        validation = self.validation if validate and position.validated != run.step else None
        if not means and validation is None:
            return
        self.stepper.follow_changes()
        self.stepper.replica.share_buffers()
        if validation is not None:
            means |= self._validate(validation)
            position.validated = run.step
        if log:
            position.means = Means()
        lengths = None
        if self.validation is not None and settings.log_every != settings.validate_every:
            lengths = {name: len(values) for name, values in run.history.items()}
        for name, mean in means.items():
            run.history.setdefault(name, []).append(mean)
        run.reported = means
        self.progress.show_report(means)
        with self._keeping_mode():
            self.hooks.report(run, lengths)

    def _validate(self, feed: Feed) -> dict[str, float]:
        """Return the validation's means. A signal interrupts it, as the kill may follow soon."""
        arguments = self.stepper.replica, feed, self.placement, self.world
        while (means := evaluate(*arguments, lambda: bool(self._signal()))) is None:
            self._follow_signal()
        return means

    @contextmanager
    def _keeping_mode(self) -> Iterator[None]:
        """A callback that calls `model.eval()` to sample should not switch dropout off for good."""
        modes = Modes(self.run.model)
        yield
        if modes.has_switched():
            modes.restore()

    def _save(self) -> None:
        if self.file is not None and self._is_unsaved:
            self.file.save(self.position, self._extras())
            self._is_unsaved = False

    def _signal(self) -> int:
        """The signal that any of the processes has got, or 0."""
        return max(self.world.gather(self.signals.pending)) if self.signals.is_wanted else 0

    def _follow_signal(self) -> None:
        if number := self._signal():
            self._save()
            self.signals.deliver(number)

    def _extras(self) -> dict[str, Stateful]:
        scaler = self.stepper.scaler
        return self.hooks.with_state() | ({} if scaler is None else {"scaler": scaler})

    def _is_over(self) -> bool:
        run, epochs, steps = self.run, self.settings.epochs, self.settings.steps
        answers = self.world.gather((run.stopped, self.signals.pending))
        if any(number for _, number in answers):
            self._follow_signal()  # a handler of the script's may then stop the run
            answers = self.world.gather((run.stopped, 0))
        run.stopped = any(stopped for stopped, _ in answers)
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
