"""One step of training: the gradients of its batches, the checks, and the optimizer's update."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler

from shapesafe.optim import OptimizerState
from shapesafe.optim.binding import parameters_of
from shapesafe.params.losses import require_loss, unreached_error
from shapesafe.params.naming import describe, held_parameters, model_name
from shapesafe.training.data.feed import Part
from shapesafe.training.distributed.replicas import Replica
from shapesafe.training.distributed.world import World
from shapesafe.training.reports.means import Means
from shapesafe.training.run import Run
from shapesafe.training.settings import Settings
from shapesafe.training.step import finite
from shapesafe.training.step.loss_parts import UntrainedParameters
from shapesafe.training.step.objective import as_floats
from shapesafe.training.step.placement import Placement

# Gradients that overflow even at this loss scale are not finite at any.
_LEAST_SCALE = 2.0**-14


class Stepper:
    """A step is `begin`, `accumulate` for each batch but the last, and `finish` for that one.

    Each takes its batch from `run.batch`, where a callback may have changed it.
    """

    def __init__(
        self, run: Run[Any, Any], settings: Settings, placement: Placement, world: World
    ) -> None:
        self._run, self._settings, self._placement, self._world = run, settings, placement, world
        self._means = Means()
        self.replica = Replica(run.model, settings.loss, world)
        self._buffers = finite.BufferBackup(run.model)
        self._checked: object = None
        self.scaler = None
        if placement.autocast == torch.float16:
            self.scaler = GradScaler(placement.device.type)
            _require_scalable(run)
        self._untrained = UntrainedParameters(settings.loss, run.model)

    def close(self) -> None:
        self._untrained.close()

    def begin(self) -> None:
        self.follow_changes()
        self._run.optimizer.zero_grad()
        self._buffers.refresh()
        self._means = Means()

    def accumulate(self, part: Part) -> None:
        with self._undoing(), self.replica.accumulating():
            self._backward(part)

    def finish(self, part: Part) -> Means:
        """Make the update. Returns the step's metrics over all its batches and processes."""
        state = self._run.optimizer
        evaluations: list[Means] = []

        def gradients() -> Tensor:
            if evaluations:  # LBFGS tries further points
                state.zero_grad()
                self._means = Means()
            self._backward(part)
            self.replica.average_rest(parameters_of(state.torch_optimizer))
            self._untrained.check(self._run.model)
            evaluations.append(self._checked_means())
            return torch.tensor(evaluations[-1].result()["loss"], dtype=torch.float64, device="cpu")

        settings = self._settings
        with self._undoing():
            state.step(
                gradients,
                clip_value=settings.clip_value,
                clip_norm=settings.clip_norm,
                scaler=self.scaler,
            )
        return evaluations[0]

    def follow_changes(self) -> None:
        """Take up a model or an optimizer that a callback has put into the run."""
        run = self._run
        if not self.replica.serves(run.model):
            del self.replica  # DDP's hooks stay on the parameters for as long as it lives
            self.replica = Replica(run.model, self._settings.loss, self._world)
            self._buffers = finite.BufferBackup(run.model)
            self._checked = None
        if run.optimizer is self._checked:
            return
        if not isinstance(run.optimizer, OptimizerState):
            raise TypeError(
                f"a callback set run.optimizer to {describe(run.optimizer)}. It must be a state: "
                "init_optimizer(options, run.model)."
            )
        run.optimizer.check(run.model)
        if run.optimizer.needs_closure and self._settings.accumulate > 1:
            raise ValueError(
                f"{type(run.optimizer.torch_optimizer).__name__} evaluates one batch several times "
                "in a step, so it cannot accumulate. Raise batch_size instead."
            )
        if self.scaler is not None:
            _require_scalable(run)
        self.replica.start_alike(parameters_of(run.optimizer.torch_optimizer))
        self._checked = run.optimizer

    def _backward(self, part: Part) -> None:
        batch = self._run.batch
        with torch.enable_grad():
            with self._placement.precision():
                loss, aux = self.replica.loss(batch)
            # The processes' gradients are averaged, and the weights are meant to be summed.
            factor = part.weight * self._world.size
            scaled = require_loss(loss) if factor == 1 else require_loss(loss) * factor
            torch.autograd.backward(scaled if self.scaler is None else self.scaler.scale(scaled))
        self._means.add(as_floats(loss, aux), part.size)

    def _checked_means(self) -> Means:
        """Return the step's metrics. If one process has a bad loss or gradient, all raise."""
        run = self._run
        parameters = parameters_of(run.optimizer.torch_optimizer)
        reached = any(parameter.grad is not None for parameter in parameters)
        culprit = None
        # A scaler expects overflows: it skips those steps and lowers the scale.
        if self.scaler is None or self.scaler.get_scale() <= _LEAST_SCALE:
            clipped = self.scaler is None and self._settings.clip_value is not None
            culprit = finite.first_bad_gradient(run.model, parameters, clipped)
        all_means, culprits, reaches = zip(
            *self._world.gather((self._means, culprit, reached)), strict=True
        )
        means = Means().merge(all_means)
        if not math.isfinite(loss := means.result()["loss"]):
            raise finite.non_finite_error(run, f"the loss is not finite ({loss})")
        if culprit := next(filter(None, culprits), None):
            raise finite.non_finite_error(run, f"the gradient of {culprit} is not finite")
        if not any(reaches):
            raise unreached_error(f"the trained parameters of {model_name(run.model)}")
        return means

    @contextmanager
    def _undoing(self) -> Iterator[None]:
        """If the step fails, leave no trace of it in the model or the optimizer."""
        state = self._run.optimizer
        optimizer = state.torch_optimizer
        # Only an optimizer that evaluates the loss again has moved by the time that it fails.
        weights = finite.Backup(parameters_of(optimizer) if state.needs_closure else [])
        try:
            yield
        except Exception:
            self._buffers.restore()
            weights.restore()
            state.zero_grad()
            if state.needs_closure:
                optimizer.state.clear()  # its history leads to where it failed
            raise


def _require_scalable(run: Run[Any, Any]) -> None:
    """Loss scaling needs a real gradient that is wider than float16 to unscale into."""
    trained = set(map(id, parameters_of(run.optimizer.torch_optimizer)))
    for each in held_parameters(run.model):
        tensor = each.tensor
        is_unfit = tensor.is_complex() or tensor.dtype in (torch.float16, torch.bfloat16)
        if is_unfit and tensor.requires_grad and id(tensor) in trained:
            advice = "Keep trained parameters in float32, as autocast does the casting, or pass"
            raise ValueError(
                f"autocast=torch.float16 scales the loss, which cannot be undone in the gradient "
                f"of {each.name}, a {str(tensor.dtype).removeprefix('torch.')} parameter. "
                f"{'Pass' if tensor.is_complex() else advice} autocast=torch.bfloat16 or None."
            )
