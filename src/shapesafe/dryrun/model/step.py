"""One run: forward, loss, backward, an optimizer step, and forward in eval mode."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from typing import Any, TextIO

import torch
from torch import Tensor, nn

from shapesafe.dryrun.checks.annotations import Annotations
from shapesafe.dryrun.checks.broadcasts import Broadcasts
from shapesafe.dryrun.checks.cut_off_loss import CutOffLoss, cut_off
from shapesafe.dryrun.checks.in_place_writes import InPlaceWrites
from shapesafe.dryrun.checks.late_parameters import LateParameters
from shapesafe.dryrun.checks.mps_dtypes import device_checks
from shapesafe.dryrun.checks.unregistered_parameters import UnregisteredParameters
from shapesafe.dryrun.diagnosis import Failure, Kind, diagnose, frames_of
from shapesafe.dryrun.environment import draws, exits
from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.fake.devices import is_accelerator
from shapesafe.dryrun.fake.guesses import Guesses, UnknownFloat
from shapesafe.dryrun.fake.tensor import fakes_in
from shapesafe.dryrun.model.footprint import measure
from shapesafe.dryrun.model.inputs import OutOfDomain
from shapesafe.dryrun.model.isolation import settings
from shapesafe.dryrun.model.isolation.settings import host_randomness
from shapesafe.dryrun.model.layers import Layers
from shapesafe.dryrun.model.optimizers import FakeOptimizer, fake_optimizer
from shapesafe.dryrun.model.plan import Attempt, Phase, Plan, Trial
from shapesafe.dryrun.model.reshapes import Reshapes
from shapesafe.dryrun.model.saved_call import SavedCall
from shapesafe.dryrun.model.unreached import Cuts
from shapesafe.dryrun.problems import Exhibit, Problem
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import definition_of
from shapesafe.params.losses import require_scalar
from shapesafe.params.naming import held_parameters
from shapesafe.runtime.errors import TensorTypeError


class _Stop(Exception):
    def __init__(self, problem: Problem) -> None:
        self.failure = Failure(problem, is_cut_off=problem.code == "grad")


def attempt(plan: Plan, trial: Trial) -> Attempt:
    session = Session(
        plan.target,
        Guesses(trial.path),
        plan.cpu_is_fallback,
        patches={"isolation": settings.ROWS, "draws": draws.ROWS, "exits": exits.ROWS},
        tree=plan.subject.tree,
        gpu=plan.gpu,
    )
    session.most_operators = trial.most_operators
    step = _Step(plan, trial, session)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        if plan.attempts:  # What the model prints is worth seeing once.
            stack.enter_context(redirect_stdout(stack.enter_context(_nowhere())))
        plan.attempts += 1
        stack.enter_context(plan.subject.faked(session))
        stack.enter_context(
            session.listening(
                step.layers, step.progress, InPlaceWrites(session), CutOffLoss(session)
            )
        )
        stack.enter_context(session.listening(*trial.watches(session)))
        step.perform()
    return step.result


def _nowhere() -> TextIO:
    """A real file, since the model may use the stream's `buffer` or `fileno`."""
    return open(os.devnull, "w", encoding="utf-8", errors="replace")


def _set_mode(model: nn.Module, training: bool) -> None:
    with suppress(NotImplementedError):  # An exported model has only the mode that it was in.
        model.train() if training else model.eval()


class _Progress(Listener):
    """Tells whether any operator has run since the last guessed branch."""

    def __init__(self, guesses: Guesses) -> None:
        self._guesses = guesses
        self._passed: object = None

    def operator(self, outcome: object, operands: object, outputs: object) -> None:
        self._passed = self._guesses.latest

    @property
    def is_at_a_branch(self) -> bool:
        return self._passed is not self._guesses.latest


