"""A run that is cut off and resumed ends bit-identical to one that was not."""

import copy
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import shapesafe as ss
from tests.training.models import (
    assert_identical,
    batches,
    examples,
    fit,
    mse_and_mae,
    noisy_model,
    on,
    plain_model,
)
from tests.training.sources import SOURCES, SelfAugmented


class Crash(BaseException):
    pass


def crash():
    raise Crash


def at_step(step, action):
    return on(batch_end=lambda run: run.step == step and action())


def noisy_loss(model, x, y):
    return mse_and_mae(model, x + 0.01 * (random.random() + np.random.randn()), y)


def experiment(make=dict, seed=0, cut=(), **options):
    random.seed(seed)
    np.random.seed(seed)
    defaults = {"model": noisy_model(seed), "optimizer": ss.AdamW(lr=0.01), "loss": noisy_loss}
    defaults |= {"steps": 13, "every": 2, "validation": batches(), "callbacks": []}
    options = defaults | options | make()
    return fit(**options | {"callbacks": [*options["callbacks"], *cut]})


def assert_same_run(actual, expected):
    assert_identical(actual.model, expected.model)
    assert_identical(*(run.optimizer.state_dict()["state"] for run in (actual, expected)))
    for name in "history", "metrics", "step", "epoch", "lr":
        assert getattr(actual, name) == getattr(expected, name)


def assert_resumes(path, make=dict, cuts=(7, 11), **options):
    expected = experiment(make, **options)
    for seed, step in enumerate(cuts):
        with pytest.raises(Crash):
            experiment(make, seed, [at_step(step, crash)], checkpoint=path, **options)
    actual = experiment(make, seed=9, checkpoint=path, **options)
    assert_same_run(actual, expected)
    return actual, expected


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs" / "run.safetensors"


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
@pytest.mark.parametrize("every", [2, None])
@pytest.mark.parametrize("name", SOURCES)
def test_every_kind_of_data(path, name, every):
    if (name, every) == ("generator", None):
        every = 5  # it has no epochs
    assert_resumes(path, SOURCES[name], every=every)


@pytest.mark.parametrize(
    "options",
    [
        {"schedule": ss.schedules.warmup(3, ss.schedules.cosine(12)), "clip_norm": 0.5},
        {"accumulate": 2},
        {"autocast": torch.float16},
        {"optimizer": ss.SGD(lr=0.05, momentum=0.9)},
        {"optimizer": ss.Adagrad()},
        {"optimizer": ss.RMSprop(centered=True)},
        {"optimizer": ss.LBFGS(lr=0.01, max_iter=2)},
    ],
)
def test_every_option(path, options):
    assert_resumes(path, **options)


def test_validation_data_with_a_generator_of_its_own(path):
    assert_resumes(path, lambda: {"validation": SelfAugmented()}, batch_size=5)


def test_channels_last(path):
    def make():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(4, 1))
        data = (torch.randn(22, 3, 3, 3), examples()[1])
        return {"model": model.to(memory_format=torch.channels_last), "data": data}

    assert_resumes(path, make, batch_size=5, validation=None)


class Averager(ss.Callback):
    def on_train_begin(self, run):
        self.model = copy.deepcopy(run.model)
        run.lr *= 2

    def on_epoch_begin(self, run):
        run.lr *= 0.7
        run.model[2].p = 0.1 * (1 + run.epoch)  # which no state_dict holds

    def on_batch_end(self, run):
        self.model[0].bias.data.lerp_(run.model[0].bias.data, 0.1)
        run.history.setdefault("averaged", []).append(self.model[0].bias[0].item())

    def state_dict(self):
        return self.model.state_dict()

    def load_state_dict(self, state):
        self.model.load_state_dict(state)


def test_callbacks_that_keep_state_and_change_the_rate(path):
    assert_resumes(path, lambda: {"callbacks": [Averager()]}, schedule=ss.schedules.cosine(20))


