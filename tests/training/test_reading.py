"""The user's data code runs when a plain loop would run it, and batches count by their examples."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    Sampler,
    Subset,
    TensorDataset,
    default_collate,
    get_worker_info,
)

import shapesafe as ss
from shapesafe.training.data.digest import digest
from tests.training.matrix_data import Counting, Curriculum, OpenedInWorker, Rows, X, Y, open_file
from tests.training.models import batches, fit, mse, noisy_model, on


def seen_by(**options):
    seen = []
    note = on(batch_begin=lambda run: seen.append(run.batch[1].clone()))
    fit(**options | {"callbacks": [*options.get("callbacks", ()), note]})
    return torch.cat(seen)


def test_a_preflight_reads_nothing_of_the_training_data_even_through_validation():
    dataset = Counting(range(12))
    options = {"data": Subset(dataset, range(9)), "validation": Subset(dataset, range(9, 12))}
    fit(**options, batch_size=4, preflight=True)
    assert dataset.reads == 12


def test_a_preflight_leaves_the_validation_metrics_alone():
    runs = [
        fit(validation=DataLoader(Counting(range(7)), 4), epochs=2, preflight=flag)
        for flag in (True, False)
    ]
    assert runs[0].history == runs[1].history


def test_a_dataset_that_is_opened_in_its_worker_is_read_only_there():
    loader = DataLoader(OpenedInWorker(range(9)), 4, num_workers=1, worker_init_fn=open_file)
    other = DataLoader(OpenedInWorker(range(5)), 4, num_workers=1, worker_init_fn=open_file)
    assert fit(data=loader, validation=other, preflight=True).step == 3


def test_the_first_batch_is_read_after_the_callbacks_that_set_the_data_up():
    level = [0]
    stream = ((x, y * 0 + level[0]) for x, y in batches())
    setup = on(epoch_begin=lambda run: level.insert(0, 5))
    assert seen_by(data=stream, callbacks=[setup], preflight=True).unique().tolist() == [5]


def test_a_sampler_may_follow_the_training():
    steps = []

    class Following(Sampler):
        def __len__(self):
            return 3

        def __iter__(self):
            return (len(steps) for _ in range(3))

    loader = DataLoader(TensorDataset(X, Y), sampler=Following())
    assert torch.equal(seen_by(data=loader, callbacks=[on(batch_end=steps.append)]), Y[:3])


def test_a_wrapper_that_passes_the_epoch_on_has_the_last_word():
    class Offset(Subset):
        def set_epoch(self, epoch):
            self.dataset.set_epoch(epoch + 10)

    loader = DataLoader(Offset(Curriculum(range(2)), [0, 1]), 2)
    assert torch.equal(seen_by(data=loader), Y[:2] + 10)


@pytest.mark.parametrize("data", [DataLoader(Curriculum(range(9)), 3), iter(batches(9, 3))])
def test_reading_leaves_numpys_normal_numbers_as_in_a_plain_loop(data):
    np.random.seed(0)
    expected, drawn = [np.random.randn() for _ in range(3)], []
    np.random.seed(0)
    fit(data=data, callbacks=[on(batch_end=lambda run: drawn.append(np.random.randn()))])
    assert drawn == expected


class BaseSeed(Curriculum):
    def __getitem__(self, row):
        return X[row], torch.tensor([float(get_worker_info().seed % 10_007)])


def test_the_workers_base_seed_follows_the_seed_and_the_epoch():
    data = DataLoader(BaseSeed([0]), num_workers=1)
    seeds = [seen_by(data=data, optimizer=ss.SGD(lr=0), epochs=2, seed=seed) for seed in (0, 1)]
    assert len(torch.cat(seeds).unique()) == 4


def test_the_last_batch_of_a_custom_batch_sampler_is_tried():
    class Lengths:
        def __len__(self):
            return 3

        def __iter__(self):
            return iter([[0, 1, 2], [3], [4, 5]])

    loader = DataLoader(Curriculum(range(6)), batch_sampler=Lengths(), num_workers=1)
    with pytest.raises(ss.PreflightError, match="before step 1, on a batch of 1"):
        fit(noisy_model(), data=loader, preflight=True)


def test_a_collation_that_pads_the_last_batch_is_no_false_alarm():
    loader = DataLoader(
        Curriculum(range(5)), 4, collate_fn=lambda rows: default_collate((rows * 4)[:4])
    )
    assert fit(noisy_model(), data=loader, preflight=True).step == 2


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_last_batch_that_workers_are_likely_to_give_is_a_warning():
    class Sized(Rows, IterableDataset):
        __len__ = Curriculum.__len__

    with (
        pytest.warns(UserWarning, match="one ends on a batch of 1"),
        pytest.raises(ValueError, match="more than 1 value"),
    ):
        fit(noisy_model(), data=DataLoader(Sized(range(10)), 4, num_workers=2), preflight=True)


def any_shape(model, *tensors):
    return sum(each.mean() for each in tensors) * next(model.parameters()).sum()


def shaped(*shapes):
    return tuple(map(torch.ones, shapes))


@pytest.mark.parametrize(
    ("first", "second", "model", "outcome"),
    [
        (shaped((6, 4), (6, 1)), shaped((2, 4), (2, 1)), None, "silent"),
        (shaped((6, 4), (6, 4)), shaped((2, 4), (2, 4)), nn.GRU(1, 1), "silent"),
        (shaped((6, 4), (6, 1)), shaped((4, 4), (4, 1)), None, "silent"),
        (shaped((6, 4), (6,)), shaped((6, 9), (6,)), None, "silent"),
        (shaped((6, 4), (6, 4)), shaped((6, 9), (6, 9)), None, "warning"),
        (shaped((30, 4), (6,)), shaped((20, 4), (6,)), None, "warning"),
        (shaped((6, 4), (6, 4)), shaped((6, 9), (6, 9)), nn.GRU(1, 1), "refused"),
        (shaped((5, 6), (6,)), shaped((5, 2), (2,)), None, "refused"),
        (shaped((5, 6), (6,)), shaped((9, 6), (6,)), None, "refused"),
    ],
)
def test_shapes_that_leave_the_weights_open(first, second, model, outcome):
    options = {"loss": any_shape, "data": [first, second], "accumulate": 2}
    if outcome == "refused":
        with pytest.raises(ValueError, match="batch_dim=1"):
            fit(model, **options)
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit(model, **options)
    assert ["batch_dim=0" in str(each.message) for each in caught] == [True] * (outcome != "silent")


def test_metrics_that_may_be_weighted_by_time_get_a_warning():
    with pytest.warns(UserWarning, match="weights the metrics"):
        fit(loss=any_shape, data=[shaped((5, 6), (6,)), shaped((5, 2), (2,))])


@pytest.mark.parametrize(
    ("pack", "batch_dim"),
    [
        (lambda x, y: (x.T, y[:, 0]), 1),
        (lambda x, y: (x.T, y[:, 0], torch.ones(3)), (1, 0, None)),
        (lambda x, y: {"x": x.T, "y": y[:, 0]}, {"x": 1, "y": 0}),
    ],
)
def test_batch_dim_settles_it(pack, batch_dim):
    def loss(model, *batch):
        x, y, *_ = batch[0].values() if isinstance(batch[0], dict) else batch
        return mse(model, x.T, y[:, None])

    data = [pack(*batch) for batch in batches()]
    actual = fit(loss=loss, data=data, validation=data, accumulate=3, batch_dim=batch_dim)
    expected = fit(validation=batches(), accumulate=3)
    torch.testing.assert_close(actual.model.state_dict(), expected.model.state_dict())
    torch.testing.assert_close(actual.history, expected.history, rtol=1e-5, atol=0)


def test_processes_tell_data_apart_by_its_contents():
    def make(value, scale=1):
        rows = Curriculum([value])
        rows.transform, rows.itself = (lambda x: x * scale), rows
        return {"rows": rows, "sparse": torch.eye(2).to_sparse(), "view": torch.arange(9.0)[::2]}

    assert digest(make(1)) == digest(make(1))
    assert len({digest(make(1)), digest(make(2)), digest(make(1, scale=2)), None}) == 4
    assert digest(each for each in ()) is None


@pytest.mark.parametrize("rows", [torch.arange(9), np.arange(9)])
def test_a_dataset_gets_the_array_that_its_batch_sampler_gave(rows):
    class Gathering(Curriculum):
        def __getitems__(self, indices):
            return X[indices + 0], Y[indices + 0]

    def loader(*parts):
        return DataLoader(Gathering(range(9)), batch_sampler=parts, collate_fn=tuple)

    assert torch.equal(seen_by(data=loader(rows[:4], rows[4:])), Y[:9])
    with pytest.raises(ss.PreflightError, match="on a batch of 1"):
        fit(noisy_model(), data=loader(rows[:8], rows[8:]), preflight=True)


class Pair:
    def __init__(self, x, y):
        self.x, self.y = x, y


@pytest.mark.parametrize(
    ("pack", "unpack", "batch_dim"),
    [
        (Pair, lambda pair: (pair.x, pair.y), 0),
        (lambda x, y: ([*x], [*y]), lambda *lists: map(torch.stack, lists[:2]), (None, None, 0)),
    ],
)
def test_batches_that_cannot_be_counted_get_a_warning_whose_advice_works(pack, unpack, batch_dim):
    options = {"loss": lambda model, *batch: mse(model, *unpack(*batch)), "accumulate": 5}
    with pytest.warns(UserWarning, match=r"or \[5, 5, 5, 5, 2\]"):
        fit(data=[pack(*batch) for batch in batches()], **options)
    data = [pack(x, y) if pack is Pair else (*pack(x, y), y) for x, y in batches()]
    actual = fit(data=data, batch_dim=batch_dim, **options)
    torch.testing.assert_close(actual.model.state_dict(), fit(accumulate=5).model.state_dict())
