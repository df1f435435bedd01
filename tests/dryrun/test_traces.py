"""A preflight leaves no trace in the user's program."""

import _thread
import argparse
import contextlib
import itertools
import os
import signal
import sys
import threading
import time

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

import shapesafe as ss
from shapesafe.dryrun.fake import inference
from shapesafe.dryrun.model.isolation import child

pytestmark = pytest.mark.usefixtures("anywhere")


def batches():
    generator = torch.Generator().manual_seed(1)
    return [tuple(torch.randn(8, n, generator=generator) for n in (4, 1)) for _ in range(4)]


def new_model():
    torch.manual_seed(0)
    return nn.Linear(4, 1)


def assert_trains_as_a_plain_loop(make_loss):
    expected, loss = new_model(), make_loss()
    optimizer = torch.optim.SGD(expected.parameters(), lr=0.1)
    for batch in batches():
        optimizer.zero_grad()
        loss(expected, *batch).backward()
        optimizer.step()
    for preflight in (False, True):
        model = new_model()
        ss.train(
            model, ss.SGD(lr=0.1), loss=make_loss(), data=batches(), epochs=1, preflight=preflight
        )
        torch.testing.assert_close(model.weight, expected.weight, msg=f"{preflight=} differs")


def test_counter_in_a_closure():
    """A warm-up that counts calls in a closure starts from zero at step 1."""

    def make_loss():
        calls = 0

        def loss(model, x, y):
            nonlocal calls
            calls += 1
            return F.mse_loss(model(x), y) * min(calls / 10, 1)

        return loss

    assert_trains_as_a_plain_loop(make_loss)


@pytest.mark.filterwarnings("ignore:it was not run")
def test_iterator_that_the_loss_reads():
    """The preflight uses up nothing of an iterator that the loss draws from."""

    def make_loss():
        weights = itertools.count(0.1, 0.1)
        return lambda model, x, y: F.mse_loss(model(x), y) * next(weights)

    assert_trains_as_a_plain_loop(make_loss)


def test_list_in_an_object():
    """After preflight, a list that the loss object appends to is still empty."""

    class Loss:
        def __init__(self):
            self.sizes = []

        def __call__(self, model, x, y):
            self.sizes.append(len(x))
            return F.mse_loss(model(x), y)

    loss = Loss()
    ss.preflight(new_model(), *batches()[0], loss=loss)
    assert loss.sizes == []


def test_state_in_a_keyword_only_default():
    def make_loss():
        def loss(model, x, y, *, sizes=[], noise=np.random.default_rng(0)):  # noqa: B006, B008
            sizes.append(len(x))
            return F.mse_loss(model(x), y) * noise.random() / len(sizes)

        return loss

    assert_trains_as_a_plain_loop(make_loss)


@pytest.mark.parametrize(
    ("module", "name"),
    [(torch.cuda, "manual_seed_all"), (torch.mps, "manual_seed"), (torch.xpu, "manual_seed_all")],
)
def test_seeding_reaches_no_gpu(module, name, monkeypatch):
    def loss(model, x, y):
        torch.manual_seed(1)
        return F.mse_loss(model(x), y)

    model = new_model()
    monkeypatch.setattr(module, name, lambda seed: os.environ.update(SEEDED=str(seed)))
    monkeypatch.setenv("SEEDED", "no")
    assert ss.preflight(model, *batches()[0], loss=loss).status == "passed"
    assert os.environ["SEEDED"] == "no"


def test_numpys_global_generator_may_be_of_any_kind():
    usual = np.random.get_bit_generator()
    np.random.set_bit_generator(np.random.PCG64(0))
    try:
        report = ss.preflight(
            new_model(), *batches()[0], loss=lambda m, x, y: m(x).sum() * np.random.randn()
        )
        assert report.status == "passed"
        assert np.random.get_bit_generator().state == np.random.PCG64(0).state
    finally:
        np.random.set_bit_generator(usual)


def test_cached_tensor():
    """A tensor that the loss caches at its first call is a real one in the real run."""

    def make_loss():
        def loss(model, x, y):
            if not hasattr(loss, "scale"):
                loss.scale = y.std()
            return F.mse_loss(model(x), y) / loss.scale

        return loss

    assert_trains_as_a_plain_loop(make_loss)


def test_another_thread_keeps_its_random_stream():
    """A thread that draws from torch's generator during a preflight never gets a draw twice."""
    model, batch = new_model(), batches()[0]
    draws, done = [], threading.Event()

    def draw():
        while not done.wait(0.001):
            draws.append(tuple(torch.rand(4, dtype=torch.float64).tolist()))

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        for _ in range(5):
            ss.preflight(model, *batch, loss=lambda model, x, y: F.mse_loss(model(x), y))
    finally:
        done.set()
        thread.join()
    repeated = len(draws) - len(set(draws))
    assert repeated == 0


STEPS = 0


