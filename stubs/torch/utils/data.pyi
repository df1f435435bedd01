"""Datasets and loaders. `Unlisted` is a base that is not described, so the rest is unknown."""

from torch._shapesafe import Unlisted, batches, some_count
from torch.utils.data import default_collate as _default_collate

class Dataset:
    _is_iterable = False

    def __add__(self, other):
        return ConcatDataset([self, other])

class IterableDataset(Dataset):
    _is_iterable = True

class TensorDataset(Dataset):
    def __init__(self, *tensors):
        self.tensors = tensors

    def __getitem__(self, index):
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self):
        return len(self.tensors[0])

class Subset(Dataset):
    def __init__(self, dataset, indices):
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index):
        return self.dataset[some_count() if isinstance(index, int) else self.indices[index]]

    def __len__(self):
        return len(self.indices)

class ConcatDataset(Dataset, Unlisted):
    def __init__(self, datasets):
        self.datasets = list(datasets)

    def __getitem__(self, index):
        return [dataset[some_count()] for dataset in self.datasets][some_count()]

    def __len__(self):
        return sum(len(dataset) for dataset in self.datasets)

def random_split(dataset, lengths, generator=None):
    counts = list(lengths)
    if all(isinstance(share, float) for share in counts):
        counts = [int(len(dataset) * share) for share in counts]
        left = len(dataset) - sum(counts)
        counts = [count + int(index < left) for index, count in enumerate(counts)]
    return [Subset(dataset, range(count)) for count in counts]

class DataLoader(Unlisted):
    def __init__(
        self,
        dataset,
        batch_size=1,
        shuffle=None,
        sampler=None,
        batch_sampler=None,
        num_workers=0,
        collate_fn=None,
        pin_memory=False,
        drop_last=False,
        *args,
        **kwargs,
    ):
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.collate_fn = _default_collate if collate_fn is None else collate_fn
        self._is_iterable = isinstance(dataset, Dataset) and dataset._is_iterable
        self._sampler, self._batch_sampler = sampler, batch_sampler

    def _samples(self):
        if self._is_iterable:
            return some_count()  # each worker may yield any number
        return len(self.dataset if self._sampler is None else self._sampler)

    def __len__(self):
        if self._batch_sampler is not None or self.batch_size is None:
            return some_count()
        padding = 0 if self.drop_last else self.batch_size - 1
        return (self._samples() + padding) // self.batch_size

    def __iter__(self):
        if self.batch_size is None:
            return Unlisted()
        if self._is_iterable:
            sample = list(self.dataset)[some_count()]
        else:
            sample = self.dataset[some_count()]
        size = self.batch_size if self._batch_sampler is None else some_count(1)
        return batches(sample, self._samples(), size, self.drop_last, self.collate_fn)
