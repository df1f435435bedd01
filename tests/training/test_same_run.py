"""A resume continues the same run, and a checkpoint stays good."""

import contextlib
import re
import warnings

import pytest
import torch
from torch import distributed, nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import shapesafe as ss
from tests.machine import LOOPBACK
from tests.training import models
from tests.training.matrix_data import Rows
from tests.training.models import assert_identical, batches, noisy_model, on, plain_model


def loss(model, x, y):
    return F.mse_loss(model(x), y), {"absolute": 100 * F.l1_loss(model(x), y)}


def examples():
    generator = torch.Generator().manual_seed(1)
    return torch.randn(24, 4, generator=generator), torch.randn(24, 1, generator=generator)


def fit(path, **options):
    torch.manual_seed(0)
    return ss.train(nn.Linear(4, 1), ss.SGD(lr=0.05), loss=loss, checkpoint=path, **options)


def test_other_batches_within_an_epoch(tmp_path):
    """An epoch begun in batches of 8 is not finished in batches of 11, which skips examples."""
    path, dataset = tmp_path / "run.safetensors", TensorDataset(*examples())
    fit(path, data=DataLoader(dataset, 8), steps=2)
    seen = []

    class Note(ss.Callback):
        def on_batch_end(self, run):
            seen.append(run.batch[0])

    try:
        fit(path, data=DataLoader(dataset, 11), epochs=1, callbacks=[Note()])
    except ss.CheckpointError as error:
        assert "batch" in str(error)
        return
    torch.testing.assert_close(torch.cat(seen), examples()[0][16:])


def test_another_monitored_metric(tmp_path):
    """EarlyStopping does not compare a new metric with the saved best of the old one."""
    path = tmp_path / "run.safetensors"
    options = {"data": examples(), "validation": examples()}
    fit(path, epochs=2, callbacks=[ss.EarlyStopping("val_loss")], **options)
    stopper = ss.EarlyStopping("val_absolute", patience=2)
    try:
        run = fit(path, epochs=6, callbacks=[stopper], **options)
    except ss.CheckpointError as error:
        assert re.search("monitor|val_absolute", str(error))
        return
    assert stopper.best in run.history["val_absolute"]


def test_weights_that_are_not_finite_are_not_saved(tmp_path):
    """An update that makes the weights NaN does not replace the last good checkpoint."""
    path = tmp_path / "run.safetensors"
    x, y = examples()
    dead = torch.cat([x[:, :3], torch.zeros(24, 1)], 1)
    torch.manual_seed(0)
    options = ss.Adam(lr=0.01, betas=(0.0, 0.0), eps=0.0)  # a gradient of 0 gives 0 / 0
    data = [(x, y), (dead, y), (x, y)]
    with contextlib.suppress(FloatingPointError, ss.CheckpointError):
        ss.train(nn.Linear(4, 1), options, loss=loss, data=data, epochs=1, every=1, checkpoint=path)
    saved = nn.Linear(4, 1)
    ss.load_checkpoint(path, saved)
    assert saved.weight.isfinite().all()


def test_zero_redundancy_optimizer_is_resumed(tmp_path, monkeypatch):
    """A run with ZeroRedundancyOptimizer is saved, and resumes to the weights of plain Adam."""
    torch.manual_seed(0)
    expected = nn.Linear(4, 1)
    optimizer = torch.optim.Adam(expected.parameters(), lr=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        loss(expected, *examples())[0].backward()
        optimizer.step()

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    options = {"data": examples(), "checkpoint": tmp_path / "run.safetensors", "preflight": False}
    try:
        for epochs in (2, 4):
            torch.manual_seed(0)
            model = nn.Linear(4, 1)
            zero = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.1)
            ss.train(model, ss.adopt(zero, model), loss=loss, epochs=epochs, **options)
    finally:
        distributed.destroy_process_group()
    torch.testing.assert_close(model.weight, expected.weight)


