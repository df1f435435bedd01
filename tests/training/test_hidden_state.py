"""State that data or a loss keeps out of sight: a preflight leaves it, and a resume restores it."""

import itertools
import os
import types
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, default_collate

from shapesafe.dryrun.model.isolation import child
from tests.training.models import assert_identical, batches, examples, fit, mse, on, plain_model

X, Y = examples(12)
needs_fork = pytest.mark.skipif(not child.has_fork(), reason="needs a fork")


class Noise:
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def __call__(self, x):
        return x + float(self.generator.random())


class Rows:
    def __init__(self, transform=lambda x: x):
        self.transform = transform

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return self.transform(X[row]), Y[row]


class Stream:
    def __init__(self, transform):
        self.transform = transform

    def __iter__(self):
        return ((self.transform(x), y) for x, y in batches(12, 4))


def counter():
    count = itertools.count()
    return lambda x: x + next(count) / 100


def counting_sampler():
    passes = itertools.count()

    class Shifting:
        def __len__(self):
            return 2

        def __iter__(self):
            first = next(passes)
            return iter([[first, first + 1], [first + 2, first + 3]])

    return {"data": DataLoader(Rows(), batch_sampler=Shifting())}


def sharing(make, transform):
    return {"data": make(transform), "validation": make(transform)}


def loader(transform):
    return DataLoader(Rows(transform), 4)


def assert_preflight_changes_nothing(make):
    runs = [fit(**make(), epochs=2, preflight=flag) for flag in (True, False)]
    assert_identical(runs[0].model, runs[1].model)
    assert runs[0].history == runs[1].history


@needs_fork
@pytest.mark.parametrize(
    "make",
    [counting_sampler, lambda: sharing(loader, counter()), lambda: sharing(Stream, counter())],
)
def test_reading_early_leaves_no_trace(make):
    assert_preflight_changes_nothing(make)


def test_without_a_fork_a_transforms_generator_is_put_back(monkeypatch):
    monkeypatch.setattr(child, "has_fork", lambda: False)
    assert_preflight_changes_nothing(lambda: sharing(loader, Noise()))


@needs_fork
def test_reading_early_takes_nothing_out_of_a_pipe():
    source, sink = os.pipe()
    os.write(sink, bytes([1, 2]))
    os.close(sink)

    def received(pipe):
        while number := pipe.read(1):
            yield X * number[0], Y

    with open(source, "rb", buffering=0) as pipe:
        actual = fit(validation=received(pipe), preflight=True)
    assert actual.history == fit(validation=[(X, Y), (X * 2, Y)]).history


def in_a_collation():
    noise = Noise()

    def collate(rows):
        x, y = default_collate(rows)
        return noise(x), y

    return {"data": DataLoader(Rows(), 4, collate_fn=collate)}


def in_the_loss():
    noise = Noise()
    return {"loss": lambda model, x, y: mse(model, noise(x), y)}


def in_the_model():
    class Noisy(nn.Sequential):
        def forward(self, x):
            return super().forward(x + torch.rand((), generator=self.generator))

    model = Noisy(*plain_model())
    model.generator = torch.Generator().manual_seed(0)
    return {"model": model}


def in_a_trainer():
    """The loss can reach the generator, but it is the data that draws from it."""

    class Trainer(Noise):
        def batches(self):
            while True:
                yield self(X), Y

        def loss(self, model, x, y):
            return mse(model, x, y)

    trainer = Trainer()
    return {"data": itertools.islice(trainer.batches(), 99), "loss": trainer.loss}


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"data": loader(Noise())},
        lambda: {"data": Stream(Noise())},
        in_a_collation,
        in_the_loss,
        in_the_model,
        in_a_trainer,
    ],
)
def test_a_generator_that_is_referred_to_is_resumed(make, tmp_path):
    for steps in 2, 4, 8:
        resumed = fit(**make(), steps=steps, checkpoint=tmp_path / "run")
    assert_identical(resumed.model, fit(**make(), steps=8).model)


SCALE = nn.Parameter(torch.ones(()))
HELD = {"scales": [types.SimpleNamespace(one=SCALE)]}


class Scaled(nn.Module):
    def forward(self, model, x, y):
        return mse(model, x * SCALE, y)


@pytest.mark.parametrize(
    ("loss", "name"),
    [
        (lambda m, x, y: sum(mse(m, x * SCALE, y) for _ in range(2)), "SCALE"),
        (lambda m, x, y: mse(m, x * HELD["scales"][0].one, y), r"HELD\['scales'\]\[0\].one"),
        (Scaled(), "SCALE"),
    ],
)
def test_an_untrained_parameter_is_found_wherever_the_loss_keeps_it(loss, name):
    with pytest.warns(UserWarning, match=f"loss.{name} gets a gradient"):
        fit(loss=loss)


def test_the_search_runs_no_code_of_what_it_finds(tmp_path):
    class Touchy:
        __slots__ = ()

        def __getattr__(self, name):
            raise RuntimeError(name)

    held = [Touchy(), weakref.proxy(Noise())]
    run = fit(loss=lambda m, x, y: mse(m, x, y) * len(held), checkpoint=tmp_path / "run")
    assert run.step == 5


@needs_fork
def test_a_validation_stream_is_opened_when_it_is_due():
    class Following:
        factor = 0

        def __iter__(self):
            return iter([(X * self.factor, Y)])

    def make():
        stream = Following()
        follow = on(batch_end=lambda run: setattr(stream, "factor", run.step))
        return {"validation": stream, "callbacks": [follow]}

    assert_preflight_changes_nothing(make)
