import pickle
from inspect import unwrap

import pytest
import torch
from torch.optim import lr_scheduler

from shapesafe import schedules


def torch_factors(make, count):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    scheduler = make(optimizer)
    factors = []
    for _ in range(count):
        factors.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return factors


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (schedules.exponential(0.9), lambda o: lr_scheduler.ExponentialLR(o, 0.9)),
        (schedules.exponential(0.5, 4, staircase=True), lambda o: lr_scheduler.StepLR(o, 4, 0.5)),
        (schedules.polynomial(10, power=2), lambda o: lr_scheduler.PolynomialLR(o, 10, 2)),
        (schedules.polynomial(10, end=0.2), lambda o: lr_scheduler.LinearLR(o, 1, 0.2, 10)),
        (schedules.cosine(14, end=0.1), lambda o: lr_scheduler.CosineAnnealingLR(o, 14, 0.1)),
        (schedules.warmup(5), lambda o: lr_scheduler.LinearLR(o, 1 / 5, 1, 4)),
        (
            schedules.piecewise_constant({8: 0.01, 3: 0.1}),
            lambda o: lr_scheduler.MultiStepLR(o, [3, 8], 0.1),
        ),
    ],
)
def test_schedules_follow_torch(ours, theirs):
    assert [ours(step) for step in range(15)] == pytest.approx(torch_factors(theirs, 15))


@pytest.mark.parametrize(
    "schedule",
    [
        schedules.exponential(0.9),
        schedules.inverse_time(0.5, 2, staircase=True),
        schedules.polynomial(4, power=2),
        schedules.piecewise_constant({3: 0.1}),
        schedules.warmup(2),
        schedules.warmup(2, then=schedules.cosine(3)),
    ],
)
def test_a_schedule_can_be_sent_to_another_process(schedule):
    sent = pickle.loads(pickle.dumps(schedule))
    assert list(map(sent, range(6))) == list(map(schedule, range(6)))


def test_smooth_and_stepped_decay():
    assert schedules.exponential(0.25, 10)(5) == pytest.approx(0.5)
    assert schedules.inverse_time(1, 10)(15) == pytest.approx(1 / 2.5)
    assert schedules.inverse_time(1, 10, staircase=True)(15) == pytest.approx(1 / 2)


def test_cosine_stays_at_its_end():
    assert schedules.cosine(10, end=0.1)(25) == pytest.approx(0.1)


def test_warmup_rises_to_the_start_of_what_follows():
    schedule = schedules.warmup(2, then=schedules.piecewise_constant({0: 0.5, 2: 0.1}))
    assert [schedule(step) for step in range(5)] == [0.25, 0.5, 0.5, 0.5, 0.1]
    assert schedules.warmup(0)(0) == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: schedules.cosine(0), "steps must be a whole number from 1 up, got 0"),
        (lambda: unwrap(schedules.cosine)(2.5), "steps must be a whole number"),
        (lambda: schedules.exponential(-1), "rate must be a finite number"),
        (lambda: schedules.polynomial(5, end=float("nan")), "end must be a finite number"),
        (lambda: unwrap(schedules.piecewise_constant)([1, 2]), "must map steps to factors"),
        (lambda: schedules.piecewise_constant({5: -1}), "the factor at step 5"),
        (lambda: unwrap(schedules.warmup)(5, 100), "then must be a schedule"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    """The ill-typed ones go past the import hook, which would answer first."""
    with pytest.raises((ValueError, TypeError), match=message):
        make()
