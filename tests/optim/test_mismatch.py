"""A state refuses a model whose parameters are not the ones that it was made for."""

import copy
import gc
import inspect
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import shapesafe as ss
from tests.optim.reference import ALL, Pair, kind, loss, trained
from tests.params.models import MLP, Tied, snapshot


def scaler_step(model, state):
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(torch.ones(()))
    scaler.step(state.torch_optimizer)


WAYS = {
    "run_step": lambda model, state: ss.run_step(model, state, loss),
    "apply_gradients": lambda model, state: ss.apply_gradients(
        model, state, ss.to_dependent(model)
    ),
    "backward_step": lambda model, state: state.backward_step(loss),
    "step": lambda model, state: state.step(),
    "torch": lambda model, state: state.torch_optimizer.step(),
    "scaler": scaler_step,
}
CHANGES = {
    r"head.weight was replaced by a new float32\[3, 6\]": lambda m: setattr(
        m, "head", nn.Linear(6, 3)
    ),
    r"head.bias was replaced: it was float32\[3\] and is now float32\[5\]": lambda m: setattr(
        m, "head", nn.Linear(6, 5)
    ),
    "head.bias was replaced": lambda m: setattr(m.head, "bias", nn.Parameter(torch.ones(3))),
    "head.bias was resized": lambda m: setattr(m.head.bias, "data", torch.ones(4)),
    "head.bias was removed": lambda m: setattr(m.head, "bias", None),
    "head.tail.weight was added": lambda m: m.head.add_module("tail", nn.PReLU()),
    "body.bias was unfrozen": lambda m: m.requires_grad_(True),
    r"body.weight was cast from float32\[6, 4\] to float16\[6, 4\]": lambda m: m.half(),
    "head.weight was moved from cpu to meta": lambda m: m.to("meta"),
    "body.weight was replaced": lambda m: m.load_state_dict(m.state_dict(), assign=True),
}


@pytest.mark.parametrize("adopted", [False, True])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("message", CHANGES)
def test_a_changed_model_is_refused_and_nothing_changes(message, way, adopted):
    model = MLP()
    model.body.bias.requires_grad_(False)
    if adopted:
        trainable = [p for p in model.parameters() if p.requires_grad]
        state = ss.adopt(torch.optim.Adam(trainable), model)
    else:
        state = ss.init_optimizer(ss.Adam(), model)
    ss.run_step(model, state, loss)
    CHANGES[message](model)
    before = snapshot(model)
    with pytest.raises(ss.ParameterMismatchError, match=f"(?s){message}.*rebind") as caught:
        WAYS[way](model, state)
    assert caught.value.code == "parameters"
    assert snapshot(model) == before
    assert {entry["step"].item() for entry in state.torch_optimizer.state.values()} == {1}


@pytest.mark.parametrize("options", ALL, ids=kind)
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: MLP(classes=5), r"head.bias: expected float32\[3\], got float32\[5\]"),
        (MLP, "body.weight is another tensor of the same type"),
        (Tied, "embed.weight: unexpected"),
    ],
)
def test_another_models_state_is_refused(options, other, message):
    model = MLP()
    state = ss.init_optimizer(options, model)
    with pytest.raises(ss.ParameterMismatchError, match=f"(?s)made for another model.*{message}"):
        ss.run_step(other(), state, loss)
    ss.run_step(model, state, loss)


def test_a_submodules_state_with_the_whole_model_is_explained():
    model = MLP()
    with pytest.raises(ss.ParameterMismatchError, match="made for its submodule head"):
        ss.run_step(model, ss.init_optimizer(ss.SGD(), model.head), loss)


def test_tying_and_untying_are_changes():
    model = MLP(3, 3, 3)
    state = ss.init_optimizer(ss.SGD(), model)
    model.head.weight = model.body.weight
    with pytest.raises(
        ss.ParameterMismatchError, match=r"head\.weight was replaced by body\.weight"
    ):
        state.check()
    state.rebind(model)
    model.head.weight = nn.Parameter(torch.ones(3, 3))
    with pytest.raises(ss.ParameterMismatchError, match=r"head\.weight was replaced"):
        state.check()


def test_changes_to_a_container_are_seen():
    model = nn.Sequential(nn.ReLU(), nn.Linear(1, 1))
    state = ss.init_optimizer(ss.SGD(), model)
    del model[0]
    state.check()
    model.append(nn.PReLU())
    with pytest.raises(ss.ParameterMismatchError, match=r"1\.weight was added"):
        state.check()


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.add_module("dropout", nn.Dropout()),
        lambda m: m.register_buffer("count", torch.zeros(1)),
        lambda m: m.load_state_dict({k: v / 2 for k, v in m.state_dict().items()}),
        lambda m: ss.update_parameters(m, ss.to_dependent(m).map(lambda t: t / 2)),
        lambda m: prune.l1_unstructured(m.head, "weight", 0.5),
        lambda m: setattr(m, "head", torch.compile(m.head, backend="eager")),
        lambda m: m.double().float(),
        lambda m: m.eval(),
    ],
)
def test_what_keeps_the_parameters_is_fine(change):
    pair = Pair(ss.Adam(), MLP())
    pair.step()
    pair.change(change)
    pair.step(times=2)


