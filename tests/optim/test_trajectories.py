"""Each optimizer, under each of its options, follows torch.optim's default implementation."""

import copy
import dataclasses

import pytest
import torch
from torch import nn

import shapesafe as ss
from tests.optim.reference import (
    ADAM_DECOUPLES,
    ALL,
    FIRST_ORDER,
    Pair,
    assert_same_weights,
    kind,
    loss,
    plain_optimizer,
    plain_step,
)
from tests.params.models import MLP, Mixed, Tied

VARIANTS = [
    ss.SGD(lr=0.1),
    ss.SGD(lr=0.1, momentum=0.9, dampening=0.3, weight_decay=0.1),
    ss.SGD(lr=0.1, momentum=0.9, nesterov=True),
    ss.SGD(lr=0.01, momentum=0.5, weight_decay=0.1, maximize=True),
    ss.Adam(lr=0.01),
    ss.Adam(lr=0.01, betas=(0.5, 0.6), eps=1e-3, weight_decay=0.1, amsgrad=True),
    ss.Adam(lr=0.01, betas=(0, 0.9), weight_decay=0.1, maximize=True),
    ss.Adam(lr=0.01, weight_decay=0.5, decoupled_weight_decay=ADAM_DECOUPLES),
    ss.AdamW(lr=0.01),
    ss.AdamW(lr=0.01, betas=(0.5, 0.6), eps=1e-3, weight_decay=0.5, amsgrad=True, maximize=True),
    ss.Adagrad(),
    ss.Adagrad(lr_decay=0.1, weight_decay=0.1, initial_accumulator_value=0.5, eps=1e-3),
    ss.Adagrad(weight_decay=0.1, maximize=True),
    ss.RMSprop(),
    ss.RMSprop(alpha=0.5, eps=1e-3, weight_decay=0.1, momentum=0.5, centered=True, maximize=True),
    ss.LBFGS(lr=0.1, max_iter=3),
    ss.LBFGS(max_iter=4, max_eval=3, history_size=2, line_search_fn="strong_wolfe"),
    ss.LBFGS(tolerance_grad=1e-2, tolerance_change=1e-3, line_search_fn="strong_wolfe"),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("options", VARIANTS, ids=kind)
def test_run_step(options, dtype):
    pair = Pair(options, MLP(hidden=37).to(dtype))
    start = pair.ours.head.weight.clone()
    pair.step(times=8)
    assert not torch.equal(pair.ours.head.weight, start)


@pytest.mark.parametrize("options", FIRST_ORDER, ids=kind)
@pytest.mark.parametrize("way", ["value", "gradients", "accumulate", "closure", "scaler"])
def test_every_way_of_stepping(options, way):
    pair = Pair(options, MLP())
    model, state, scaler = pair.ours, pair.state, torch.amp.GradScaler("cpu")
    for _ in range(3):
        plain_step(pair.theirs, pair.optimizer, loss)
        if way == "value":
            assert ss.run_step(model, state, loss(model)) == (model, state)
        elif way == "gradients":
            assert ss.apply_gradients(model, state, ss.grad(loss(model), model)) == (model, state)
        elif way == "accumulate":
            state.zero_grad()
            for _ in range(2):
                (loss(model) / 2).backward()
            state.step()
        elif way == "closure":
            plain_step(model, state.torch_optimizer, loss)
        else:
            state.zero_grad()
            scaler.scale(loss(model)).backward()
            scaler.step(state.torch_optimizer)
            scaler.update()
    assert_same_weights(model, pair.theirs)


@pytest.mark.parametrize("options", FIRST_ORDER, ids=kind)
def test_mixed_and_complex_parameters(options):
    Pair(options, Mixed()).step(lambda model: model() / 100, times=3)


@pytest.mark.parametrize("options", ALL, ids=kind)
def test_a_tied_weight_takes_one_step(options):
    Pair(options, Tied()).step(lambda model: model(torch.arange(5)).square().mean(), times=3)


@pytest.mark.parametrize("options", ALL, ids=kind)
@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5),
        lambda optimizer: torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 5),
    ],
)
@pytest.mark.filterwarnings("error")
def test_torchs_schedulers(options, schedule):
    pair = Pair(options, MLP())
    schedulers = schedule(pair.state.torch_optimizer), schedule(pair.optimizer)
    for _ in range(4):
        pair.step()
        for scheduler in schedulers:
            scheduler.step()
    assert pair.state.lr == pair.optimizer.param_groups[0]["lr"] != options.lr


@pytest.mark.parametrize(
    "make",
    [torch.optim.NAdam, torch.optim.Adafactor, lambda p: torch.optim.LBFGS(p, max_iter=2)],
)
def test_adopted_optimizers(make):
    ours = MLP()
    theirs = copy.deepcopy(ours)
    state, optimizer = ss.adopt(make(ours.parameters()), ours), make(theirs.parameters())
    for _ in range(3):
        ss.run_step(ours, state, loss)
        plain_step(theirs, optimizer, loss)
    assert_same_weights(ours, theirs)


