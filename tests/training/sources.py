"""Every kind of `data`, each as random as it can be. An epoch has five batches."""

import itertools
import random

import numpy as np
import torch
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    TensorDataset,
    WeightedRandomSampler,
)

from tests.training.models import batches, examples

X, Y = examples()


def jitter(x):
    return x + 0.1 * (torch.randn(x.shape) + random.random() + np.random.randn())


class Augmented(Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return jitter(X[row]), Y[row]


class SelfAugmented(Augmented):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __getitem__(self, row):
        return X[row] + self.rng.random(), Y[row]


class ShuffleBuffer(IterableDataset):
    """Draws its order from the generator that dropout uses, a row at a time."""

    def __iter__(self):
        rows = list(range(len(X)))
        while rows:
            row = rows.pop(int(torch.randint(len(rows), ())))
            yield jitter(X[row]), Y[row]


class SelfShuffling:
    def __init__(self):
        self.rng = random.Random(0)

    def __iter__(self):
        return iter(self.rng.sample(batches(), 5))


def loader(dataset, **options):
    return {"data": DataLoader(dataset, 5, **options)}


def seeded():
    return torch.Generator().manual_seed(7)


SOURCES = {
    "tensors": lambda: {"data": (X, Y), "batch_size": 5},
    "list": lambda: {"data": batches()},
    "dataset": lambda: {"data": Augmented(), "batch_size": 5},
    "dataset with a generator": lambda: {"data": SelfAugmented(), "batch_size": 5},
    "loader": lambda: loader(Augmented(), shuffle=True),
    "loader with a generator": lambda: loader(Augmented(), shuffle=True, generator=seeded()),
    "weighted sampler": lambda: loader(
        TensorDataset(X, Y), sampler=WeightedRandomSampler(range(1, 23), 22, generator=seeded())
    ),
    "persistent workers": lambda: loader(
        Augmented(), shuffle=True, num_workers=2, persistent_workers=True
    ),
    "iterable dataset": lambda: {"data": ShuffleBuffer(), "batch_size": 5},
    "iterable dataset in a worker": lambda: loader(ShuffleBuffer(), num_workers=1),
    "own generator": lambda: {"data": SelfShuffling()},
    "generator": lambda: {"data": ((jitter(x), y) for x, y in itertools.cycle(batches()))},
}
