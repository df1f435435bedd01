"""One training step, from a loss or from gradients."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

import torch
from torch import Tensor

from shapesafe.optim import replicas
from shapesafe.optim.binding import parameters_of
from shapesafe.optim.options import FirstOrder, Options
from shapesafe.optim.state import M, OptimizerState
from shapesafe.params import Gradients, flatten_parameters
from shapesafe.params.gradients import is_placeholder
from shapesafe.params.matching import COMPUTE
from shapesafe.params.naming import describe
from shapesafe.params.tuples import Tensors
from shapesafe.torch_compat.sharding import is_sharded
from shapesafe.torch_compat.tracing import untraced

FirstOrderT = TypeVar("FirstOrderT", bound=FirstOrder)
OptionsT = TypeVar("OptionsT", bound=Options)


@overload
def run_step(
    model: M, state: OptimizerState[FirstOrderT, M], loss: Tensor
) -> tuple[M, OptimizerState[FirstOrderT, M]]: ...
@overload
def run_step(
    model: M, state: OptimizerState[OptionsT, M], loss: Callable[[M], Tensor]
) -> tuple[M, OptimizerState[OptionsT, M]]: ...
def run_step(model: M, state: Any, loss: object) -> tuple[M, OptimizerState[Any, M]]:
    """Clears the gradients, backpropagates, updates the model in place, and returns both.

    >>> model = nn.Linear(4, 2)
    >>> state = init_optimizer(Adam(), model)
    >>> model, state = run_step(model, state, model(torch.ones(4)).square().mean())

    `loss` is a scalar, or a function of the model, which LBFGS requires. If the model's
    parameters are not the ones that the state was made for, this raises
    `ParameterMismatchError` and changes nothing.
    """
    _require_state(state)
    state._descend(model, loss)
    return model, state


@untraced
def apply_gradients(
    model: M, state: OptimizerState[FirstOrderT, M], grads: Tensors[M]
) -> tuple[M, OptimizerState[FirstOrderT, M]]:
    """Updates the model in place from these gradients, and returns it with the state.

    >>> model = nn.Linear(4, 2)
    >>> state = init_optimizer(Adam(), model)
    >>> model, state = apply_gradients(model, state, grad(model(torch.ones(4)).sum(), model))

    Makes the same checks as `run_step`. Unused parameters are skipped, so weight decay leaves
    them alone. Neither `grads` nor any `.grad` changes. Given a DDP wrapper, it averages the
    gradients over the processes, as a backward pass would have.
    """
    _require_state(state)
    state.check(model)
    params = flatten_parameters(model)
    values = params.matching(grads, "the gradients", COMPUTE)
    unused = grads.unused if isinstance(grads, Gradients) else ()
    given = {
        id(parameter): _private_copy(value, parameter)
        for (name, parameter), value in zip(params.items(), values, strict=True)
        if parameter.requires_grad and name not in unused and not is_placeholder(value)
    }
    trained = parameters_of(state.torch_optimizer)
    given = replicas.mean_gradients(model, given, trained)
    before = [parameter.grad for parameter in trained]
    try:
        for parameter in trained:
            parameter.grad = given.get(id(parameter))
        state.step()
    finally:
        for parameter, old in zip(trained, before, strict=True):
            parameter.grad = old
    return model, state


def _require_state(state: object) -> None:
    if not isinstance(state, OptimizerState):
        maker = "adopt" if isinstance(state, torch.optim.Optimizer) else "init_optimizer"
        raise TypeError(
            f"expected an optimizer state, got {describe(state)}. "
            f"Make one with {maker}(optimizer, model)."
        )


def _private_copy(gradient: Tensor, parameter: Tensor) -> Tensor:
    """Some kernels write to the gradient, and autograd's may be shared or expanded."""
    if gradient.layout != torch.strided or is_sharded(gradient):
        return gradient.detach().clone()
    return torch.empty_like(parameter).copy_(gradient.detach())