def test_weight_decay_tells_a_zero_gradient_from_none():
    model = nn.ParameterDict({name: torch.ones(2) for name in ("zero", "unused")})
    state = ss.init_optimizer(ss.AdamW(lr=0.5, weight_decay=1), model)
    ss.run_step(model, state, (0 * model.zero).sum())
    ss.apply_gradients(model, state, ss.grad((0 * model.zero).sum(), model).map(lambda g: g / 2))
    ss.apply_gradients(model, state, ss.grad((0 * model.zero).sum(), dict(model.items())))
    assert (model.zero.tolist(), model.unused.tolist()) == ([0.125, 0.125], [1, 1])


def test_apply_gradients_changes_neither_the_gradients_nor_dot_grad():
    model = MLP()
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, nesterov=True, foreach=True)
    grads = ss.grad(loss(model), model)
    before = grads.map(torch.clone)
    model.head.bias.grad = pending = torch.ones(3)
    ss.apply_gradients(model, ss.adopt(optimizer, model), grads)
    assert all(map(torch.equal, grads, before))
    assert model.head.bias.grad is pending
    assert model.head.weight.grad is None


@pytest.mark.parametrize("limits", [{"clip_value": 0.01}, {"clip_norm": 0.01}, {"clip_norm": 99}])
@pytest.mark.parametrize("scaled", [False, True])
def test_clipping(limits, scaled):
    pair = Pair(ss.SGD(lr=1), MLP())
    expected = loss(pair.theirs)
    expected.backward()
    if "clip_value" in limits:
        nn.utils.clip_grad_value_(pair.theirs.parameters(), limits["clip_value"])
    else:
        nn.utils.clip_grad_norm_(pair.theirs.parameters(), limits["clip_norm"])
    pair.optimizer.step()
    if scaled:
        scaler = torch.amp.GradScaler("cpu")
        scaler.scale(loss(pair.ours)).backward()
        pair.state.step(scaler=scaler, **limits)
    else:
        assert pair.state.backward_step(loss(pair.ours), **limits) == expected
    assert_same_weights(pair.ours, pair.theirs)


def test_clipping_sparse_and_complex_gradients():
    model = nn.Embedding(4, 1, sparse=True)
    model.phase = nn.Parameter(torch.tensor([1j]))
    state = ss.init_optimizer(ss.SGD(), model)
    (model(torch.tensor([1, 1, 1])).sum() + 4 * model.phase.imag.sum()).backward()
    assert state.clip_grad_norm(2.5) == 5
    state.clip_grad_value(1.75)
    assert model.weight.grad.to_dense()[1].item() == pytest.approx(1.5)
    assert model.phase.grad.item() == 1.75j


def test_two_submodules_have_a_state_each():
    model = MLP()
    theirs = copy.deepcopy(model)
    body, head = ss.init_optimizer(ss.Adam(), model.body), ss.init_optimizer(ss.SGD(), model.head)
    ss.run_step(model.body, body, loss(model))
    ss.run_step(model.head, head, loss(model))
    plain_step(theirs, plain_optimizer(ss.Adam(), theirs.body.parameters()), loss)
    plain_step(theirs, plain_optimizer(ss.SGD(), theirs.head.parameters()), loss)
    assert_same_weights(model, theirs)


def test_a_compiled_model_and_its_inner_model_share_a_state():
    pair = Pair(ss.Adam(), MLP())
    compiled = torch.compile(pair.ours, backend="aot_eager")
    assert ss.run_step(compiled, pair.state, loss)[0] is compiled
    ss.run_step(pair.ours, pair.state, loss(compiled))
    for _ in range(2):
        plain_step(pair.theirs, pair.optimizer, loss)
    assert_same_weights(pair.ours, pair.theirs)
    assert (
        ss.init_optimizer(ss.Adam(), compiled, [ss.Group("head.*")]).signature
        == pair.state.signature
    )


def test_a_compiled_training_step():
    pair = Pair(ss.AdamW(), MLP())
    step = torch.compile(
        lambda: ss.run_step(pair.ours, pair.state, loss(pair.ours)), backend="eager"
    )
    for _ in range(2):
        step()
        plain_step(pair.theirs, pair.optimizer, loss)
    assert_same_weights(pair.ours, pair.theirs)


def test_reentrant_checkpointing_hides_the_parameters_from_the_graph():
    def saving(model):
        x = torch.ones(4, requires_grad=True)
        return torch.utils.checkpoint.checkpoint(model, x, use_reentrant=True).sum()

    Pair(ss.Adam(), MLP()).step(saving)


@pytest.mark.parametrize("line_search", [None, "strong_wolfe"])
def test_lbfgs_maximizes_as_torch_minimizes_the_negative(line_search):
    pair = Pair(ss.LBFGS(lr=0.5, max_iter=3, line_search_fn=line_search), MLP())
    model = pair.ours
    state = ss.init_optimizer(dataclasses.replace(pair.state.options, maximize=True), model)

    def closure():
        state.zero_grad()
        value = -loss(model)
        value.backward()
        return value.detach()

    for step in (
        lambda: state.backward_step(lambda model: -loss(model)),
        lambda: state.torch_optimizer.step(closure),
        lambda: state.torch_optimizer.step(closure=closure),
    ):
        before = -loss(model)
        assert step() == before
        plain_step(pair.theirs, pair.optimizer, loss)
        assert_same_weights(model, pair.theirs)
        torch.testing.assert_close(model.head.bias.grad, -pair.theirs.head.bias.grad)
