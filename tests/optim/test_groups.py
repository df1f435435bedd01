import pytest
import torch

import shapesafe as ss
from tests.optim.reference import (
    Pair,
    assert_same_weights,
    loss,
    members,
    plain_step,
    rates,
    trained,
)
from tests.params.models import MLP, Tied


def test_groups_override_only_their_options_and_the_first_match_wins():
    pair = Pair(ss.AdamW(lr=0.01, weight_decay=0.5), MLP())
    groups = [ss.Group("head.*", lr=0.1), ss.Group(lambda name, p: p.ndim < 2, weight_decay=0)]
    pair.state = ss.init_optimizer(pair.state.options, pair.ours, groups)
    theirs = pair.theirs
    pair.optimizer = torch.optim.AdamW(
        [
            {"params": theirs.head.parameters(), "lr": 0.1},
            {"params": [theirs.body.bias], "weight_decay": 0},
            {"params": [theirs.body.weight]},
        ],
        lr=0.01,
        weight_decay=0.5,
    )
    pair.step(times=3)
    assert members(pair.state) == [["head.weight", "head.bias"], ["body.bias"], ["body.weight"]]


@pytest.mark.parametrize("match", ["head.weight", lambda name, p: name == "head.weight"])
def test_any_name_of_a_tied_weight_matches(match):
    state = ss.init_optimizer(ss.SGD(), Tied(), [ss.Group(match, lr=1)])
    assert members(state) == [["embed.weight"], ["head.bias"]]


def test_a_group_has_its_own_initial_accumulator():
    model = MLP()
    state = ss.init_optimizer(
        ss.Adagrad(), model, [ss.Group("head.*", initial_accumulator_value=2)]
    )
    moments = state.torch_optimizer.state
    assert (moments[model.head.bias]["sum"][0], moments[model.body.bias]["sum"][0]) == (2, 0)


@pytest.mark.parametrize(
    ("options", "group", "message"),
    [
        (ss.Adam(), ss.Group("head", lr=1), r"matches no parameter. Did you mean 'head\.\*'"),
        (ss.Adam(), ss.Group("bias", lr=1), r"Did you mean '\*\.bias'"),
        (ss.Adam(), ss.Group(lambda name, p: False), r"The names are body\.weight"),
        (ss.Adam(), ss.Group("head.*", momentum=0.9), "Adam has no option 'momentum'"),
        (ss.Adam(), ss.Group("head.*", lr=-1), r"Group\('head\.\*', lr=-1\).*0 or more"),
        (ss.SGD(), ss.Group("head.*", nesterov=True), "needs a momentum"),
        (ss.LBFGS(), ss.Group("head.*", lr=0.1), "takes no groups"),
    ],
)
def test_a_bad_group_is_refused(options, group, message):
    with pytest.raises(ValueError, match=message):
        ss.init_optimizer(options, MLP(), [group])


class TestSetLr:
    def state(self, lr=0.1):
        groups = [ss.Group("head.*", lr=1.0), ss.Group("body.bias", lr=0)]
        return ss.init_optimizer(ss.SGD(lr=lr), MLP(), groups)

    def test_groups_keep_their_ratios_through_zero(self):
        state = self.state()
        for lr in (0.3, 0, 0.5):
            state.set_lr(lr)
            assert rates(state) == pytest.approx([10 * lr, 0, lr])
            assert state.lr == lr

    def test_ratios_do_not_drift(self):
        wandering, direct = self.state(0.07), self.state(0.07)
        for step in range(1, 200):
            wandering.set_lr(1 / step)
        wandering.set_lr(0.3)
        direct.set_lr(0.3)
        assert rates(wandering) == rates(direct)

    def test_a_rate_changed_by_hand_makes_a_new_ratio(self):
        state = self.state()
        state.torch_optimizer.param_groups[0]["lr"] = 0.2
        state.set_lr(1)
        assert rates(state) == pytest.approx([2, 0, 1])

    def test_from_a_base_rate_of_zero(self):
        state = ss.init_optimizer(ss.SGD(lr=0), MLP())
        state.set_lr(0.5)
        assert rates(state) == [0.5]

    def test_an_adopted_optimizer_goes_by_its_first_group(self):
        model = MLP()
        groups = [{"params": model.body.parameters(), "lr": torch.tensor(0.5)}]
        groups += [{"params": model.head.parameters(), "lr": 2.0}]
        state = ss.adopt(torch.optim.SGD(groups), model)
        state.set_lr(0.25)
        assert rates(state) == [0.25, 1]

    def test_a_negative_rate_changes_nothing(self):
        state = self.state()
        with pytest.raises(ValueError, match="0 or more"):
            state.set_lr(-1)
        assert rates(state) == [1, 0, 0.1]


class TestSetMomentum:
    @pytest.mark.parametrize(
        ("options", "change"),
        [(ss.SGD(0.1), {"momentum": 0.5}), (ss.Adam(0.1), {"betas": (0.5, 0.999)})],
    )
    def test_it_follows_torch(self, options, change):
        pair = Pair(options, MLP())
        pair.step()
        pair.state.set_momentum(0.5)
        pair.optimizer.param_groups[0].update(change)
        pair.step(times=3)

    def test_rmsprop_can_gain_momentum_late(self):
        pair = Pair(ss.RMSprop(), MLP())
        pair.step()
        pair.state.set_momentum(0.5)
        ss.run_step(pair.ours, pair.state, loss)
        plain_step(pair.theirs, pair.optimizer, loss)
        assert_same_weights(pair.ours, pair.theirs)  # the buffer starts at zero
        assert pair.state.state_dict()["state"]["head.bias"]["momentum_buffer"].any()

    @pytest.mark.parametrize(
        ("options", "momentum", "message"),
        [
            (ss.Adagrad(), 0.9, "Adagrad has no momentum"),
            (ss.Adam(), 1, "below 1"),
            (ss.SGD(momentum=0.9, nesterov=True), 0, "nesterov"),
        ],
    )
    def test_what_makes_no_sense_is_refused(self, options, momentum, message):
        with pytest.raises(ValueError, match=message):
            trained(options, MLP()).set_momentum(momentum)