class _Step:
    def __init__(self, plan: Plan, trial: Trial, session: Session) -> None:
        self._plan, self._trial, self._session = plan, trial, session
        self._subject = plan.subject
        self._annotations = Annotations(session, plan.subject.contracts)
        self._optimizer: FakeOptimizer | None = None
        self._model_call: SavedCall | None = None
        self._phase = Phase.FORWARD
        self.layers = Layers(session, plan.subject)
        self.progress = _Progress(session.guesses)
        self.result = Attempt(trial, session.guesses, layers=self.layers.calls)

    def perform(self) -> None:
        result, randomness = self.result, host_randomness()
        try:
            checks = self._session.listening(*device_checks(self._session))
            with torch.inference_mode(False), torch.enable_grad(), checks:
                self._perform()
        except _Stop as stop:
            result.failure = stop.failure
        except OutOfDomain as error:
            result.failure = Failure(Problem(None, "annotation", str(error)), Kind.GUARD)
        except (Exception, SystemExit) as error:
            result.failure = diagnose(self._subject.shards.doubt(error), self._session)
        # The model's own `except` may have caught it.
        if result.failure is None and (undecided := self._session.undecided):
            result.failure = diagnose(undecided, self._session)
        if Phase.UPDATE in self._trial.phases:  # Only such a run is ever shown.
            self.layers.count_parameters()
        for problem in self._session.reported:
            if problem.code == "broadcast":
                result.broadcasts[problem.site] = problem
            elif result.failure is None:
                result.warnings.append(problem)
        result.ends_on_a_branch = self.progress.is_at_a_branch
        result.phase, result.operators = self._phase, self._session.operators
        result.is_random = host_randomness() != randomness or self._session.guesses.draws > 0

    def _perform(self) -> None:
        phases, model = self._trial.phases, self._subject.model
        self._subject.shards.gather(self._session)
        self._subject.install(self._session)
        self._subject.move(self._session)
        if not self._plan.keeps_modes:
            _set_mode(model, training=True)
        if Phase.FORWARD in phases:
            self._train()
        if Phase.SECOND_STEP in phases:
            self._train_again()
        if Phase.EVAL in phases:
            self._phase = Phase.EVAL
            _set_mode(model, training=False)
            self._evaluate()

    def _train(self) -> None:
        session = self._session
        cuts = Cuts(session, self._subject.model, self.result.cuts)
        check = cuts if self._trial.traces_cuts else Broadcasts(session)
        reshapes = Reshapes(session, self.result.reshapes)
        try:
            with session.listening(check, reshapes, self._annotations), self._remembering_call():
                output = self._forward(self._inputs())
        finally:
            self.layers.recording = False
        self._subject.settle_lazy(self._session)
        if Phase.BACKWARD not in self._trial.phases:
            return
        if Phase.UPDATE in self._trial.phases:
            self._optimizer = fake_optimizer(self._plan.optimizer, self._subject.model, session)
        loss = self._loss(output)
        del output
        with session.listening(
            UnregisteredParameters(session, "error"), LateParameters(session, everywhere=True)
        ):
            self._descend(loss)
        self._phase = Phase.BACKWARD
        self._check_parameters(loss)
        self._measure()

    def _train_again(self) -> None:
        """The second step is the steady one: the optimizer has its state."""
        self._phase = Phase.SECOND_STEP
        self._subject.model.zero_grad()
        self._session.ledger.reset_peak()
        inputs = self._inputs()  # alive for the whole step, as a batch is
        self._descend(self._loss(self._forward(inputs)))
        self._measure()

    def _inputs(self) -> tuple[list[Any], dict[str, Any]]:
        return self._plan.inputs.make(self._session, self._trial.choice)

    def _forward(self, inputs: tuple[list[Any], dict[str, Any]]) -> Any:
        model, loss = self._subject.model, self._subject.loss
        args, kwargs = inputs
        with self._autocast():
            return model(*args, **kwargs) if loss is None else loss(model, *args, **kwargs)

    @contextmanager
    def _autocast(self) -> Iterator[None]:
        kind = "cuda" if is_accelerator(self._plan.target) else "cpu"
        dtype = self._plan.autocast
        try:
            with torch.autocast(kind, dtype, enabled=dtype is not None):
                yield
        finally:
            self._session.casts.clear()

    @contextmanager
    def _remembering_call(self) -> Iterator[None]:
        """Note how the loss calls the model, to call it so in eval mode."""

        def remember(model: object, args: Any, kwargs: Any) -> None:
            if self._model_call is None and SavedCall.can_save(args, kwargs):
                self._model_call = SavedCall(self._session, args, kwargs)

        if self._subject.loss is None or isinstance(self._subject.inner, torch.jit.ScriptModule):
            yield
            return
        with self._subject.inner.register_forward_pre_hook(
            remember, with_kwargs=True, prepend=True
        ):
            yield

    def _evaluate(self) -> None:
        def forward() -> None:
            with self._session.listening(self._annotations):
                if self._model_call is None:
                    self._forward_in_eval_mode()
                    return
                args, kwargs = self._model_call.arguments()
                with self._autocast():
                    self._subject.inner(*args, **kwargs)

        try:
            with torch.no_grad():
                forward()
        except RuntimeError as error:
            # A model that differentiates within `forward` is evaluated with autograd on.
            if self._plan.keeps_modes or "require grad" not in str(error):
                raise
            self._session.modules.clear()
            forward()

    def _forward_in_eval_mode(self) -> None:
        """A loss may be written for train mode alone, so only the model's own failures count."""
        try:
            self._forward(self._inputs())
        except Exception as error:
            owners = (frame.f_locals.get("self") for frame, _ in frames_of(error))
            is_the_models = any(owner in self._subject.tree for owner in owners)
            if is_the_models or self._subject.loss is None or self._plan.keeps_modes:
                raise

    def _loss(self, output: Any) -> Tensor | None:
        """None if there is nothing to train."""
        subject = self._subject
        trains = any(parameter.requires_grad for parameter in subject.model.parameters())
        if subject.loss is None:
            outputs = [t for t in fakes_in(output) if t.is_floating_point() or t.is_complex()]
            if parts := [t.sum().real.to(self._plan.target) for t in outputs if t.requires_grad]:
                return sum(parts[1:], parts[0])
            if outputs and trains:
                raise self._stop(cut_off(outputs[0], "the output is cut off from the parameters"))
            return None
        value = output[0] if isinstance(output, tuple) and len(output) == 2 else output
        try:
            loss = require_scalar(float(value) if isinstance(value, UnknownFloat) else value)
        except TensorTypeError as error:
            shown = tuple(Exhibit("loss", t.spec, t.block.origin) for t in fakes_in(value, 0))
            site = shown[0].origin if shown else None
            raise self._stop(Problem(site, error.code, str(error), exhibits=shown)) from None
        if not loss.requires_grad and (trains or self._plan.optimizer is not None):
            raise self._stop(cut_off(loss, "the loss is cut off from the parameters"))
        return loss if loss.requires_grad else None

    def _stop(self, problem: Problem) -> _Stop:
        entry = self._subject.loss or self._subject.inner.forward
        return _Stop(replace(problem, site=problem.site or definition_of(entry)))

    def _descend(self, loss: Tensor | None) -> None:
        if loss is None:
            return
        is_first = self._phase is not Phase.SECOND_STEP
        self._phase = Phase.BACKWARD if is_first else self._phase
        torch.autograd.backward(loss)
        if self._optimizer is not None and self._optimizer.step is not None:
            self._phase = Phase.UPDATE if is_first else self._phase
            self._optimizer.step()

    def _check_parameters(self, loss: Tensor | None) -> None:
        for problem, severity in self._session.reported.items():
            if severity == "error":
                raise _Stop(problem)
        trained = {
            held.name: held.tensor.grad is not None
            for held in held_parameters(self._subject.model)
            if held.tensor.requires_grad and self._plan.trains(held.name)
        }
        self.result.missed = [name for name, is_reached in trained.items() if not is_reached]
        if loss is not None and trained and not any(trained.values()):
            raise self._stop(cut_off(loss, "the loss reaches none of the parameters to train"))

    def _measure(self) -> None:
        optimizer = self._optimizer.plain if self._optimizer else None
        whole = measure(self._session, self._subject.model, optimizer)
        self.result.memory = self._subject.shards.on_this_rank(whole)
