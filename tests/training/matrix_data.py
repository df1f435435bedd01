"""The kinds of data in the matrix. Each is a function from a case and a rank to a `Kind`."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch.utils.data import (
    ChainDataset,
    ConcatDataset,
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    Subset,
    TensorDataset,
    default_collate,
    get_worker_info,
)

X = torch.randn(64, 4, generator=torch.Generator().manual_seed(1))
Y = X.sum(1, keepdim=True).sin()
TIME = 3
process = {"rank": 0}  # as a script's global variable


@dataclass
class Kind:
    data: object
    takes_epoch: list = field(default_factory=list)
    """What a careful loop calls `set_epoch` on."""
    options: dict = field(default_factory=dict)
    unpack: Callable = lambda x, y: (x, y)
    """From a batch to rows of inputs and targets."""
    is_own: bool = False
    """Whether each process has other examples."""
    dataset: object = None
    """One that validation may share."""


class Curriculum(Dataset):
    def __init__(self, rows):
        self.rows, self.epoch = list(rows), torch.tensor(0)

    def set_epoch(self, epoch):
        self.epoch.fill_(epoch)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return X[self.rows[index]], Y[self.rows[index]] + self.epoch


class Counting(Curriculum):
    reads = 0

    def __getitem__(self, index):
        self.reads += 1
        x, y = super().__getitem__(index)
        return x, y + self.reads / 50

    def state_dict(self):
        return {"reads": self.reads}

    def load_state_dict(self, state):
        self.reads = state["reads"]


class OpenedInWorker(Curriculum):
    def __getitem__(self, index):
        return self.file[self.rows[index]], Y[self.rows[index]]


def open_file(worker):
    get_worker_info().dataset.file = X


class ByGlobalRank(Curriculum):
    def __getitem__(self, index):
        shift = 7 * process["rank"] if index >= 8 else 0  # so the first batches are alike
        return X[(index + shift) % 64], Y[index]


class Rows(IterableDataset):
    __init__, set_epoch = Curriculum.__init__, Curriculum.set_epoch

    def __iter__(self):
        worker = get_worker_info()
        for row in self.rows[worker.id :: worker.num_workers] if worker else self.rows:
            yield X[row], Y[row] + self.epoch


class Seekable(IterableDataset):
    """Counts its own passes, and starts again once it has run out."""

    def __init__(self, items):
        self.items, self.place, self.passes = items, 0, 0

    def __iter__(self):
        while self.place < len(self.items):
            x, y = self.items[self.place]
            self.place += 1
            yield x, y + self.passes
        self.place, self.passes = 0, self.passes + 1

    def state_dict(self):
        return {"place": self.place, "passes": self.passes}

    def load_state_dict(self, state):
        self.place, self.passes = state["place"], state["passes"]


class ResumedOnce:
    """Starts from the loaded place once, and keeps its last place when it has run out."""

    def __init__(self, items):
        self.items, self.place, self.loaded = items, 0, 0

    def __iter__(self):
        self.place, self.loaded = self.loaded, 0
        for item in self.items[self.place :]:
            self.place += 1
            yield item

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.loaded = state["place"]


class CountsPasses:
    """Has a state, but no place in it."""

    def __init__(self, items):
        self.items, self.passes = items, 0

    def __iter__(self):
        self.passes += 1
        for x, y in self.items:
            yield x, y + self.passes

    def state_dict(self):
        return {"passes": self.passes}

    def load_state_dict(self, state):
        self.passes = state["passes"]


class Refilled:
    def __init__(self, items):
        self.items, self.x, self.y = items, torch.empty(64, 4), torch.empty(64, 1)

    def __iter__(self):
        for x, y in self.items:
            yield self.x[: len(x)].copy_(x), self.y[: len(y)].copy_(y)


class Buckets:
    """A batch sampler with a generator of its own, from which it draws as it goes."""

    def __init__(self, count, size):
        self.count, self.size, self.random = count, size, random.Random(0)

    def __len__(self):
        return -(-self.count // self.size)

    def __iter__(self):
        for _ in range(len(self)):
            yield self.random.sample(range(self.count), self.random.randint(1, self.size))


class Graphs:
    def __init__(self, examples):
        self.x, self.y = default_collate(examples)

    def __repr__(self):
        return "Graphs()"


def over_time(x):
    return torch.stack([x * (2 * step / (TIME - 1)) for step in range(TIME)])


def time_first(examples):
    x, y = default_collate(examples)
    return over_time(x), y


def pooled(x, y):
    return x.mean(0), y


def loader(case, dataset, **options):
    if case.workers:
        options |= {"num_workers": case.workers, "persistent_workers": case.persistent}
        options |= {"multiprocessing_context": case.start_method}
    return DataLoader(dataset, **{"batch_size": case.size} | options)


def batches(case, rows=None):
    rows = torch.tensor(list(rows or range(case.count)))
    return [(X[each], Y[each]) for each in rows.split(case.size)]


def own_rows(case, rank):
    """Later ranks have fewer, so they run out first."""
    return range(rank, case.count - 3 * rank, case.ranks)


def shuffled(case, rank):
    generator = torch.Generator().manual_seed(case.seed)
    dataset = Curriculum(range(case.count))
    data = loader(case, dataset, shuffle=True, generator=generator, drop_last=case.seed % 3 == 0)
    return Kind(data, [dataset], dataset=dataset)


def concatenated(case, rank):
    parts = [Curriculum(range(5)), Curriculum(range(5, case.count))]
    dataset = ConcatDataset([parts[0], Subset(parts[1], range(case.count - 5))])
    return Kind(loader(case, dataset), parts, dataset=parts[1])


def counting(case, rank):
    dataset = Counting(own_rows(case, rank))
    return Kind(DataLoader(dataset, case.size), [dataset], is_own=True)


def opened_in_worker(case, rank):
    options = {"worker_init_fn": open_file, "num_workers": 1}
    return Kind(loader(case, OpenedInWorker(range(case.count)), **options))


def distributed_sampler(case, rank):
    dataset = Curriculum(range(case.count))
    sampler = DistributedSampler(dataset, case.ranks, rank)
    data = loader(case, dataset, sampler=sampler)
    return Kind(data, [dataset, sampler], is_own=True, dataset=dataset)


def own_but_alike_at_first(case, rank):
    rows = [*range(case.size), *range(10 * rank + 10, 10 * rank + case.count)]
    return Kind(loader(case, TensorDataset(X[rows], Y[rows])), is_own=True)


def own_list_alike_at_first(case, rank):
    return Kind(batches(case)[:1] + batches(case, own_rows(case, rank)), is_own=True)


def by_global_rank(case, rank):
    return Kind(DataLoader(ByGlobalRank(range(case.count)), case.size), is_own=True)


def chained(case, rank):
    parts = [Rows(range(5)), Rows(range(5, case.count))]
    return Kind(loader(case, ChainDataset(parts)), parts)


def own_stream(case, rank):
    dataset = Rows(own_rows(case, rank))
    return Kind(loader(case, dataset), [dataset], is_own=True)


def opaque(case, rank):
    data = loader(case, Curriculum(own_rows(case, rank)), collate_fn=Graphs)
    return Kind(data, [data.dataset], unpack=lambda graphs: (graphs.x, graphs.y), is_own=True)


def time_first_list(case, rank):
    data = [(over_time(x), y) for x, y in batches(case)]
    return Kind(data, options={"batch_dim": (1, 0)}, unpack=pooled)


def time_first_loader(case, rank):
    dataset = TensorDataset(X[: case.count], Y[: case.count])
    return Kind(loader(case, dataset, collate_fn=time_first), unpack=pooled)


def time_first_stream(case, rank):
    dataset = Rows(range(case.count))
    data = loader(case, dataset, collate_fn=time_first)
    return Kind(data, [dataset], {"batch_dim": (1, 0)}, pooled)


def bucketed(case, rank):
    sampler = Buckets(case.count, case.size)
    return Kind(loader(case, TensorDataset(X, Y), batch_size=1, batch_sampler=sampler))


def seekable_in_a_loader(case, rank):
    items = list(zip(X[: case.count], Y, strict=False))
    return Kind(DataLoader(Seekable(items), case.size))


def tensors(case, rank):
    return Kind((X[: case.count], Y[: case.count]), options={"batch_size": case.size})


KINDS = {
    kind.__name__: kind
    for kind in (
        *(tensors, shuffled, concatenated, counting, opened_in_worker, bucketed, opaque),
        *(distributed_sampler, own_but_alike_at_first, own_list_alike_at_first, by_global_rank),
        *(chained, own_stream, seekable_in_a_loader),
        *(time_first_list, time_first_loader, time_first_stream),
    )
} | {
    "list": lambda case, rank: Kind(batches(case)),
    "refilled": lambda case, rank: Kind(Refilled(batches(case))),
    "seekable": lambda case, rank: Kind(Seekable(batches(case))),
    "own_seekable": lambda case, rank: Kind(
        Seekable(batches(case, own_rows(case, rank))), options={"shard_data": False}, is_own=True
    ),
    "resumed_once": lambda case, rank: Kind(ResumedOnce(batches(case))),
    "counts_passes": lambda case, rank: Kind(CountsPasses(batches(case))),
    "declared_the_same": lambda case, rank: Kind(
        Refilled(batches(case)), options={"shard_data": True, "batch_dim": 0}
    ),
}
