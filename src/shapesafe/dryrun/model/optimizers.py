"""The optimizer of a run: a copy of the user's, for the fake parameters."""

import copy
import inspect
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.session import Session
from shapesafe.optim import OptimizerState, Options, init_optimizer
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.torch_compat import dryrun as internals
from shapesafe.torch_compat.containers import tensors_in

Optimizer: TypeAlias = Options | OptimizerState[Any, Any] | torch.optim.Optimizer | None


class FakeOptimizer(NamedTuple):
    plain: torch.optim.Optimizer
    step: Callable[[], object] | None
    """None if it needs a closure, with which it branches on values."""


def held_by(given: Optimizer) -> set[int] | None:
    """Return the `id` of each parameter that it trains, or None if it will take them all."""
    plain = given.torch_optimizer if isinstance(given, OptimizerState) else given
    if not isinstance(plain, torch.optim.Optimizer):
        return None
    return {id(parameter) for group in plain.param_groups for parameter in group["params"]}


def mismatch(given: Optimizer, model: nn.Module) -> Problem | None:
    """Return the problem, if the optimizer was made for another model."""
    if isinstance(given, OptimizerState):
        try:
            given.check(model)
        except TensorTypeError as error:
            text = " ".join([error.headline, *error.details[:1]])
            return Problem(None, error.code, text, notes=error.details[1:])
    elif (held := held_by(given)) is not None and held.isdisjoint(map(id, model.parameters())):
        text = f"this {type(given).__name__} holds none of the model's parameters"
        advice = "Make it from model.parameters(). With a factory, pass options: ss.AdamW()."
        return Problem(None, "parameters", text, notes=(advice,))
    return None


def fake_optimizer(given: Optimizer, model: nn.Module, session: Session) -> FakeOptimizer | None:
    """Call it within the session, when the model holds fakes."""
    if isinstance(given, torch.optim.Optimizer):
        plain = _copied(given, session, {})
        required = [p for p in inspect.signature(plain.step).parameters.values() if _is_required(p)]
        return FakeOptimizer(plain, None if required else plain.step)
    if isinstance(given, OptimizerState):
        state = given.blank_for(model)
    elif given is not None and any(parameter.requires_grad for parameter in model.parameters()):
        state = init_optimizer(given, model)
    else:
        return None
    return FakeOptimizer(state.torch_optimizer, None if state.needs_closure else state.step)


def _is_required(parameter: inspect.Parameter) -> bool:
    gathers = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not gathers


def _copied(real: torch.optim.Optimizer, session: Session, memo: dict[int, Any]) -> Any:
    """`deepcopy` alone would copy the parameters, and drop the attributes of a subclass."""
    result = memo[id(real)] = object.__new__(type(real))
    for group in real.param_groups:
        for parameter in group["params"]:
            fake = memo[id(parameter)] = session.fake_of(parameter)
            for tensor in tensors_in(real.state.get(parameter, {})):
                # Where the model is moved its state goes too, but for a count that stays behind.
                is_count = tensor.dim() == 0 and not (group.get("fused") or group.get("capturable"))
                follows = not is_count and _device(tensor) == _device(parameter)
                memo[id(tensor)] = session.imitate(tensor, fake.spec.place if follows else None)
    for value in vars(real).values():
        if isinstance(value, torch.optim.Optimizer) and id(value) not in memo:
            _copied(value, session, memo)
    for name, value in vars(real).items():
        if isinstance(value, OrderedDict) and name.endswith("_hooks"):
            vars(result)[name] = OrderedDict()
        elif name != "step":  # A scheduler wraps it, and the wrapper steps the real optimizer.
            vars(result)[name] = copy.deepcopy(value, memo)
    return result


def _device(tensor: Tensor) -> torch.device:
    with internals.no_torch_function():
        return tensor.device