def test_counters_of_a_class_and_of_a_module():
    class Counting(nn.Linear):
        calls = 0

        def forward(self, x):
            global STEPS
            STEPS += 1
            type(self).calls += 1
            return super().forward(x)

    ss.preflight(Counting(4, 1), torch.ones(8, 4))
    ss.preflight(lambda: Counting(4, 1), loss=annotated_loss)
    assert (Counting.calls, STEPS) == (0, 0)


SEEN, OPTIONS, NOISE = [], argparse.Namespace(step=0), np.random.default_rng(0)


def test_state_that_forward_or_a_helper_names():
    class Counting(nn.Linear):
        history = {}  # noqa: RUF012

        def forward(self, x):
            self.options.step += 1
            return super().forward(x) * self.noise()

        def noise(self):
            self.history[len(self.history)] = None
            return NOISE.random()

    def loss(model, x):
        OPTIONS.step += 1
        [SEEN.append(row) for row in range(2)]
        return model(x).sum()

    model, noise = Counting(4, 1), NOISE.bit_generator.state
    model.options = argparse.Namespace(step=0)
    assert ss.preflight(model, torch.ones(8, 4), loss=loss).status == "passed"
    assert (SEEN, OPTIONS.step, model.options.step, Counting.history) == ([], 0, 0, {})
    assert NOISE.bit_generator.state == noise


def test_an_iterator_that_the_model_holds_is_not_used_up():
    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * next(self.factors)

    model = Scaled(4, 1)
    model.factors = itertools.count()
    ss.preflight(model, torch.ones(8, 4))
    assert next(model.factors) == 0


def annotated_loss(model, x: ss.Float[torch.Tensor, "batch 4"]):
    return model(x).sum()


def drawing_from(source):
    return lambda model, x, y: F.mse_loss(model(x), y) * float(next(source))


def test_a_loaders_workers_keep_their_batches():
    weights = iter(DataLoader(range(4), num_workers=1, timeout=60))
    report = ss.preflight(new_model(), *batches()[0], loss=drawing_from(weights))
    assert report.status == "inconclusive"
    assert [int(weight) for weight in weights] == [0, 1, 2, 3]


def needs_child():
    if not child.can_fork():
        pytest.skip("needs a fork")


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_open_files_stay_as_they_were(tmp_path, mode):
    needs_child()
    (tmp_path / "weights").write_text("1\n" * 50)
    with (tmp_path / "weights").open(mode) as weights, (tmp_path / "log").open("w") as log:
        log.write("before\n")

        def loss(model, x, y):
            print("step", file=log, flush=True)
            return drawing_from(weights)(model, x, y)

        assert ss.preflight(new_model(), *batches()[0], loss=loss).status == "passed"
        assert len(list(weights)) == 50
    assert (tmp_path / "log").read_text() == "before\n"


def test_what_the_model_prints_is_shown(capsys):
    ss.preflight(new_model(), torch.ones(8, 4), loss=lambda m, x: print("hello") or m(x).sum())
    assert "hello\n" in capsys.readouterr().out


def test_the_model_finds_the_streams_attributes(capfd):
    def loss(model, x):
        assert sys.stdout.fileno() > 0 and sys.stdout.buffer.writable()
        return model(x).sum()

    with contextlib.redirect_stdout(sys.__stdout__):
        assert ss.preflight(new_model(), torch.ones(8, 4), loss=loss).problems() == ""


def test_a_crash_costs_only_the_verdict():
    needs_child()
    report = ss.preflight(
        new_model(), torch.ones(8, 4), loss=lambda m, x: os.kill(os.getpid(), signal.SIGKILL)
    )
    assert report.status == "inconclusive"


def test_a_lock_that_another_thread_held_at_the_fork_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(child, "_STALL_SECONDS", 0.5)
    lock = threading.Lock()
    lock.acquire()
    timer = threading.Timer(0.3, lock.release)
    timer.start()

    def loss(model, x):
        with lock:
            return model(x).sum()

    assert ss.preflight(new_model(), torch.ones(8, 4), loss=loss).status == "passed"


def test_a_thread_that_python_does_not_know_of_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(child, "_STALL_SECONDS", 0.5)
    lock = threading.Lock()
    lock.acquire()
    _thread.start_new_thread(lambda: (time.sleep(0.3), lock.release()), ())

    def loss(model, x):
        with lock:
            return model(x).sum()

    assert ss.preflight(new_model(), torch.ones(8, 4), loss=loss).status == "passed"


def test_a_child_that_cannot_use_autograd_hands_the_work_back(monkeypatch):
    monkeypatch.setattr(child, "_try_backward", lambda: 1 / 0)
    assert ss.preflight(new_model(), torch.ones(8, 4)).status == "passed"


def test_a_child_hands_back_what_it_worked_out(monkeypatch):
    needs_child()
    model, x = nn.Linear(41, 43), torch.ones(3, 41)
    first = ss.preflight(model, x)
    monkeypatch.setattr(inference, "_work_out", None)
    assert str(ss.preflight(model, x)) == str(first)
