from collections import UserDict, namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    RandomSampler,
    Subset,
    TensorDataset,
    default_collate,
    get_worker_info,
)

import shapesafe as ss
from shapesafe.training.data import axes, batches as batch_tools
from shapesafe.training.data.shares import Share
from tests.training.models import assert_identical, batches, examples, fit, mse, on, plain_model

Pair = namedtuple("Pair", "x y")


@dataclass(frozen=True)
class Record:
    x: torch.Tensor
    names: list


def orders(data, **options):
    """The rows that each epoch saw, for data whose targets are the rows' numbers."""
    seen = []
    record = on(
        epoch_begin=lambda run: seen.append([]),
        batch_begin=lambda run: seen[-1].extend(run.batch[1].flatten().int().tolist()),
    )
    fit(optimizer=ss.SGD(lr=0), data=data, epochs=2, callbacks=[record], **options)
    return seen


NUMBERED = (examples()[0], torch.arange(22.0)[:, None])


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (NUMBERED, {"batch_size": 5}),
        (Subset(TensorDataset(*NUMBERED), range(22)), {"batch_size": 5}),
        (DataLoader(TensorDataset(*NUMBERED), 5, shuffle=True), {}),
    ],
)
def test_each_epoch_is_a_new_shuffle_that_depends_only_on_the_seed(data, options):
    first, second = orders(data, **options)
    assert sorted(first) == sorted(second) == list(range(22))
    assert list(range(22)) != first != second
    assert orders(data, **options, seed=0) == [first, second]
    assert orders(data, **options, seed=1)[0] not in (first, second)


def test_a_loader_keeps_its_order_collation_and_drop_last():
    def collate(rows):
        return torch.utils.data.default_collate(rows[::-1])

    loader = DataLoader(TensorDataset(*NUMBERED), 10, collate_fn=collate, drop_last=True)
    assert orders(loader)[1] == [*range(9, -1, -1), *range(19, 9, -1)]


class Offset(torch.utils.data.Dataset):
    offset = 0

    def __len__(self):
        return 2

    def __getitem__(self, row):
        return NUMBERED[0][row], NUMBERED[1][row] + self.offset


@pytest.mark.parametrize("workers", [0, 1])
def test_a_callback_may_replace_the_collation_between_epochs(workers):
    loader, sizes = DataLoader(TensorDataset(*examples(4)), 4, num_workers=workers), []
    callback = on(
        batch_begin=lambda run: sizes.append(len(run.batch[0])),
        epoch_end=lambda run: setattr(loader, "collate_fn", collate_half),
    )
    fit(data=loader, epochs=2, callbacks=[callback])
    assert sizes == [4, 2]


def collate_half(samples):
    return default_collate(samples[::2])


def set_offset(worker):
    get_worker_info().dataset.offset += 100


def set_offset_by_class(worker):
    if isinstance(dataset := get_worker_info().dataset, Offset):
        dataset.offset += 50 * len(dataset)


@pytest.mark.parametrize("initialise", [set_offset, set_offset_by_class])
def test_a_worker_init_fn_reaches_the_dataset(initialise):
    loader = DataLoader(Offset(), 2, num_workers=1, worker_init_fn=initialise)
    assert orders(loader) == [[100, 101]] * 2


@pytest.mark.parametrize(
    ("data", "loss"),
    [
        (Pair(*examples()), mse),
        (TensorDataset(*examples()), mse),
        (tuple(tensor.numpy() for tensor in examples()), mse),
        (Pair(*examples())._asdict(), lambda model, batch: mse(model, **batch)),
        (torch.cat(examples(), 1), lambda model, rows: mse(model, rows[:, :4], rows[:, 4:])),
    ],
)
def test_data_in_memory_comes_in_any_structure(data, loss):
    expected = fit(data=examples(), batch_size=5).model
    actual = fit(data=data, loss=loss, batch_size=5).model
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


def test_an_iterator_gives_exactly_the_batches_that_are_trained_on():
    stream = iter(data := batches())
    assert_identical(fit(data=stream, steps=3).model, fit(steps=3).model)
    assert next(stream) is data[3]


def test_an_iterator_that_runs_out_ends_the_run_with_a_warning():
    with pytest.warns(UserWarning, match="ran out after 5 of 9 steps"):
        assert fit(data=iter(batches()), steps=9).step == 5


def test_reading_data_leaves_the_global_generator_alone():
    model = fit(epochs=0).model
    before = torch.get_rng_state()
    fit(model, data=DataLoader(TensorDataset(*examples()), 5, shuffle=True), validation=examples())
    assert torch.equal(torch.get_rng_state(), before)


def test_split_is_seeded_and_keeps_rows_together():
    (x, numbers), (_, held) = ss.split_data(NUMBERED, 0.25, seed=3)
    assert (len(numbers), len(held)) == (16, 6)
    assert sorted(torch.cat([numbers, held]).flatten().tolist()) == list(range(22))
    assert torch.equal(x, NUMBERED[0][numbers.flatten().long()])
    assert ss.split_data(TensorDataset(*NUMBERED), 6, seed=3)[1].indices == held.flatten().tolist()
    assert not torch.equal(ss.split_data(NUMBERED, 6, seed=4)[1][1], held)


