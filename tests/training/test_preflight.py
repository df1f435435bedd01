"""What `train` tries before step 1."""

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

import shapesafe as ss
from tests.training.models import (
    assert_identical,
    batches,
    examples,
    fit,
    mse,
    noisy_model,
    on,
    plain_model,
)
from tests.training.sources import SOURCES


class Rows(IterableDataset):
    def __iter__(self):
        return zip(*examples(21), strict=True)

    def __len__(self):
        return 21


@pytest.mark.parametrize(
    "options",
    [
        {"data": examples(21), "batch_size": 5},
        {"data": Subset(TensorDataset(*examples(21)), range(21)), "batch_size": 5},
        {"data": DataLoader(TensorDataset(*examples(21)), 5, shuffle=True)},
        {"data": Rows(), "batch_size": 5},
        {"data": batches(21)},
    ],
)
def test_a_last_batch_that_would_fail_is_found_only_if_the_run_gets_there(options):
    model = noisy_model()
    with pytest.raises(ss.PreflightError, match="on a batch of 1 from data"):
        fit(model, preflight=True, **options)
    assert_identical(model, noisy_model())
    assert fit(model, preflight=True, steps=4, **options).step == 4


def test_batch_norm_in_eval_mode_may_get_one_row():
    assert fit(noisy_model(), validation=batches(21), preflight=True).step == 5
    frozen = noisy_model()
    frozen[1].eval()
    assert fit(frozen, data=batches(21), preflight=True).step == 5


def test_validation_data_is_tried_too():
    x, y = examples()
    with pytest.raises(ss.PreflightError, match="batch of 22 from validation"):
        fit(validation=(x[:, :3], y), preflight=True)


@pytest.mark.parametrize("name", ["loader with a generator", "generator", "own generator"])
def test_it_uses_up_neither_data_nor_random_numbers(name):
    runs = [
        fit(noisy_model(), **SOURCES[name](), steps=7, preflight=flag) for flag in (True, False)
    ]
    assert_identical(runs[0].model, runs[1].model)


def test_a_warning_points_at_the_users_line():
    with pytest.warns(UserWarning) as caught:
        fit(loss=lambda model, x, y: (model(x) - y[:, 0]).square().mean(), preflight=True)
    assert [(w.filename, "[broadcast]" in str(w.message)) for w in caught] == [(__file__, True)]


def test_a_callback_may_be_what_makes_the_batch_fit():
    def to_float(run):
        run.batch = tuple(tensor.float() for tensor in run.batch)

    options = {"data": tuple(map(torch.Tensor.double, examples())), "preflight": True}
    assert fit(**options, callbacks=[on(batch_begin=to_float)]).step == 1
    model = plain_model()
    with pytest.raises(ss.PreflightError):
        fit(model, **options, callbacks=[on(batch_begin=lambda run: None)])
    assert_identical(model, plain_model())


def test_penalties_lbfgs_and_autocast_pass():
    assert fit(loss=ss.penalize(mse, l1=0.1), autocast=torch.bfloat16, preflight=True).step == 5
    assert fit(optimizer=ss.LBFGS(max_iter=2), data=examples(), preflight=True).step == 1


@pytest.mark.parametrize("hook", ["train_begin", "epoch_begin"])
def test_a_callback_may_set_up_what_the_loss_needs(hook):
    options = {
        "loss": lambda model, x, y: model.beta * mse(model, x, y),
        "callbacks": [on(**{hook: lambda run: setattr(run.model, "beta", 0.5)})],
        "preflight": True,
    }
    assert fit(validation=batches(), **options).step == 5
    model = noisy_model()
    with pytest.raises(ss.PreflightError, match="before step 1, on a batch of 1 from data"):
        fit(model, data=batches(21), **options)
    assert_identical(model, noisy_model())


def test_the_last_batch_of_a_loader_subclass_follows_its_sampler():
    class Loader(DataLoader):
        pass

    dataset = TensorDataset(*examples(21))
    assert fit(noisy_model(), data=Loader(dataset, 5, sampler=range(10)), preflight=True).step == 2
    with pytest.raises(ss.PreflightError, match="on a batch of 1 from data"):
        fit(noisy_model(), data=Loader(dataset, 7, sampler=range(8)), preflight=True)
