"""Training two copies of a model side by side: one with shapesafe, one with torch alone."""

import copy

import torch

import shapesafe as ss

FIRST_ORDER = [ss.SGD(lr=0.1, momentum=0.9), ss.Adam(), ss.AdamW(), ss.Adagrad(), ss.RMSprop()]
ALL = [*FIRST_ORDER, ss.LBFGS(lr=0.1, max_iter=3)]
ADAM_DECOUPLES = torch.__version__ >= "2.7"


def kind(options):
    return type(options).__name__


def loss(model):
    dtype = next(model.parameters()).dtype
    return (model(torch.linspace(-1, 1, 20, dtype=dtype).view(5, 4)) - 0.5).square().mean()


def plain_optimizer(options, parameters):
    arguments = options.as_dict()
    if isinstance(options, ss.LBFGS):
        assert not arguments.pop("maximize")  # torch 2.13 lacks it
    if isinstance(options, ss.Adam) and not ADAM_DECOUPLES:
        assert not arguments.pop("decoupled_weight_decay")
    return getattr(torch.optim, kind(options))(parameters, **arguments)


def plain_step(model, optimizer, loss):
    def closure():
        optimizer.zero_grad()
        value = loss(model)
        value.backward()
        return value.detach()

    optimizer.step(closure)


def assert_same_weights(ours, theirs):
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()))


class Pair:
    def __init__(self, options, model):
        self.ours, self.theirs = model, copy.deepcopy(model)
        self.state = ss.init_optimizer(options, self.ours)
        self.optimizer = plain_optimizer(options, self.theirs.parameters())

    def step(self, loss=loss, times=1):
        for _ in range(times):
            ss.run_step(self.ours, self.state, loss)
            plain_step(self.theirs, self.optimizer, loss)
        assert_same_weights(self.ours, self.theirs)

    def change(self, action):
        action(self.ours)
        action(self.theirs)


def trained(options, model, groups=None):
    state = ss.init_optimizer(options, model, groups)
    for _ in range(2):
        ss.run_step(model, state, loss)
    return state


def rates(state):
    return [group["lr"] for group in state.torch_optimizer.param_groups]


def members(state):
    return [group["params"] for group in state.state_dict()["param_groups"]]
