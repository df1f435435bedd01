"""shapesafe's own parameter tuples, gradients and optimizer states."""

import torch
from torch import nn

import shapesafe as ss


class MLP(nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.body = nn.Linear(features, 16)
        self.head = nn.Linear(16, classes)

    def forward(self, x):
        return self.head(self.body(x).relu())


def loss(model, x):
    return model(x).square().mean()


def good_members():
    model = MLP(64, 10)
    params = ss.flatten_parameters(model)
    first = params[0]  # type is float32[16, 64]
    bias = ss.to_dependent(params)["head.bias"]  # type is float32[10]
    grads = ss.grad(loss(model, torch.ones(2, 64)), params)
    _, _, weight, _ = grads.map(lambda g, p: g + p.detach(), params)
    last = weight  # type is float32[10, 16]
    _, again = ss.value_and_grad(loss)(model, torch.ones(2, 64))
    return first, bias, last, again[-1] @ again["head.weight"]


def good_step():
    model = MLP(64, 10)
    state = ss.init_optimizer(ss.Adam(), model)
    for _ in range(3):
        model, state = ss.run_step(model, state, loss(model, torch.ones(2, 64)))
    twin = ss.to_parameter(ss.flatten_parameters(MLP(64, 10)))
    return ss.replace_parameters(model, twin)(torch.ones(2, 64))  # type is float32[2, 10]


def bad_state():
    state = ss.init_optimizer(ss.Adam(), MLP(64, 10))
    model = MLP(64, 20)
    ss.run_step(model, state, loss(model, torch.ones(2, 64)))  # error: parameters, head.weight


def bad_tuple():
    ss.replace_parameters(MLP(64, 20), ss.flatten_parameters(MLP(64, 10)))  # error: parameters


def bad_new_head():
    model = MLP(64, 10)
    state = ss.init_optimizer(ss.SGD(lr=0.1), model)
    model.head = nn.Linear(16, 5)
    ss.run_step(model, state, loss(model, torch.ones(2, 64)))  # error: parameters


def good_rebound():
    model = MLP(64, 10)
    state = ss.init_optimizer(ss.SGD(lr=0.1), model)
    model.head = nn.Linear(16, 5)
    ss.run_step(model, state.rebind(model), loss(model, torch.ones(2, 64)))


def bad_loss_shape():
    model = MLP(64, 10)
    return ss.grad(model(torch.ones(2, 64)), model)  # error: shape, scalar


def bad_detached_loss():
    loss(MLP(64, 10), torch.ones(2, 64)).detach().backward()  # error: grad