@pytest.mark.parametrize("options", [None, ss.SGD(lr=0.1, momentum=0.5)])
def test_a_callback_that_unfreezes_a_layer_or_switches_the_optimizer(path, options):
    def unfreeze(run):
        if run.step == 3:
            run.model.requires_grad_()
            run.optimizer.rebind(run.model)
            if options:
                groups = [ss.Group("0.*", lr=0.01)]
                run.optimizer = ss.init_optimizer(options, run.model, groups)

    def make():
        model = noisy_model()
        model[0].requires_grad_(False)
        return {"model": model, "callbacks": [on(batch_end=unfreeze)]}

    assert_resumes(path, make)


@pytest.mark.parametrize("every", [None, 2])
@pytest.mark.parametrize("steps", [3, 5, 13])
@pytest.mark.parametrize("name", ["loader", "own generator"])
def test_a_run_that_ended_goes_on_as_if_it_had_not(path, name, steps, every):
    experiment(SOURCES[name], steps=steps, every=every, checkpoint=path)
    resumed = experiment(SOURCES[name], seed=9, every=every, checkpoint=path)
    assert_same_run(resumed, experiment(SOURCES[name], every=every))


def test_a_run_that_stopped_early_stays_stopped(path):
    def make():
        return {"callbacks": [ss.EarlyStopping(patience=2, min_delta=9, restore_best=True)]}

    actual, _ = assert_resumes(path, make, cuts=[5])
    assert actual.step == 6
    assert_same_run(experiment(make, seed=3, checkpoint=path), actual)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_real_kill(path):
    script = (
        "import os, signal, sys; from tests.training import test_resume as t;"
        "kill = t.at_step(8, lambda: os.kill(os.getpid(), signal.SIGKILL));"
        "t.experiment(t.SOURCES['loader'], cut=[kill], checkpoint=sys.argv[1])"
    )
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script, path], cwd=root, timeout=120)
    assert done.returncode == -signal.SIGKILL
    steps = []
    watch = on(batch_begin=lambda run: steps.append(run.step))
    resumed = experiment(SOURCES["loader"], 9, [watch], checkpoint=path)
    assert steps[0] == 6
    assert_same_run(resumed, experiment(SOURCES["loader"]))


def test_other_batches_are_refused_within_an_epoch_but_not_after_one(path):
    fit(data=examples(), batch_size=5, steps=3, checkpoint=path)
    with pytest.raises(ss.CheckpointError, match="batch_size was 5 and is now 11"):
        fit(data=examples(), batch_size=11, epochs=2, checkpoint=path)
    fit(data=examples(), batch_size=5, epochs=1, checkpoint=path)
    assert fit(data=examples(), batch_size=11, epochs=2, checkpoint=path).step == 7


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: ss.save_checkpoint(path, plain_model()), "holds no run to resume"),
        (lambda path: path.write_text("my notes, which matter"), "not a shapesafe checkpoint"),
        (lambda path: fit(plain_model(hidden=3), checkpoint=path), r"0.weight: saved as"),
        (lambda path: fit(optimizer=ss.Adam(), checkpoint=path), "saved as Adam, but is SGD"),
    ],
)
def test_a_file_that_cannot_be_resumed_is_left_alone(tmp_path, write, message):
    path, model = tmp_path / "run", plain_model(seed=4)
    write(path)
    before = path.read_bytes()
    with pytest.raises(ss.CheckpointError, match=message):
        fit(model, epochs=2, checkpoint=path)
    assert path.read_bytes() == before
    assert_identical(model, plain_model(seed=4))


def test_a_callback_that_could_not_be_resumed_is_refused_before_step_1(path):
    class Forgetful(ss.Callback):
        def state_dict(self):
            return {}

    model = plain_model()
    with pytest.raises(TypeError, match="Forgetful has state_dict but no load_state_dict"):
        fit(model, callbacks=[Forgetful()], checkpoint=path)
    assert_identical(model, plain_model())
