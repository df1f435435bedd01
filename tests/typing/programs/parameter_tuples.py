"""Parameter tuples and gradients carry their model's class."""

from typing import NamedTuple, assert_type

import torch
from networks import CNN, MLP, loss
from torch import Tensor, nn

import shapesafe as ss


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor


def conversions(mlp: MLP, x: Tensor) -> None:
    params = ss.flatten_parameters(mlp)
    assert_type(params, ss.Parameters[MLP])
    assert_type((params[0], params["head.bias"]), tuple[nn.Parameter, nn.Parameter])
    weights = ss.to_dependent(params)
    assert_type(weights, ss.Dependent[MLP])
    grads = ss.grad(x, weights)
    assert_type(grads, ss.Gradients[MLP])
    assert_type(ss.grad(x, mlp), ss.Gradients[MLP])
    assert_type(grads.map(torch.neg), ss.Gradients[MLP])
    assert_type(ss.to_parameter(weights.map(torch.sub, grads)), ss.Parameters[MLP])
    assert_type(ss.replace_parameters(mlp, params), MLP)
    assert_type(ss.update_parameters(mlp, weights), MLP)
    ss.update_parameters(mlp, (x, x))
    ss.update_parameters(mlp, [x, x])
    ss.update_parameters(mlp, mlp.state_dict())
    ss.update_parameters(mlp, mlp)
    ss.update_parameters(mlp, (weight / 2 for weight in params))
    assert_type(ss.grad(x, mlp.parameters()), tuple[Tensor, ...])
    assert_type(ss.to_dependent(mlp.parameters()), tuple[Tensor, ...])
    assert_type(ss.to_parameter(mlp.parameters()), tuple[nn.Parameter, ...])
    assert_type(ss.to_dependent(Affine(x, x)), Affine)
    assert_type(ss.grad(x, {"x": x}), dict[str, Tensor])
    assert_type(ss.to_parameter(x), nn.Parameter)


def another_class(mlp: MLP, cnn: CNN, x: Tensor) -> None:
    params = ss.flatten_parameters(mlp)
    ss.replace_parameters(cnn, params)  # error: misc
    ss.update_parameters(cnn, ss.to_dependent(params))  # error: misc
    ss.call_with(cnn, params, x)  # error: misc
    ss.to_dependent(cnn).map(torch.sub, ss.grad(x, mlp))  # error: arg-type
    ss.jvp(loss, cnn, params, x)  # error: misc
    ss.value_and_grad(loss, at=ss.to_dependent(cnn))  # error: misc
    params[0] = params[1]  # error: index


def with_metrics(model: MLP, x: Tensor) -> tuple[Tensor, dict[str, float]]:
    return loss(model, x), {}


def transforms(mlp: MLP, cnn: CNN, x: Tensor) -> None:
    assert_type(ss.value_and_grad(loss)(mlp, x), tuple[Tensor, ss.Gradients[MLP]])
    result = ss.value_and_grad(with_metrics, has_aux=True)(mlp, x)
    assert_type(result, tuple[tuple[Tensor, dict[str, float]], ss.Gradients[MLP]])
    assert_type(ss.jvp(loss, mlp, ss.to_dependent(mlp), x), tuple[Tensor, Tensor])
    assert_type(ss.vjp(loss, mlp, x)[1](x), ss.Gradients[MLP])
    assert_type(ss.jacrev(loss)(mlp, x)["head.bias"], Tensor)
    assert_type(ss.hessian(loss)(mlp, x)["head.bias"]["head.weight"], Tensor)
    ss.value_and_grad(loss)(cnn, x)  # error: arg-type
    ss.value_and_grad(loss)(mlp)  # error: call-arg
    ss.value_and_grad(with_metrics)  # error: arg-type
