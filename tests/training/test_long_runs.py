"""Intervals, endless data, seeking in a stream, the config, and signals."""

import enum
import itertools
import os
import signal
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import shapesafe as ss
from tests.training.models import assert_identical, batches, fit, mse, noisy_model, on, plain_model
from tests.training.sources import Augmented, jitter
from tests.training.test_resume import Crash, assert_resumes, assert_same_run, at_step, crash


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def saved_step(path):
    return fit(steps=0, checkpoint=path).step


def test_logging_validation_and_saving_have_their_own_intervals(path):
    reports = []
    note = on(report=lambda run: reports.append((run.step, *run.reported)))
    options = {"log_every": 2, "validate_every": 3, "save_every": 4, "validation": batches()}
    with pytest.raises(Crash):
        fit(steps=9, checkpoint=path, callbacks=[note, at_step(7, crash)], **options)
    assert reports == [(2, "loss"), (3, "val_loss"), (4, "loss"), (6, "loss", "val_loss")]
    assert saved_step(path) == 4


def test_a_run_with_three_intervals_resumes(path):
    assert_resumes(path, log_every=2, validate_every=3, save_every=5)


@pytest.mark.parametrize(("monitor", "end"), [("val_loss", 9), ("loss", 6)])
def test_early_stopping_counts_only_the_reports_of_its_metric(monitor, end):
    stopper = ss.EarlyStopping(monitor, patience=2, min_delta=9)
    options = {"log_every": 2, "validate_every": 3, "validation": batches()}
    assert fit(steps=20, callbacks=[stopper], **options).step == end


def test_early_stopping_on_a_metric_that_never_comes_is_still_refused():
    options = {"log_every": 2, "validate_every": 3, "validation": batches()}
    with pytest.raises(ValueError, match="monitors 'val_los'"):
        fit(steps=20, callbacks=[ss.EarlyStopping("val_los")], **options)


def test_endless_data_is_saved_without_an_interval(path):
    with pytest.raises(Crash):
        fit(
            data=itertools.cycle(batches()),
            steps=40,
            checkpoint=path,
            callbacks=[at_step(11, crash)],
        )
    assert fit(data=itertools.cycle(batches()), steps=0, checkpoint=path).step == 8


class Endless:
    """Knows its place, and draws from the global generators."""

    place = reads = 0

    def __iter__(self):
        while True:
            x, y = batches()[self.place % 5]
            self.place, self.reads = self.place + 1, self.reads + 1
            yield jitter(x), y

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_stream_with_a_state_dict_is_not_read_again(path, accumulate):
    for steps in 10, 11, 13:
        data = Endless()
        resumed = fit(data=data, steps=steps, accumulate=accumulate, checkpoint=path)
    assert data.reads == 2 * accumulate
    assert_same_run(resumed, fit(data=Endless(), steps=13, accumulate=accumulate))


def test_a_state_dict_that_cannot_be_saved_falls_back_to_reading_again(path):
    class Opaque(Endless):
        def state_dict(self):
            return {"place": object()}

    for steps in 3, 6:
        with pytest.warns(UserWarning, match="state_dict of Opaque is left out"):
            resumed = fit(data=Opaque(), steps=steps, checkpoint=path)
    assert_same_run(resumed, fit(data=Endless(), steps=6))


class Norm(enum.Enum):
    LAYER = "layer"


@dataclass(frozen=True)
class Block:
    norm: Norm = Norm.LAYER
    betas: tuple[float, float] = (0.9, 0.95)


@dataclass
class Config:
    hidden: int
    folder: Path | None = Path("data")
    dtype: torch.dtype = torch.bfloat16
    blocks: list[Block] = field(default_factory=lambda: [Block()])


def test_a_config_is_read_before_there_is_a_model(path):
    fit(plain_model(hidden=3), config=Config(3), checkpoint=path)
    config = ss.read_config(path, Config)
    assert config == Config(3)
    assert ss.read_config(path)["blocks"] == [{"norm": "layer", "betas": (0.9, 0.95)}]
    fit(plain_model(hidden=config.hidden), epochs=2, checkpoint=path)
    assert ss.read_config(path, Config) == config  # a resume without one keeps it
    with pytest.warns(UserWarning, match="folder was 'data' and is now None"):
        fit(plain_model(hidden=3), epochs=3, config=replace(config, folder=None), checkpoint=path)


def test_configs_that_cannot_be_saved_or_read(path):
    with pytest.raises(TypeError, match=r"config\.model\[0\] is Linear"):
        fit(config={"model": [torch.nn.Linear(1, 1)]}, checkpoint=path)
    with pytest.raises(TypeError, match="must be a dict or a dataclass"):
        ss.save_checkpoint(path, plain_model(), config="small")
    with pytest.raises(FileNotFoundError):
        ss.read_config(path)
    ss.save_checkpoint(path, plain_model())
    with pytest.raises(ss.CheckpointError, match="holds no config"):
        ss.read_config(path)
    ss.save_checkpoint(path, plain_model(), config={"width": 1})
    with pytest.raises(ss.CheckpointError, match=r"width was saved.*hidden has no default"):
        ss.read_config(path, Config)


def interrupting(calls, number=signal.SIGINT, times=1):
    """A loss that raises the signal in that one of its calls."""
    counter = itertools.count(1)

    def loss(model, x, y):
        for _ in range(times if next(counter) == calls else 0):
            signal.raise_signal(number)
        return mse(model, x, y)

    return loss


@pytest.mark.parametrize(("call", "step"), [(1, 1), (3, 2), (5, 3), (7, 3), (14, 5)])
def test_ctrl_c_saves_at_the_next_whole_step_also_within_validation(path, call, step):
    def run(**options):
        options |= {"accumulate": 2, "validation": DataLoader(Augmented(), 5), "epochs": 2}
        return fit(noisy_model(), **options)

    with pytest.raises(KeyboardInterrupt):
        run(loss=interrupting(call), checkpoint=path)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    steps = []
    resumed = run(checkpoint=path, callbacks=[on(train_begin=lambda run: steps.append(run.step))])
    assert steps == [step]
    assert_same_run(resumed, run())


def test_a_second_ctrl_c_does_not_wait(path):
    with pytest.raises(KeyboardInterrupt):
        fit(loss=interrupting(2, times=2), checkpoint=path)
    assert not path.exists()


def test_the_scripts_own_handler_is_called_after_the_save(path):
    found = []
    previous = signal.signal(signal.SIGTERM, lambda *_: found.append(path.exists()))
    try:
        run = fit(loss=interrupting(2, signal.SIGTERM, times=2), checkpoint=path)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert found == [True]
    assert_identical(run.model, fit().model)


def job(path, loss=mse):
    data = DataLoader(Augmented(), 2, num_workers=1)
    return fit(data=data, loss=loss, checkpoint=path)


def ending_the_job(model, x, y, calls=itertools.count(1)):  # noqa: B008
    if next(calls) == 3:
        os.killpg(0, signal.SIGTERM)  # its own session, which holds the worker too
    return mse(model, x, y)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without a signal")
def test_sigterm_to_a_job_and_its_workers(path):
    script = "import sys, tests.training.test_long_runs as t; t.job(sys.argv[1], t.ending_the_job)"
    command, root = [sys.executable, "-c", script, path], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, timeout=240, start_new_session=True)
    assert done.returncode == -signal.SIGTERM
    assert fit(data=DataLoader(Augmented(), 2), steps=0, checkpoint=path).step == 3
    assert_same_run(job(path), job(None))
