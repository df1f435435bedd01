"""train gives the weights of the plain loop, whatever the kind of data."""

import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import BatchSampler, ConcatDataset, DataLoader, Dataset, TensorDataset

import shapesafe as ss


class Curriculum(Dataset):
    """Its targets depend on the epoch."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.arange(4.0).add(index).sin(), torch.tensor([float(self.epoch)])


def loss(model, x, y):
    return F.mse_loss(model(x), y)


def new_model():
    torch.manual_seed(0)
    return nn.Linear(4, 1)


def plain_loop(batches):
    model = new_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        optimizer.zero_grad()
        loss(model, *batch).backward()
        optimizer.step()
    return model


def by_epoch(dataset, parts, epochs):
    for epoch in range(epochs):
        for part in parts:
            part.set_epoch(epoch)
        yield from DataLoader(dataset, 4)


def assert_same_or_refused(expected, cause=None, **options):
    model = new_model()
    try:
        ss.train(model, ss.SGD(lr=0.1), loss=loss, **options)
    except Exception as error:
        if cause and re.search(cause, str(error)):
            return
        raise
    torch.testing.assert_close(model.weight, expected.weight)


def test_validation_keeps_the_epoch_of_a_shared_dataset():
    """A report within an epoch does not put the training data back to epoch 0."""
    own, shared = Curriculum(), Curriculum()
    expected = plain_loop(by_epoch(own, [own], 3))
    data, validation = DataLoader(shared, 4), DataLoader(shared, 8)
    assert_same_or_refused(expected, data=data, validation=validation, epochs=3, every=1)


def test_persistent_workers_get_the_epoch():
    """set_epoch reaches the dataset in persistent workers, or train says that it cannot."""
    own = Curriculum()
    expected = plain_loop(by_epoch(own, [own], 3))
    data = DataLoader(Curriculum(), 4, num_workers=1, persistent_workers=True)
    assert_same_or_refused(expected, "set_epoch", data=data, epochs=3)


def test_parts_of_a_concat_dataset_get_the_epoch():
    """set_epoch reaches each part of a ConcatDataset."""
    parts = [Curriculum(), Curriculum()]
    expected = plain_loop(by_epoch(ConcatDataset(parts), parts, 3))
    data = DataLoader(ConcatDataset([Curriculum(), Curriculum()]), 4)
    assert_same_or_refused(expected, data=data, epochs=3)


def test_time_first_batches_are_weighted_by_examples():
    """Accumulating [time, batch] inputs with a target for each example equals one large batch."""

    class Pooled(nn.Linear):
        def forward(self, x):
            return super().forward(x.mean(0))

    torch.manual_seed(0)
    x, y = torch.randn(5, 8, 4), torch.randn(8, 1)
    model, expected = Pooled(4, 1), Pooled(4, 1)
    expected.load_state_dict(model.state_dict())
    loss(expected, x, y).backward()
    torch.optim.SGD(expected.parameters(), lr=0.1).step()
    data = [(x[:, :6], y[:6]), (x[:, 6:], y[6:])]
    try:
        ss.train(model, ss.SGD(lr=0.1), loss=loss, data=data, epochs=1, accumulate=2)
    except Exception as error:
        assert re.search(r"axis|batch_dim|batch_first", str(error))
        return
    torch.testing.assert_close(model.weight, expected.weight)


def test_accumulate_over_a_reused_buffer():
    """Each batch counts, also if the iterable refills the same tensors for the next."""
    torch.manual_seed(1)
    x, y = torch.randn(16, 4), torch.randn(16, 1)

    def refilled():
        inputs, targets = torch.empty(4, 4), torch.empty(4, 1)
        for start in range(0, 16, 4):
            yield inputs.copy_(x[start : start + 4]), targets.copy_(y[start : start + 4])

    expected = plain_loop(zip(x.split(8), y.split(8), strict=True))
    assert_same_or_refused(expected, data=refilled(), epochs=1, accumulate=2)


def test_looking_ahead_uses_up_nothing_of_a_dataset():
    """A dataset that counts its reads, as for a curriculum, gives what it gives a plain loop."""

    class Counting(Curriculum):
        def __getitem__(self, index):
            self.reads = getattr(self, "reads", 0) + 1
            return super().__getitem__(index)[0], torch.tensor([self.reads / 8])

    expected = plain_loop(DataLoader(Counting(), 4))
    assert_same_or_refused(expected, data=DataLoader(Counting(), 4), epochs=1, preflight=False)


def test_last_batch_of_one_from_a_batch_sampler():
    """Batch norm on a last batch of one is found before step 1 if a sampler lists the batches."""
    dataset = TensorDataset(torch.randn(17, 4), torch.randn(17, 4))
    data = DataLoader(dataset, batch_size=None, sampler=BatchSampler(range(17), 8, False))
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    with pytest.raises(ss.PreflightError):
        ss.train(model, ss.Adam(), loss=lambda m, x, y: F.mse_loss(m(x), y), data=data, epochs=1)