def batches_of(size):
    return list(zip(*(each.split(size) for each in examples()), strict=True))


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (batches_of(8), batches_of(11), "largest batch was 8 and is now 11"),
        (iter(batches_of(8)), iter(batches_of(11)), "had 8 examples and now have 11"),
        (
            DataLoader(TensorDataset(*examples()), 8),
            DataLoader(TensorDataset(*examples()), 8, shuffle=True),
            "sampler was SequentialSampler and is now RandomSampler",
        ),
    ],
)
def test_other_batches_of_any_kind_are_refused(tmp_path, before, after, message):
    fit(path := tmp_path / "run", data=before, steps=2)
    saved = path.read_bytes()
    with pytest.raises(ss.CheckpointError, match=message):
        fit(path, data=after, steps=3)
    assert path.read_bytes() == saved


@ss.checked
class Heads(nn.Linear):
    def __init__(self, heads: ss.Dim):
        super().__init__(4, 1)


def test_a_model_whose_dims_differ_is_not_resumed(tmp_path):
    options = {"loss": loss, "data": examples(), "preflight": False, "checkpoint": tmp_path / "run"}
    for epochs in 1, 2:
        ss.train(nn.Sequential(Heads(4)), ss.SGD(), epochs=epochs, **options)
    with pytest.raises(ss.CheckpointError, match=r"Dim 0\.heads was 4 and is now 8"):
        ss.train(nn.Sequential(Heads(8)), ss.SGD(), epochs=3, **options)
    with pytest.warns(UserWarning, match=r"Dim 0\.heads was 4 and is now 8"):
        ss.load_checkpoint(tmp_path / "run", nn.Sequential(Heads(8)))


@pytest.mark.parametrize("adopts", [False, True])
def test_another_rate_in_the_script_gets_a_warning_and_a_callbacks_does_not(tmp_path, adopts):
    class Halve(ss.Callback):
        def on_epoch_end(self, run):
            run.lr /= 2

    def run(lr, epochs):
        model, options = nn.Linear(4, 1), {"checkpoint": tmp_path / "run", "preflight": False}
        state = (
            ss.adopt(torch.optim.SGD(model.parameters(), lr), model) if adopts else ss.SGD(lr=lr)
        )
        options |= {"callbacks": [Halve()], "schedule": lambda step: 0.5}
        return ss.train(model, state, loss=loss, data=examples(), epochs=epochs, **options)

    with warnings.catch_warnings(action="error"):
        run(0.1, 1)
        run(0.1, 2)
    for epochs in 3, 4:
        with pytest.warns(UserWarning, match=r"lr was 0\.1 and is now 0\.3"):
            assert run(0.3, epochs).lr == pytest.approx(0.1 * 0.5 ** (epochs + 1))


def test_a_stream_that_comes_in_another_order_or_ends_sooner_is_refused(tmp_path):
    options = {"checkpoint": tmp_path / "run"}
    models.fit(data=DataLoader(Rows(range(20)), 4), steps=3, **options)
    with pytest.raises(ss.CheckpointError, match="number of workers was 1 and is now 2"):
        models.fit(data=DataLoader(Rows(range(20)), 4, num_workers=2), steps=5, **options)
    with pytest.raises(ss.CheckpointError, match="data now ends after 2"):
        models.fit(data=DataLoader(Rows(range(8)), 4), steps=5, **options)


def test_the_end_of_the_last_epoch_is_saved_though_its_last_step_was(tmp_path):
    options = {"checkpoint": tmp_path / "run", "every": 5}
    shrink = on(epoch_end=lambda run: run.model[0].weight.data.mul_(0.5))
    run, saved = models.fit(callbacks=[shrink], **options), plain_model()
    ss.load_checkpoint(tmp_path / "run", saved)
    assert_identical(saved, run.model)
    assert models.fit(data=batches(size=11), epochs=2, **options).step == 7


@pytest.mark.parametrize("name", ["0.bias", "1.running_var"])
def test_a_frozen_weight_or_a_running_statistic_that_is_nan_is_not_saved(name, tmp_path):
    model = noisy_model()
    model[0].bias.requires_grad_(False)
    spoil = on(epoch_end=lambda run: model.state_dict()[name].fill_(torch.nan))
    with pytest.raises(ss.NonFiniteLossError, match=name):
        models.fit(model, callbacks=[spoil], checkpoint=tmp_path / "run")
    assert not (tmp_path / "run").exists()
