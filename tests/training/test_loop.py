import copy

import pytest
import torch
from torch import nn

import shapesafe as ss
from tests.training.models import (
    assert_identical,
    batches,
    examples,
    fit,
    mse,
    mse_and_mae,
    noisy_model,
    on,
    plain_model,
    snapshot,
)


def by_hand(model, optimizer, data, before_step=lambda: None):
    for batch in data:
        optimizer.zero_grad()
        mse(model, *batch).backward()
        before_step()
        optimizer.step()
    return model


def test_follows_the_hand_written_loop_dropout_included():
    model = noisy_model()
    expected = by_hand(model, torch.optim.SGD(model.parameters(), 0.1, 0.9), batches() * 3)
    run = fit(noisy_model(), ss.SGD(lr=0.1, momentum=0.9), epochs=3, validation=batches())
    torch.testing.assert_close(run.model.state_dict(), expected.state_dict())
    assert (run.epoch, run.step) == (3, 15)


def test_takes_the_same_step_as_run_step():
    model = plain_model()
    state = ss.init_optimizer(ss.AdamW(), model)
    for batch in batches():
        ss.run_step(model, state, mse(model, *batch))
    assert_identical(fit(optimizer=ss.AdamW()).model, model)


def test_history_is_weighted_by_batch_size():
    model, validation = plain_model(), examples(13, seed=2)
    run = fit(model, ss.SGD(lr=0), loss=mse_and_mae, validation=validation, batch_size=4, epochs=2)
    for prefix, data in ("", examples()), ("val_", validation):
        loss, aux = mse_and_mae(model, *data)
        assert run.history[f"{prefix}loss"] == pytest.approx([loss.item()] * 2)
        assert run.history[f"{prefix}mae"] == pytest.approx([aux["mae"].item()] * 2)
    assert run.metrics["loss"] == pytest.approx(mse(model, *batches()[-1]).item())


def test_a_metric_may_be_missing_from_some_batches():
    def loss(model, x, y):
        return mse(model, x, y), {"short": 1.5} if len(x) < 5 else {}

    assert fit(loss=loss).history["short"] == [1.5]


@pytest.mark.parametrize(
    ("options", "reports", "end"),
    [
        ({"epochs": 2}, [5, 10], (2, 10)),
        ({"steps": 7}, [5, 7], (1, 7)),
        ({"steps": 10}, [5, 10], (2, 10)),
        ({"steps": 7, "epochs": 1}, [5], (1, 5)),
        ({"epochs": 2, "every": 4}, [4, 8, 10], (2, 10)),
        ({"steps": 8, "every": 4}, [4, 8], (1, 8)),
        ({"epochs": 2, "accumulate": 2}, [3, 6], (2, 6)),
        ({"epochs": 0}, [], (0, 0)),
    ],
)
def test_when_reports_come_and_the_run_ends(options, reports, end):
    seen = []
    run = fit(**options, callbacks=[on(report=lambda run: seen.append(run.step))])
    assert (seen, (run.epoch, run.step)) == (reports, end)
    assert len(run.history.get("loss", [])) == len(reports)


def test_accumulating_equals_larger_batches_with_a_short_one_too():
    small = fit(data=batches(22, 4), accumulate=3, epochs=2)
    large = fit(data=batches(22, 12), epochs=2)
    torch.testing.assert_close(small.model.state_dict(), large.model.state_dict())
    assert small.history["loss"] == pytest.approx(large.history["loss"])
    assert small.metrics == pytest.approx(large.metrics)


def test_clips_by_value_and_then_by_norm():
    model = plain_model()

    def clip():
        nn.utils.clip_grad_value_(model.parameters(), 0.05)
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)

    by_hand(model, torch.optim.SGD(model.parameters(), 0.1), batches(), clip)
    run = fit(clip_value=0.05, clip_norm=0.1)
    torch.testing.assert_close(run.model.state_dict(), model.state_dict())


