import copy
import io
import pickle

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
    plain_step,
    rates,
    trained,
)
from tests.params.models import MLP

COPIES = {"deepcopy": copy.deepcopy, "pickle": lambda value: pickle.loads(pickle.dumps(value))}


class Reordered(MLP):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.body = self._modules.pop("body")


@pytest.mark.parametrize("options", ALL, ids=kind)
@pytest.mark.parametrize("how", COPIES)
def test_a_copy_goes_on_alike_and_is_checked(options, how):
    model = MLP()
    state = trained(options, model)
    other, other_state = COPIES[how]((model, state))
    ss.run_step(model, state, loss)
    ss.run_step(other, other_state, loss)
    assert all(map(torch.equal, model.parameters(), other.parameters()))
    with pytest.raises(ss.ParameterMismatchError, match="another model"):
        ss.run_step(model, other_state, loss)
    other.head = nn.Linear(6, 3)
    with pytest.raises(ss.ParameterMismatchError, match=r"head\.weight was replaced"):
        plain_step(other, other_state.torch_optimizer, loss)


def test_a_lambda_group_survives_a_deep_copy_and_does_not_stop_pickling():
    model = MLP()
    state = trained(ss.SGD(), model, [ss.Group(lambda name, p: p.ndim < 2, lr=0.5)])
    other, copied = copy.deepcopy((model, state))
    other.extra = nn.PReLU()
    assert "extra.weight" in copied.rebind(other).state_dict()["param_groups"][0]["params"]
    other, copied = COPIES["pickle"]((model, state))
    ss.run_step(other, copied.rebind(other), loss)
    other.more = nn.PReLU()
    with pytest.raises(ValueError, match="lambda was lost"):
        copied.rebind(other)


@pytest.mark.parametrize("options", ALL, ids=kind)
@pytest.mark.parametrize("level", ["state", "torch"])
def test_a_saved_state_resumes_exactly(options, level):
    model = MLP()
    state = trained(options, model)
    other = copy.deepcopy(model)
    resumed = ss.init_optimizer(type(options)(lr=0.5), other)
    source, target = state, resumed
    if level == "torch":
        source, target = state.torch_optimizer, resumed.torch_optimizer
    file = io.BytesIO()
    torch.save(source.state_dict(), file)
    target.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    ss.run_step(model, state, loss)
    ss.run_step(other, resumed, loss)
    assert all(map(torch.equal, model.parameters(), other.parameters()))
    assert (resumed.options == options) == (level == "state")


def test_loading_shares_no_tensors():
    state, other = trained(ss.Adam(), MLP()), MLP()
    loaded = ss.init_optimizer(ss.Adam(), other)
    loaded.load_state_dict(state.state_dict())
    ss.run_step(other, loaded, loss)
    assert state.state_dict()["state"]["head.bias"]["step"] == 2


@pytest.mark.parametrize("level", [lambda state: state, lambda state: state.torch_optimizer])
def test_state_is_matched_by_name_not_by_position(level):
    saved, model = trained(ss.Adam(), MLP(4, 4, 4)), Reordered(4, 4, 4)
    state = ss.init_optimizer(ss.Adam(), model)
    assert state.signature.names[0] == "head.weight"
    level(state).load_state_dict(level(saved).state_dict())
    torch.testing.assert_close(state.state_dict()["state"], saved.state_dict()["state"])


@pytest.mark.parametrize("level", [lambda state: state, lambda state: state.torch_optimizer])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: trained(ss.Adam(), MLP(classes=5)), r"head.bias: expected shape \[3\].* \[5\]"),
        (lambda: trained(ss.Adam(), nn.Sequential(MLP())), r"(?s)head.bias is missing.*0.head"),
        (lambda: trained(ss.SGD(), MLP()), "for SGD, not Adam|not for Adam"),
        (lambda: trained(ss.Adam(), MLP(), [ss.Group("head.*")]), "2 groups, not 1"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_whole(level, make, message):
    pair = Pair(ss.Adam(lr=0.05), MLP())
    pair.step()
    with pytest.raises(ss.ParameterMismatchError, match=message):
        level(pair.state).load_state_dict(level(make()).state_dict())
    pair.step()


def test_plain_torch_state_of_the_wrong_shape_is_refused():
    pair = Pair(ss.Adam(), MLP(classes=5))
    pair.step()
    with pytest.raises(ss.ParameterMismatchError, match=r"head\.weight: expected shape"):
        trained(ss.Adam(), MLP()).torch_optimizer.load_state_dict(pair.optimizer.state_dict())


def test_lbfgs_history_of_another_size_or_order_is_refused():
    saved = trained(ALL[-1], MLP()).state_dict()
    with pytest.raises(ss.ParameterMismatchError, match="for 51 numbers, not 65"):
        ss.init_optimizer(ss.LBFGS(), MLP(classes=5)).load_state_dict(saved)
    with pytest.raises(ss.ParameterMismatchError, match="another order"):
        ss.init_optimizer(ss.LBFGS(), Reordered()).load_state_dict(saved)


@pytest.mark.parametrize("options", ALL, ids=kind)
def test_state_goes_to_and_from_plain_torch(options):
    pair = Pair(options, MLP())
    pair.step(times=2)
    ours, theirs = copy.deepcopy((pair.state.state_dict(), pair.optimizer.state_dict()))
    pair.state.load_state_dict(theirs)
    pair.optimizer.load_state_dict(ours)
    assert not pair.optimizer.param_groups[0].get("fused")
    pair.step(times=2)
    assert_same_weights(pair.ours, pair.theirs)


def test_torchs_own_names_lose_their_prefixes():
    wrapped = torch.compile(nn.DataParallel(MLP()), backend="eager")
    saved = torch.optim.Adam(wrapped.named_parameters(), lr=0.5).state_dict()
    state = ss.init_optimizer(ss.Adam(), MLP())
    state.load_state_dict(saved)
    assert rates(state) == [0.5]


def test_a_parameter_frozen_since_needs_no_saved_state():
    model = MLP()
    saved = trained(ss.Adam(), model).state_dict()
    model.body.requires_grad_(False)
    state = ss.init_optimizer(ss.Adam(), model)
    state.load_state_dict(saved)
    assert set(state.state_dict()["state"]) == {"head.weight", "head.bias"}


def test_a_models_state_dict_is_not_an_optimizers():
    model = MLP()
    with pytest.raises(ValueError, match="not an optimizer's state_dict"):
        ss.init_optimizer(ss.Adam(), model).load_state_dict(model.state_dict())


def test_lbfgs_saved_before_it_had_maximize_goes_on_minimizing():
    pair = Pair(ss.LBFGS(lr=0.1, max_iter=3), MLP())
    pair.step()
    saved = pair.state.state_dict()
    del saved["options"]["maximize"], saved["param_groups"][0]["maximize"]
    pair.state = ss.init_optimizer(ss.LBFGS(maximize=True), pair.ours)
    pair.state.load_state_dict(saved)
    assert not pair.state.options.maximize
    pair.step()
