import copy

import pytest
import torch
from torch import nn

import shapesafe as ss
from tests.optim.reference import (
    ALL,
    Pair,
    assert_same_weights,
    kind,
    loss,
    members,
    rates,
    trained,
)
from tests.params.models import MLP


@pytest.mark.parametrize("options", ALL, ids=kind)
def test_training_goes_on_unchanged_with_new_parameter_objects(options):
    pair = Pair(options, MLP())
    pair.step(times=2)
    ss.replace_parameters(pair.ours, ss.to_parameter(pair.ours))
    assert pair.state.rebind(pair.ours) is pair.state
    pair.step(times=2)
    pair.ours = copy.deepcopy(pair.ours)
    pair.state.rebind(pair.ours)
    pair.step(times=2)


@pytest.mark.parametrize("options", ALL, ids=kind)
def test_a_new_head_is_trained(options):
    model = MLP()
    state = trained(options, model)
    model.head = nn.Linear(6, 5)
    before = model.head.weight.clone()
    ss.run_step(model, state.rebind(model), loss)
    assert not torch.equal(model.head.weight, before)
    assert state.signature == ss.flatten_parameters(model).signature


def test_only_a_parameter_of_a_new_shape_starts_afresh():
    model = MLP()
    state = trained(ss.Adam(), model)
    model.head = nn.Linear(6, 5)
    ss.run_step(model, state.rebind(model), loss)
    steps = {name: entry["step"] for name, entry in state.state_dict()["state"].items()}
    assert steps == {"body.weight": 3, "body.bias": 3, "head.weight": 1, "head.bias": 1}


@pytest.mark.parametrize("options", ALL, ids=kind)
def test_moments_follow_a_cast(options):
    model = MLP()
    state = trained(options, model)
    reference, reference_state = copy.deepcopy((model, state))
    ss.run_step(model.double(), state.rebind(model), loss)
    ss.run_step(reference, reference_state, loss)
    assert_same_weights(model.float(), reference)


def test_a_state_made_on_meta_starts_afresh():
    model = MLP().to("meta")
    state = ss.init_optimizer(ss.Adagrad(), model)
    state.rebind(model.to_empty(device="cpu"))
    assert state.state_dict()["state"]["head.bias"]["sum"].tolist() == [0, 0, 0]


@pytest.mark.filterwarnings("error")
def test_a_scheduler_survives_unfreezing():
    model = MLP()
    model.body.requires_grad_(False)
    state = ss.init_optimizer(ss.SGD(lr=1), model, [ss.Group("body.*", lr=0.5)])
    optimizer = state.torch_optimizer
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.5**step)
    for _ in range(2):
        ss.run_step(model, state, loss)
        scheduler.step()
        state.rebind(model.requires_grad_(True))
    assert state.torch_optimizer is optimizer
    assert members(state) == [["body.weight", "body.bias"], ["head.weight", "head.bias"]]
    assert rates(state) == [0.125, 0.25]


def test_a_newcomer_that_no_group_selects_gets_the_base_rate():
    model = MLP()
    model.body.requires_grad_(False)
    state = trained(ss.SGD(lr=0.5), model, [ss.Group("head.*", lr=1)])
    state.set_lr(0.25)
    ss.run_step(model, state.rebind(model.requires_grad_(True)), loss)
    assert rates(state) == [0.5, 0.25]


def test_a_frozen_parameter_keeps_its_moments():
    model = MLP()
    state = trained(ss.Adam(), model)
    model.body.requires_grad_(False)
    state.rebind(model)
    ss.run_step(model.requires_grad_(True), state, loss)
    assert state.state_dict()["state"]["body.bias"]["step"] == 3


def test_in_an_adopted_optimizer_newcomers_join_their_relatives():
    model = MLP()
    state = ss.adopt(torch.optim.NAdam(model.head.parameters()), model)
    model.head = nn.Sequential(nn.Linear(6, 3))
    model.body = nn.Sequential(nn.Linear(4, 6))
    ss.run_step(model, state.rebind(model), loss)
    assert members(state) == [["head.0.weight", "head.0.bias"]]


def test_a_refused_rebind_changes_nothing():
    pair = Pair(ss.Adam(), MLP())
    pair.step()
    with pytest.raises(ValueError, match="no trainable parameter"):
        pair.state.rebind(nn.ReLU())
    with pytest.raises(ss.ParameterMismatchError, match="lazy"):
        pair.state.rebind(nn.LazyLinear(1))
    pair.step()


@pytest.mark.parametrize("adopted", [False, True])
def test_a_twin_has_the_groups_and_leaves_the_original_alone(adopted):
    model, other = MLP(), MLP()
    state = ss.init_optimizer(ss.Adam(), model, [ss.Group("head.*", lr=0.5)])
    if adopted:
        state = ss.adopt(torch.optim.NAdam(model.head.parameters()), model)
    torch.optim.lr_scheduler.StepLR(state.torch_optimizer, 1)
    ss.run_step(model, state, loss)
    before = copy.deepcopy(model)
    second = state.blank_for(other)
    assert (members(second), rates(second)) == (members(state), rates(state))
    for _ in range(2):
        ss.run_step(other, second, loss)
    steps = [each.state_dict()["state"]["head.bias"]["step"] for each in (state, second)]
    assert steps == [1, 2]
    assert_same_weights(model, before)


def test_a_scheduler_survives_unfreezing_what_no_group_selects():
    model = MLP()
    model.body.requires_grad_(False)
    state = ss.init_optimizer(ss.Adam(lr=0.01), model, [ss.Group("head.*", lr=0.1)])
    scheduler = torch.optim.lr_scheduler.LambdaLR(state.torch_optimizer, lambda step: 0.5**step)
    for _ in range(2):
        ss.run_step(model, state, loss)
        scheduler.step()
        state.rebind(model.requires_grad_(True))
    assert members(state) == [["head.weight", "head.bias"], ["body.weight", "body.bias"]]
    assert rates(state) == pytest.approx([0.025, 0.0025])