def test_lbfgs_follows_torch():
    model = plain_model()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=4, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = mse(model, *examples())
        loss.backward()
        return loss

    losses = [optimizer.step(closure).item() for _ in range(2)]
    options = ss.LBFGS(max_iter=4, line_search_fn="strong_wolfe")
    run = fit(optimizer=options, data=examples(), epochs=2)
    torch.testing.assert_close(run.model.state_dict(), model.state_dict())
    assert run.history["loss"] == pytest.approx(losses)


def group_rates(seen):
    def record(run):
        seen.append([group["lr"] for group in run.optimizer.torch_optimizer.param_groups])

    return on(batch_end=record)


def test_the_schedule_scales_each_group_across_epochs():
    model, seen = plain_model(), []
    state = ss.init_optimizer(ss.SGD(lr=0.1), model, groups=[ss.Group("2.*", lr=0.01)])
    schedule = ss.schedules.polynomial(9)
    fit(model, state, epochs=2, schedule=schedule, callbacks=[group_rates(seen)])
    assert seen == [[0.01 * schedule(step), 0.1 * schedule(step)] for step in range(10)]
    assert fit(model, state).lr == 0.1  # not the 0 that the schedule ended on


def test_a_rate_set_by_a_callback_rescales_the_schedule():
    def halve(run):
        run.lr /= 2

    seen = []
    callbacks = [on(epoch_end=halve), group_rates(seen)]
    fit(epochs=2, schedule=lambda step: step / 10, callbacks=callbacks)
    assert [rate for [rate] in seen] == pytest.approx(
        [step / (100 if step < 5 else 200) for step in range(10)]
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_covers_training_and_validation(dtype):
    seen = set()

    def loss(model, x, y):
        seen.add((model.training, model(x).dtype))
        return mse(model, x, y)

    run = fit(loss=loss, autocast=dtype, epochs=6, validation=batches(), device="cpu")
    assert seen == {(True, dtype), (False, dtype)}
    assert run.history["val_loss"][-1] < run.history["val_loss"][0]


def test_float16_scales_a_loss_whose_gradients_would_underflow():
    def tiny(model, x, y):
        return mse(model, x, y) * 1e-8

    options = {"loss": tiny, "optimizer": ss.SGD(lr=1e7), "steps": 1, "clip_norm": 1.0}
    half, full = fit(**options, autocast=torch.float16), fit(**options)
    torch.testing.assert_close(half.model.state_dict(), full.model.state_dict(), rtol=0, atol=1e-3)
    assert (full.model[2].bias - plain_model()[2].bias).abs() > 5e-3


def test_modes_are_set_kept_and_put_back():
    seen = set()

    def loss(model, x, y):
        seen.add((model.training, model[1].training, torch.is_grad_enabled()))
        return mse(model, x, y)

    frozen = noisy_model()
    frozen[1].eval()
    fit(frozen, loss=loss, validation=batches(), epochs=2)
    assert seen == {(True, False, True), (False, False, False)}
    seen.clear()
    assert not fit(noisy_model().eval(), loss=loss).model.training
    assert seen == {(True, True, True)}


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_loss_that_is_not_finite_changes_nothing(bad, accumulate):
    data = batches()
    data[2] = (data[2][0] * bad, data[2][1])
    good_steps = 2 // accumulate
    expected = fit(noisy_model(), ss.Adam(), steps=good_steps, accumulate=accumulate)
    with pytest.raises(ss.NonFiniteLossError, match=f"at step {good_steps + 1} ") as caught:
        fit(noisy_model(), ss.Adam(), data=data, accumulate=accumulate)
    run = caught.value.run
    assert_identical(run.model, expected.model)
    assert_identical(*(each.optimizer.state_dict()["state"] for each in (run, expected)))


def test_a_gradient_that_is_not_finite_is_named():
    model = plain_model()
    before = snapshot(model)
    with pytest.raises(ss.NonFiniteLossError, match=r"gradient of 2\.bias is not finite at step 1"):
        fit(model, loss=lambda model, x, y: mse(model, x, y) + (model[2].bias * 0).sqrt().sum())
    assert_identical(model, before)


def test_a_gradient_whose_sum_overflows_is_still_finite():
    def loss(model, x, y):
        return (model[0].bias - model[0].bias.detach()).sum() * 1e38

    assert fit(loss=loss, optimizer=ss.SGD(lr=0)).step == 5


def test_lbfgs_goes_back_if_a_later_evaluation_is_not_finite():
    model, calls = plain_model(), []

    def loss(model, x, y):
        calls.append(None)
        return mse(model, x, y) * (torch.nan if len(calls) == 3 else 1)

    before = snapshot(model)
    with pytest.raises(ss.NonFiniteLossError, match="at step 1 "):
        fit(model, ss.LBFGS(), loss=loss)
    assert_identical(model, before)


def test_sparse_gradients_train():
    model = nn.Embedding(10, 3, sparse=True)
    before = copy.deepcopy(model)
    fit(model, loss=lambda model, x: model(x).sum(), data=[torch.tensor([1, 1, 4])], clip_norm=1)
    assert (model.weight != before.weight).any(1).nonzero().flatten().tolist() == [1, 4]


@pytest.mark.gpu
def test_device_moves_the_model_its_state_and_the_batches():
    first = fit(optimizer=ss.Adam())
    run = fit(first.model, first.optimizer, device="cuda", validation=batches(), preflight=True)
    assert all(parameter.is_cuda for parameter in run.model.parameters())
    assert run.optimizer.state_dict()["state"]["0.bias"]["step"] == 10


@pytest.mark.parametrize("clip_value", [None, 1.0])
def test_float16_does_not_skip_for_ever_a_gradient_that_no_scale_makes_finite(clip_value):
    def loss(model, x, y):
        return mse(model, x, y) + (model[0].bias - model[0].bias.detach()).sum().sqrt()

    model = plain_model()
    with pytest.raises(ss.NonFiniteLossError, match=r"gradient of 0\.bias is not finite"):
        fit(model, loss=loss, autocast=torch.float16, clip_value=clip_value, steps=40)
    assert_identical(model, plain_model())


def test_an_optimizer_that_arrives_within_a_step_follows_the_schedule_at_once():
    def switch(run):
        if run.step == 1:
            run.optimizer = ss.init_optimizer(ss.SGD(lr=1), run.model)

    rates = []
    callback = on(batch_begin=switch, batch_end=lambda run: rates.append(run.lr))
    fit(steps=3, schedule=lambda step: 0.25, callbacks=[callback])
    assert rates == [0.025, 0.25, 0.25]


class Centring(torch.nn.Module):
    """Keeps statistics of its own, beside buffers that cannot be copied into."""

    def __init__(self):
        super().__init__()
        self.body = plain_model()
        self.register_buffer("updated", torch.zeros(4))
        self.register_buffer("assigned", torch.zeros(4))
        self.register_buffer("expanded", torch.zeros(1).expand(4))
        self.register_buffer("sparse", torch.eye(4).to_sparse())

    def forward(self, x):
        self.updated.lerp_(x.mean(0), 0.1)
        self.assigned = self.assigned.lerp(x.mean(0), 0.2)
        return self.body(x - self.updated - self.assigned)


def test_a_loss_that_is_not_finite_leaves_the_models_own_buffers_as_they_were():
    *good, (x, y) = batches()
    with pytest.raises(ss.NonFiniteLossError, match="at step 5") as caught:
        fit(Centring(), data=[*good, (x * torch.nan, y)])
    assert_identical(caught.value.run.model, fit(Centring(), data=good).model)


def test_a_loss_may_turn_gradients_on_in_validation():
    @torch.enable_grad()
    def loss(model, x, y):
        x = x.detach().requires_grad_()
        [slope] = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return slope.square().mean() + mse(model, x, y)

    run = fit(loss=loss, validation=examples(), preflight=True)
    assert run.history["val_loss"] == [pytest.approx(loss(run.model, *examples()).item())]
