"""Bad input gets an error that names the cause, before step 1, and changes nothing."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset, TensorDataset

import shapesafe as ss
from tests.training.models import (
    assert_identical,
    batches,
    examples,
    fit,
    mse,
    noisy_model,
    plain_model,
    snapshot,
)

X, Y = examples()
DATASET = Subset(TensorDataset(X, Y), range(22))

BAD_ARGUMENTS = [
    ({"data": (X[:0], Y[:0]), "batch_size": 4}, "data is empty"),
    ({"data": []}, "data is empty"),
    ({"data": ()}, "data is empty"),
    ({"data": iter([])}, "data is empty"),
    ({"data": Subset(DATASET, []), "batch_size": 4}, "data is empty"),
    ({"data": DataLoader(DATASET, 32, drop_last=True)}, "With drop_last"),
    ({"data": [(X[:0], Y[:0])]}, "a batch with no examples"),
    ({"validation": []}, "validation is empty"),
    ({"data": (X, Y[:20])}, r"unequal lengths: data\[0\] has 22, data\[1\] has 20"),
    ({"validation": {"x": X, "y": Y[:2]}}, r"validation\['y'\] has 2"),
    ({"data": (X, Y.tolist())}, r"data\[1\] is of type list"),
    ({"data": (X, Y.sum())}, r"data\[1\] is a scalar"),
    ({"data": [X, Y], "batch_size": 4}, "pass a tuple of tensors"),
    ({"data": DataLoader(DATASET, 4), "batch_size": 4}, "Leave batch_size out"),
    ({"data": DATASET}, "needs a batch size"),
    ({"data": "train.csv"}, "must be a tuple of tensors"),
    ({"data": iter(batches()), "epochs": 2}, "read only once"),
    ({"validation": iter(batches()), "epochs": 2}, "needed at each report"),
    ({"validation": [(X,)]}, "1 member of a batch of validation"),
    ({"epochs": None}, "pass epochs=, steps= or both"),
    ({"log_every": 0}, "log_every must be a whole number from 1 up"),
    ({"batch_dim": -1}, "batch_dim must be an axis from 0 up"),
    ({"batch_dim": 1}, r"one number of examples.*\[5, 4\], \[5, 1\]"),
    ({"batch_dim": (0, 0, 0)}, r"has the members \[0, 1\]"),
    ({"data": (X, Y), "batch_size": 4, "batch_dim": 1}, "takes rows from the first axis"),
    ({"accumulate": 0}, "accumulate must be a whole number from 1 up"),
    ({"accumulate": 2, "optimizer": ss.LBFGS()}, "cannot accumulate"),
    ({"clip_norm": -1}, "clip_norm must be a number above 0"),
    ({"device": "gpu"}, "unknown device 'gpu'"),
    ({"device": "cuda:99"}, "no device 'cuda:99'"),
    ({"schedule": lambda step: None}, r"schedule\(0\) returned None"),
    ({"schedule": ss.schedules.cosine}, "Call it and pass its result"),
    ({"callbacks": [ss.EarlyStopping()]}, "has no validation data"),
    ({"optimizer": ss.init_optimizer(ss.Adam(), plain_model())}, "made for another model"),
    ({"checkpoint": "."}, "is a folder"),
    ({"loss": F.mse_loss}, "Wrap it"),
    ({"loss": nn.MSELoss()}, "Wrap it"),
    (
        {"loss": lambda model, batch: 0},
        r"2 members of a batch of data, but it takes \(model, batch",
    ),
]

ILL_TYPED = [
    ({"data": batches}, "Call the function"),
    ({"shard_data": "yes"}, "shard_data must be True, False or None"),
    ({"epochs": 1.5}, "epochs must be a whole number"),
    ({"autocast": "bf16"}, "autocast must be torch.bfloat16"),
    ({"schedule": 0.1}, "schedule must be a function"),
    ({"callbacks": ss.Callback()}, "must be a list"),
    ({"callbacks": [ss.EarlyStopping]}, "Pass an instance"),
    ({"callbacks": [print]}, "not a Callback"),
    ({"optimizer": torch.optim.Adam(plain_model().parameters())}, "pass adopt"),
    ({"optimizer": ss.Adam}, "must be given as options"),
    ({"loss": None}, "loss must be a function"),
]

BAD_RESULTS = [
    (lambda loss: None, "got None"),
    (lambda loss: 1.0, "Python float"),
    (lambda loss: loss.expand(5), r"must be a scalar, got float32\[5\]"),
    (lambda loss: loss.long(), "floating-point"),
    (lambda loss: loss.detach(), "not in the autograd graph"),
    (lambda loss: loss.detach().requires_grad_(), "reaches none"),
    (lambda loss: {"loss": loss}, "got dict"),
    (lambda loss: (loss, loss), r"a dict of metrics as aux, got \(\w*Tensor, \w*Tensor\)"),
    (lambda loss: (loss, {"logits": loss.expand(5)}), r"aux\['logits'\] must be one real number"),
    (lambda loss: (loss, {"loss": loss}), "other than 'loss'"),
]


def assert_refused(message, **options):
    model = noisy_model()
    before = snapshot(model)
    with pytest.raises(
        (TypeError, ValueError, ss.CheckpointError, ss.PreflightError), match=message
    ):
        fit(model, **options)
    assert_identical(model, before)


@pytest.mark.parametrize(("options", "message"), BAD_ARGUMENTS)
def test_bad_arguments(options, message):
    assert_refused(message, **options)


@pytest.mark.parametrize("preflight", [False, True])
@pytest.mark.parametrize(("spoil", "message"), BAD_RESULTS)
def test_a_loss_function_that_returns_the_wrong_thing(spoil, message, preflight):
    assert_refused(message, loss=lambda model, x, y: spoil(mse(model, x, y)), preflight=preflight)


def test_ill_typed_arguments(tmp_path):
    """In a user's kind of process: here, the import hook would refuse them first."""
    command = [sys.executable, "-m", "tests.training.test_bad_input", tmp_path / "file"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=120)
    assert not list(tmp_path.iterdir())


if __name__ == "__main__":
    for options, message in ILL_TYPED:
        assert_refused(message, **options)
    with pytest.raises(TypeError, match="extra must be a dict"):
        ss.save_checkpoint(sys.argv[1], plain_model(), extra=[plain_model()])
    with pytest.raises(TypeError, match="state must be an optimizer state"):
        ss.save_checkpoint(sys.argv[1], plain_model(), ss.Adam())
