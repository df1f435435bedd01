"""A state's type carries its options and its model's class."""

from typing import assert_type

import torch
from networks import CNN, MLP, loss
from torch import Tensor

import shapesafe as ss


def first_order(mlp: MLP, cnn: CNN, value: Tensor) -> None:
    state = ss.init_optimizer(ss.Adam(), mlp, [ss.Group(lambda name, p: p.ndim < 2, lr=1.0)])
    assert_type(state, ss.OptimizerState[ss.Adam, MLP])
    assert_type(state.options.betas, tuple[float, float])
    assert_type(ss.run_step(mlp, state, value), tuple[MLP, ss.OptimizerState[ss.Adam, MLP]])
    mlp, state = ss.run_step(mlp, state, lambda model: loss(model, value))
    mlp, state = ss.apply_gradients(mlp, state, ss.grad(value, mlp))
    assert_type(state.backward_step(value, clip_norm=1.0), Tensor)
    assert_type(state.rebind(cnn), ss.OptimizerState[ss.Adam, CNN])
    torch.optim.lr_scheduler.StepLR(state.torch_optimizer, 1)

    ss.run_step(cnn, state, value)  # error: misc
    ss.apply_gradients(cnn, state, ss.grad(value, cnn))  # error: misc
    ss.apply_gradients(mlp, state, ss.grad(value, cnn))  # error: misc
    ss.run_step(mlp, state, 0.5)  # error: call-overload
    state = ss.init_optimizer(ss.SGD(), mlp)  # error: arg-type
    ss.Adam(momentum=0.9)  # error: call-arg
    state.options.lr = 1.0  # error: misc


def second_order(mlp: MLP, value: Tensor) -> None:
    state = ss.init_optimizer(ss.LBFGS(line_search_fn="strong_wolfe"), mlp)
    result = ss.run_step(mlp, state, lambda model: loss(model, value))
    assert_type(result, tuple[MLP, ss.OptimizerState[ss.LBFGS, MLP]])
    state.backward_step(lambda model: loss(model, value))

    ss.run_step(mlp, state, value)  # error: type-var
    state.backward_step(value)  # error: arg-type
    ss.apply_gradients(mlp, state, ss.grad(value, mlp))  # error: type-var
    ss.LBFGS(line_search_fn="wolfe")  # error: arg-type


def adopted(mlp: MLP, cnn: CNN, value: Tensor) -> None:
    state = ss.adopt(torch.optim.NAdam(mlp.parameters()), mlp)
    assert_type(state, ss.OptimizerState[ss.Adopted[torch.optim.NAdam], MLP])
    mlp, state = ss.run_step(mlp, state, value)
    ss.run_step(cnn, state, value)  # error: misc
