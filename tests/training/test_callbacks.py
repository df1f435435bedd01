import pytest
import torch
from torch import nn

import shapesafe as ss
from tests.training.models import (
    assert_identical,
    batches,
    fit,
    mse,
    noisy_model,
    on,
    plain_model,
    snapshot,
)


def test_the_order_of_hooks_and_what_they_see():
    seen = []
    names = [name.removeprefix("on_") for name in vars(ss.Callback) if name.startswith("on_")]
    hooks = {
        name: lambda run, name=name: seen.append(f"{name} {run.epoch} {run.step}") for name in names
    }
    fit(data=batches(10), steps=3, callbacks=[on(**hooks)])
    assert ", ".join(seen) == (
        "train_begin 0 0, epoch_begin 0 0, batch_begin 0 0, batch_end 0 1, batch_begin 0 1, "
        "batch_end 0 2, report 0 2, epoch_end 0 2, epoch_begin 1 2, batch_begin 1 2, "
        "batch_end 1 3, report 1 3, epoch_end 1 3, train_end 1 3"
    )


def test_changing_the_batch():
    def negate(run):
        run.batch = (run.batch[0], -run.batch[1])

    changed = fit(callbacks=[on(batch_begin=negate)])
    assert_identical(changed.model, fit(data=[(x, -y) for x, y in batches()]).model)


def test_changing_the_rate():
    run = fit(callbacks=[on(batch_begin=lambda run: setattr(run, "lr", 0.0))])
    assert_identical(run.model, plain_model())


def test_changing_the_model_and_the_optimizer():
    def replace(run):
        if run.epoch == 1:
            run.model = plain_model(seed=5, hidden=3)
            run.optimizer = ss.init_optimizer(ss.Adam(), run.model)

    run = fit(epochs=2, validation=batches(), callbacks=[on(epoch_begin=replace)])
    expected = fit(plain_model(seed=5, hidden=3), ss.Adam(), validation=batches())
    assert_identical(run.model, expected.model)
    assert run.history["val_loss"][1:] == expected.history["val_loss"]


def test_a_new_model_with_the_old_optimizer_is_refused():
    with pytest.raises(ss.ParameterMismatchError, match="another model"):
        fit(callbacks=[on(epoch_begin=lambda run: setattr(run, "model", plain_model()))])


@pytest.mark.parametrize(
    ("hook", "steps"),
    [
        ("train_begin", 0),
        ("epoch_begin", 0),
        ("batch_begin", 1),
        ("batch_end", 1),
        ("epoch_end", 5),
    ],
)
def test_stopping(hook, steps):
    run = fit(epochs=3, callbacks=[on(**{hook: ss.Run.stop})])
    assert (run.step, run.stopped) == (steps, True)


def test_a_misspelt_hook_is_pointed_out():
    with pytest.warns(UserWarning, match="on_epoch_start. Did you mean on_epoch_begin"):
        fit(callbacks=[on(epoch_start=print)])


def scripted(scores):
    return on(report=lambda run: run.history.setdefault("score", []).append(scores[run.epoch]))


@pytest.mark.parametrize(
    ("scores", "options", "epochs", "best_epoch"),
    [
        ([5, 4, 6, 3, 3, 7, 1], {}, 6, 4),
        ([5, 4, 6, 3, 3, 7, 1], {"mode": "max"}, 5, 3),
        ([5, 4.9, 4.8, 1], {"min_delta": 0.5}, 3, 1),
        ([5, torch.nan, torch.nan, 1], {}, 3, 1),
    ],
)
def test_early_stopping(scores, options, epochs, best_epoch):
    stopper = ss.EarlyStopping("score", patience=2, restore_best=True, **options)
    run = fit(epochs=9, callbacks=[scripted(scores), stopper])
    assert (run.epoch, stopper.best_step) == (epochs, 5 * best_epoch)
    assert_identical(run.model, fit(epochs=best_epoch).model)


def test_early_stopping_names_the_metrics_that_there_are():
    with pytest.raises(ValueError, match="monitors 'val_loss', but the history has only 'loss'"):
        fit(callbacks=[ss.EarlyStopping(), ss.Callback()])


@pytest.mark.parametrize("hook", ["report", "epoch_end"])
def test_a_callback_that_leaves_the_model_in_eval_mode_does_no_harm(hook):
    run = fit(noisy_model(), epochs=2, callbacks=[on(**{hook: lambda run: run.model.eval()})])
    assert_identical(run.model, fit(noisy_model(), epochs=2).model)


def test_penalties_apply_by_name_and_not_to_validation():
    def by_hand(model, x, y):
        first, last = model[0].weight, model[2].weight
        l2 = first.square().sum() + last.square().sum()
        return mse(model, x, y) + 0.1 * l2 + 0.2 * first.abs().sum()

    loss = ss.penalize(ss.penalize(mse, "*.weight", l2=0.1), "0.weight", l1=0.2)
    run, expected = fit(loss=loss, validation=batches(22, 22)), fit(loss=by_hand)
    torch.testing.assert_close(run.model.state_dict(), expected.model.state_dict())
    assert run.history["loss"] == pytest.approx(expected.history["loss"])
    assert run.history["val_loss"] == pytest.approx([mse(run.model, *batches(22, 22)[0]).item()])
    assert 0 < run.history["penalty"][0] < run.history["loss"][0]


def test_a_tied_weight_is_penalized_once():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    _, aux = ss.penalize(lambda model: model[0].bias.sum(), "*.weight", l1=1)(model)
    assert aux["penalty"] == model[0].weight.abs().sum()


def test_constraints_hold_after_each_update():
    def check(run):
        assert run.model[0].weight.norm(dim=1).max() == pytest.approx(0.2, abs=1e-6)
        assert run.model[2].weight.min() == 0
        assert run.model[0].bias.min() < 0

    constraints = [ss.Constraint("0.weight", ss.max_norm(0.2)), ss.Constraint("2.*", torch.relu)]
    with torch.no_grad():
        assert fit(steps=2, callbacks=[*constraints, on(batch_end=check)]).step == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": ss.penalize(mse, "*.weights", l2=1)}, r"penalize.*Did you mean '\*.weight'"),
        ({"callbacks": [ss.Constraint("head.*", torch.relu)]}, "Constraint.* matches no parameter"),
        ({"callbacks": [ss.Constraint("*", torch.sum)]}, r"turns 0.weight, float32\[8, 4\], into"),
    ],
)
def test_bad_regularizers_are_refused_before_step_1(options, message):
    model = plain_model()
    before = snapshot(model)
    with pytest.raises((ValueError, TypeError), match=message):
        fit(model, **options)
    assert_identical(model, before)


def test_a_penalized_loss_is_a_function_like_any_other():
    class Model(nn.Linear):
        loss = ss.checked(ss.penalize(mse, l2=1))

    model = Model(1, 1, bias=False)
    nn.init.constant_(model.weight, 2)
    assert model.loss(torch.ones(1, 1), torch.ones(1, 1))[0] == 1 + 4