@pytest.mark.parametrize(
    ("data", "validation", "message"),
    [
        (NUMBERED, 1.0, "fraction between 0 and 1"),
        (NUMBERED, 0.01, "holds out 0 of 22"),
        (batches(), 0.2, "before they are batched"),
    ],
)
def test_bad_splits_are_refused(data, validation, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ss.split_data(data, validation)


def test_batches_are_measured_divided_and_moved_in_any_structure():
    x = torch.zeros(3, 2)
    batch = UserDict(scale=torch.tensor(2.0), pair=Pair(x, [x]), record=Record(x, ["a", "b", "c"]))
    assert axes.count_examples(batch).size == 3
    assert axes.evident_axes((x, x.T)) is None
    taken = axes.take(batch, axes.evident_axes(batch), slice(1, 3))
    part = batch_tools.move(taken, torch.device("meta"))
    assert part["record"].names == ["b", "c"]
    assert part["pair"].y[0].is_meta and part["pair"].y[0].shape == (2, 2)
    assert batch["record"].x is x
    packed = batch_tools.move(pack_sequence([x]), torch.device("meta"))
    assert packed.data.is_meta and packed.batch_sizes.is_cpu


@pytest.mark.parametrize("least", [1, 2])
@pytest.mark.parametrize("count", [2, 3, 8])
def test_shares_cover_a_batch_exactly_once(count, least):
    for size in range(1, 20):
        shares = [Share(index, count, least) for index in range(count)]
        parts = [range(size)[share.rows(size)] for share in shares]
        busy = [part for part, share in zip(parts, shares, strict=True) if not share.is_idle(size)]
        assert [row for part in busy for row in part] == list(range(size))
        assert min(map(len, parts)) >= min(least, size)


@pytest.mark.parametrize(
    ("collate", "restore"),
    [
        (lambda rows: [column.T for column in default_collate(rows)], lambda column: column.T),
        (lambda rows: list(zip(*rows, strict=True)), torch.stack),
        (
            lambda rows: [pack_sequence([row[i][None] for row in rows]) for i in (0, 1)],
            lambda column: column.data,
        ),
    ],
    ids=["time first", "lists of examples", "packed"],
)
def test_a_loaders_batches_count_by_their_examples_whatever_their_first_axis(collate, restore):
    loader = DataLoader(TensorDataset(*examples()), 8, collate_fn=collate)
    run = fit(
        data=loader,
        validation=loader,
        accumulate=3,
        loss=lambda model, x, y: mse(model, restore(x), restore(y)),
    )
    whole = fit(data=examples(), validation=examples())
    torch.testing.assert_close(run.model.state_dict(), whole.model.state_dict())
    torch.testing.assert_close(run.history, whole.history, rtol=1e-5, atol=0)


def test_examples_that_the_collation_drops_do_not_count():
    x, y = examples()
    loader = DataLoader(
        TensorDataset(x, y),
        8,
        collate_fn=lambda rows: default_collate([row for row in rows if row[1] > 0]),
    )
    kept = y[:, 0] > 0
    expected = mse(plain_model(), x[kept], y[kept]).item()
    assert fit(optimizer=ss.SGD(lr=0), data=loader).history["loss"] == [pytest.approx(expected)]


@pytest.mark.parametrize("count", [10**10, 10**100])
def test_a_sampler_too_long_to_list_is_read_as_far_as_needed(count):
    dataset = TensorDataset(*examples())
    sampler = RandomSampler(dataset, replacement=True, num_samples=count)
    assert fit(data=DataLoader(dataset, 5, sampler=sampler), steps=3).step == 3


@pytest.mark.parametrize("batch_size", [None, 22])
@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.numpy])
def test_a_loss_that_writes_to_its_batch_leaves_the_data_alone(batch_size, convert):
    def trained(double):
        data = tuple(map(convert, examples()))
        run = fit(
            loss=lambda model, x, y: mse(model, double(x, 2), y),
            data=data,
            validation=data,
            batch_size=batch_size,
            epochs=3,
        )
        assert_identical(torch.as_tensor(data[0]), examples()[0])
        return run.history

    assert trained(torch.Tensor.mul_) == trained(torch.mul)


def test_a_whole_batch_that_requires_grad_gets_its_gradient():
    x, y = examples()
    expected = ss.grad(mse(plain_model(), x.requires_grad_(), y), x)
    fit(data=(x, y))
    assert_identical(x.grad, expected)


def test_set_epoch_reaches_the_sampler_of_a_wrapped_loader():
    dataset = TensorDataset(*examples())
    loader = DataLoader(dataset, 11, sampler=DistributedSampler(dataset, num_replicas=1, rank=0))

    class Prefetching:
        sampler = property(lambda self: loader.sampler)

        def __iter__(self):
            return iter(loader)

    assert_identical(fit(data=Prefetching(), epochs=2).model, fit(data=loader, epochs=2).model)
