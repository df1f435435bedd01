"""Optimizers as other libraries write them go through a preflight, a resume and a rebind."""

import random

import pytest
import torch
from torch import nn
from torch.optim import Adam, Optimizer

import shapesafe as ss
from tests.training.models import assert_identical, batches, fit, mse, on, plain_model


class Wrapper(Optimizer):
    """Skips `Optimizer.__init__`, as timm's Lookahead does, and counts in the shared groups."""

    def __init__(self, parameters):
        self.inner = Adam([{"params": parameters, "count": 0}], lr=0.1)
        self.param_groups, self.defaults = self.inner.param_groups, self.inner.defaults
        self.state, self._optimizer_step_pre_hooks, self._optimizer_step_post_hooks = {}, {}, {}

    def step(self, closure=None):
        for group in self.param_groups:
            group["count"] += 1
            group["lr"] = 0.1 / group["count"]
        self.inner.step()

    def state_dict(self):
        return self.inner.state_dict()

    def load_state_dict(self, state):
        self.inner.load_state_dict(state)
        self.param_groups = self.inner.param_groups


class InitialisedWrapper(Wrapper):
    """Calls it and shares the state too, as implementations of SAM do."""

    def __init__(self, parameters):
        Optimizer.__init__(self, [{"params": parameters, "count": 0}], {})
        self.inner = Adam(self.param_groups, lr=0.1)
        self.param_groups, self.state = self.inner.param_groups, self.inner.state

    def state_dict(self):
        return Optimizer.state_dict(self)

    def load_state_dict(self, state):
        Optimizer.load_state_dict(self, state)
        self.inner.param_groups, self.inner.state = self.param_groups, self.state


class Eager(Optimizer):
    """Makes its state in `__init__`, and converts it when it is copied or loaded."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter]["velocity"] = torch.zeros_like(parameter)

    def __setstate__(self, state):
        super().__setstate__(state)
        for entry in self.state.values():
            entry["velocity"] = entry["velocity"].clone()

    @torch.no_grad()
    def step(self, closure=None):
        for parameter in self.param_groups[0]["params"]:
            parameter -= self.state[parameter]["velocity"].lerp_(parameter.grad, 0.5) / 10


class Drawing(torch.optim.SGD):
    def __init__(self, parameters):
        super().__init__(parameters)
        self.random = random.Random(0)

    def step(self, closure=None):
        self.param_groups[0]["lr"] = self.random.random() / 10
        super().step()


def by_hand(kind, epochs):
    model = plain_model()
    optimizer = kind(model.parameters())
    for batch in batches(10) * epochs:
        model.zero_grad()
        mse(model, *batch).backward()
        optimizer.step()
    return model


def adopted(kind, **options):
    model = plain_model()
    state = ss.adopt(kind(model.parameters()), model)
    return fit(model, state, data=batches(10), preflight=True, **options)


@pytest.mark.parametrize("kind", [Wrapper, InitialisedWrapper, Eager])
def test_a_resumed_run_follows_a_plain_loop(kind, tmp_path):
    for epochs in 1, 2:
        run = adopted(kind, epochs=epochs, checkpoint=tmp_path / "run")
        assert_identical(run.model, by_hand(kind, epochs))


def test_the_preflight_leaves_an_optimizers_generator_alone():
    assert_identical(adopted(Drawing).model, by_hand(Drawing, 1))


def test_a_wrapper_is_checked_and_rebound():
    run = adopted(Wrapper)
    run.model[2] = nn.Linear(8, 1)
    with pytest.raises(ss.ParameterMismatchError, match=r"2\.weight was replaced"):
        run.optimizer.torch_optimizer.step()
    run.optimizer.rebind(run.model).backward_step(mse(run.model, *batches()[0]))
    assert run.optimizer.state_dict()["state"]["2.weight"]["step"] == 3


def test_an_optimizer_that_cannot_take_hooks_is_refused():
    model = plain_model()
    optimizer = Wrapper(model.parameters())
    del optimizer.inner
    with pytest.raises(TypeError, match=r"Wrapper never calls Optimizer\.__init__"):
        ss.adopt(optimizer, model)


def test_a_rate_that_groups_share_as_a_tensor_stays_that_tensor():
    model, rate, seen = plain_model(), torch.tensor(0.1), []
    state = ss.adopt(Adam([{"params": [each]} for each in model.parameters()], lr=rate), model)
    state.set_lr(0.3)
    watch = on(batch_end=lambda run: seen.append(rate.item()))
    fit(model, state, steps=3, schedule=ss.schedules.exponential(0.1), callbacks=[watch])
    fit(model, state, steps=1, callbacks=[watch])
    assert seen == pytest.approx([0.3, 0.03, 0.003, 0.3])