@pytest.mark.parametrize("options", ALL, ids=kind)
def test_freezing_is_fine_and_so_is_undoing_it(options):
    model = MLP()
    state = trained(options, model)
    frozen = model.body.weight.requires_grad_(False).clone()
    ss.run_step(model, state, loss)
    assert torch.equal(model.body.weight, frozen)
    model.body.weight.requires_grad_(True)
    ss.run_step(model, state, loss)
    assert not torch.equal(model.body.weight, frozen)


def test_a_gradient_from_before_freezing_is_not_applied():
    model = MLP()
    state = trained(ss.AdamW(), model)
    frozen = model.body.weight.requires_grad_(False).clone()
    state.step()
    assert torch.equal(model.body.weight, frozen)


def test_unfreezing_with_add_param_group_is_fine():
    model = MLP()
    model.body.requires_grad_(False)
    state = trained(ss.Adam(), model)
    before = model.body.weight.requires_grad_(True).clone()
    state.torch_optimizer.add_param_group({"params": [model.body.weight]})
    ss.run_step(model, state, loss)
    assert not torch.equal(model.body.weight, before)


@pytest.mark.parametrize("spoil", [lambda model: model(torch.ones(4)), lambda _: loss(MLP())])
def test_a_bad_loss_leaves_even_the_gradients(spoil):
    model = MLP()
    state = trained(ss.Adam(), model)
    before = snapshot(model)
    with pytest.raises(ss.TensorTypeError):
        ss.run_step(model, state, spoil(model))
    assert snapshot(model) == before


@pytest.mark.parametrize("adopted", [False, True])
def test_lbfgs_needs_a_function(adopted):
    model = MLP()
    state = ss.init_optimizer(ss.LBFGS(), model)
    if adopted:
        state = ss.adopt(torch.optim.LBFGS(model.parameters()), model)
    before = snapshot(model)
    for attempt in (
        lambda: ss.run_step(model, state, loss(model)),
        lambda: ss.apply_gradients(model, state, ss.grad(loss(model), model)),
        state.step,
    ):
        with pytest.raises(TypeError, match=r"LBFGS .* needs a function of the model"):
            attempt()
    assert snapshot(model) == before


def test_a_bad_clipping_limit_changes_nothing():
    model = MLP()
    state = trained(ss.Adam(), model)
    before = snapshot(model)
    with pytest.raises(ValueError, match="clip_norm must be a number above 0"):
        state.backward_step(loss, clip_norm=-1.0)
    assert snapshot(model) == before


def test_mixed_up_arguments_are_explained():
    model = MLP()
    optimizer = torch.optim.Adam(model.parameters())
    init_optimizer = inspect.unwrap(ss.init_optimizer)  # the import hook would answer first
    with pytest.raises(TypeError, match="adopt"):
        ss.run_step(model, optimizer, loss)
    with pytest.raises(TypeError, match="adopt"):
        init_optimizer(optimizer, model)
    with pytest.raises(TypeError, match="got the class Adam"):
        init_optimizer(ss.Adam, model)
    with pytest.raises(TypeError, match=r"expected a model .* got generator"):
        init_optimizer(ss.Adam(), model.parameters())


def test_a_model_with_nothing_to_train_is_refused():
    with pytest.raises(ValueError, match="all of them are frozen"):
        ss.init_optimizer(ss.Adam(), MLP().requires_grad_(False))
    with pytest.raises(ValueError, match="plain list"):
        ss.init_optimizer(ss.Adam(), nn.ReLU())


class TestAdopt:
    def test_an_optimizer_over_a_part_leaves_the_rest(self):
        model = MLP()
        optimizer = torch.optim.NAdam(model.head.parameters())
        state, before = ss.adopt(optimizer, model), copy.deepcopy(model)
        ss.run_step(model, state, loss)
        assert state.torch_optimizer is optimizer
        assert state.options.optimizer_class is torch.optim.NAdam
        assert torch.equal(model.body.weight, before.body.weight)
        assert not torch.equal(model.head.weight, before.head.weight)

    def test_an_optimizer_from_before_the_head_was_replaced_is_refused(self):
        model = MLP()
        optimizer = torch.optim.Adam(model.parameters())
        model.head = nn.Linear(6, 3)
        with pytest.raises(ss.ParameterMismatchError, match=r"does not train head\.weight"):
            ss.adopt(optimizer, model)

    def test_adopting_again_replaces_the_earlier_check(self):
        model = MLP()
        optimizer = torch.optim.Adam(model.head.parameters())
        ss.adopt(optimizer, model)
        model.body = nn.Linear(4, 6)
        before = loss(model)
        ss.run_step(model, ss.adopt(optimizer, model), loss)
        assert loss(model) < before


def test_dropping_a_state_frees_its_moments_without_the_collector():
    model = MLP()
    gc.disable()
    try:
        moment = weakref.ref(
            trained(ss.Adam(), model).torch_optimizer.state[model.head.bias]["exp_avg"]
        )
        assert moment() is None
    finally:
        gc.enable()
