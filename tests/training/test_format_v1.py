"""Files of format version 1 must open in every release. Never write format_v1/ again.

`saved.safetensors` is `save_checkpoint` of `objects()` after `use`. `run.safetensors` is
`run_for(steps=7)`, which is two batches into its second epoch.
"""

import hashlib
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import shapesafe as ss
from tests.training.test_checkpoints import PLAIN_VALUES, Box

FOLDER = Path(__file__).with_name("format_v1")
DIGESTS = {"run.safetensors": "1177906576233d79", "saved.safetensors": "01c7223263759c36"}
TOKENS = torch.arange(20) % 5
TENSORS = [torch.eye(2).to_sparse(), torch.tensor([1j], dtype=torch.complex128), torch.ones(0)]


def make_model(phase=0.0):
    """Its weights come from a formula, since torch's random numbers may change."""
    model = nn.Sequential(nn.Embedding(5, 3), nn.BatchNorm1d(3), nn.Linear(3, 5))
    model[2].weight = model[0].weight
    for parameter in model.parameters():
        parameter.data = (torch.arange(parameter.numel()) + phase).cos().view_as(parameter)
    return model


def loss(model, tokens):
    return F.cross_entropy(model(tokens), (tokens + 1) % 5)


def objects(phase=0.0, lr=0.01):
    model, teacher = make_model(phase), make_model(phase + 1).bfloat16()
    groups = [ss.Group("*.bias", weight_decay=0)]
    state = ss.init_optimizer(ss.AdamW(lr=lr), model, groups)
    return model, state, {"teacher": teacher, "values": Box(), "tensors": Box()}


def use(model, state, extra):
    ss.run_step(model, state, loss(model, TOKENS[:7]))
    extra["values"].value, extra["tensors"].value = PLAIN_VALUES[:-1], TENSORS
    return model, state, extra


def run_for(steps, phase=0.0, checkpoint=None):
    return ss.train(
        *objects(phase)[:2],
        loss=loss,
        data=list(TOKENS.split(4)),
        validation=[TOKENS],
        steps=steps,
        schedule=ss.schedules.cosine(12),
        callbacks=[ss.EarlyStopping(restore_best=True)],
        checkpoint=checkpoint,
        preflight=False,
    )


def test_the_files_are_those_that_were_released():
    digests = {
        file.name: hashlib.sha256(file.read_bytes()).hexdigest()[:16] for file in FOLDER.iterdir()
    }
    assert digests == DIGESTS


def test_a_saved_checkpoint_loads():
    model, state, extra = objects(phase=2, lr=1)
    ss.load_checkpoint(FOLDER / "saved.safetensors", model, state, extra)
    expected_model, expected_state, expected_extra = use(*objects())
    assert state.options == expected_state.options
    assert repr(extra["values"].value) == repr(expected_extra["values"].value)
    torch.testing.assert_close(extra["tensors"].value, TENSORS)
    torch.testing.assert_close(
        extra["teacher"].state_dict(), expected_extra["teacher"].state_dict()
    )
    for pair in (model, state), (expected_model, expected_state):
        ss.run_step(*pair, loss(pair[0], TOKENS[:3]))
    torch.testing.assert_close(model.state_dict(), expected_model.state_dict())


def test_a_run_resumes(tmp_path):
    path = shutil.copy(FOLDER / "run.safetensors", tmp_path)
    resumed, unbroken = run_for(12, phase=2, checkpoint=path), run_for(12)
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict())
    assert resumed.history["val_loss"] == pytest.approx(unbroken.history["val_loss"], rel=1e-5)
    assert resumed.history["loss"] == pytest.approx(unbroken.history["loss"], rel=1e-5)
