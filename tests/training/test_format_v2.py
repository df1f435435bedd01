"""Files of format version 2 must open in every release. Never write format_v2/ again.

`run.safetensors` is `run_for(steps=7)`, which is two batches into its second epoch.
"""

import hashlib
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import shapesafe as ss
from tests.training import test_format_v1 as v1

FILE = Path(__file__).with_name("format_v2") / "run.safetensors"
DIGEST = "20afb33e6ab7068f"
CONFIG = {"heads": 4, "betas": (0.9, 0.95), "data": {"dtype": torch.bfloat16}}


@ss.checked
class Model(nn.Sequential):
    def __init__(self, heads: ss.Dim, phase):
        super().__init__(*v1.make_model(phase))


class Normalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("running", torch.ones(()))

    def forward(self, model, tokens):
        loss = v1.loss(model, tokens)
        return loss / self.running.lerp_(loss.detach(), 0.5).clone()


class Stream:
    place = reads = 0

    def __iter__(self):
        while self.place < 5:
            self.place, self.reads = self.place + 1, self.reads + 1
            yield v1.TOKENS.split(4)[self.place - 1]
        self.place = 0

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


def run_for(steps, phase=0.0, checkpoint=None, heads=4, data=None, lr=0.01):
    return ss.train(
        Model(heads, phase),
        ss.AdamW(lr=lr),
        loss=Normalised(),
        data=data or Stream(),
        validation=[v1.TOKENS],
        steps=steps,
        log_every=2,
        validate_every=3,
        callbacks=[ss.EarlyStopping(patience=9, restore_best=False)],
        checkpoint=checkpoint,
        config=CONFIG,
        preflight=False,
    )


def test_the_file_is_the_one_that_was_released():
    assert hashlib.sha256(FILE.read_bytes()).hexdigest()[:16] == DIGEST


def test_its_config_is_read():
    assert ss.read_config(FILE) == CONFIG


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_run_resumes_and_seeks(tmp_path):
    data, path = Stream(), shutil.copy(FILE, tmp_path)
    resumed, unbroken = run_for(12, phase=2, checkpoint=path, data=data), run_for(12)
    assert data.reads == 5
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict())
    torch.testing.assert_close(resumed.history, unbroken.history, rtol=1e-5, atol=0)


def test_another_run_is_noticed(tmp_path):
    path = shutil.copy(FILE, tmp_path)
    with pytest.raises(ss.CheckpointError, match="heads was 4 and is now 8"):
        run_for(12, checkpoint=path, heads=8)
    with pytest.warns(UserWarning, match=r"lr was 0\.01 and is now 0\.5"):
        run_for(12, checkpoint=path, lr=0.5)
