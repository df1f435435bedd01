"""Penalties on parameters and constraints on them, chosen by name as optimizer groups are."""

import math
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from torch import Tensor, nn

from shapesafe.optim.groups import Match, selected, spell_match
from shapesafe.params import ParameterType
from shapesafe.params.naming import Held, describe, held_parameters
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.training.distributed.shards import summed
from shapesafe.training.run import Callback, Run
from shapesafe.training.step.objective import Metrics, split_result

M = TypeVar("M", bound=nn.Module)
P = ParamSpec("P")


def penalize(
    loss: Callable[Concatenate[M, P], Any], match: Match = "*", *, l1: float = 0.0, l2: float = 0.0
) -> Callable[Concatenate[M, P], tuple[Tensor, Metrics]]:
    """`loss` plus `l1 * sum(|w|) + l2 * sum(w²)` over the trainable parameters that match.

    >>> loss = penalize(lambda model, x: model(x).mean(), "*weight", l1=1e-4)

    The result is a loss function that returns `(loss, aux)`, with the sum as `aux["penalty"]`.
    In eval mode nothing is added, so validation losses compare across strengths. To give
    parameters different strengths, wrap it again.
    """
    for name, strength in ("l1", l1), ("l2", l2):
        if not 0 <= strength < math.inf:
            raise ValueError(f"{name} must be a finite number from 0 up, got {strength!r}.")

    def term(weight: Tensor) -> Tensor:
        size = weight.abs().to(torch.promote_types(weight.real.dtype, torch.float32))
        return summed(l1 * size + l2 * size.square())

    def penalized(model: M, /, *args: P.args, **kwargs: P.kwargs) -> tuple[Tensor, Metrics]:
        chosen = _chosen(model, match, "penalize")
        value, aux = split_result(loss(model, *args, **kwargs))
        if not model.training:
            return value, aux
        # Read from the module: between forward and backward, FSDP2 keeps a whole copy there.
        weights = [getattr(*each.places[0]) for each in chosen]
        penalty = sum((term(weight).to(value.device) for weight in weights), value.new_zeros(()))
        return value + penalty, aux | {"penalty": penalty.detach() + aux.get("penalty", 0.0)}

    return penalized


class Constraint(Callback):
    """After each update, replace each trainable parameter that matches by `project(parameter)`.

    >>> callbacks = [Constraint("*.weight", max_norm(3)), Constraint("gate", torch.relu)]
    """

    def __init__(self, match: Match, project: Callable[[Tensor], Tensor]) -> None:
        if not callable(project):
            raise TypeError(
                f"project must be a function such as max_norm(3), got {describe(project)}."
            )
        self.match, self.project = match, project
        self._step = 0

    def on_train_begin(self, run: Run[Any, Any]) -> None:
        self._step = run.step
        self._projections(run.model)  # to fail before the first step

    def on_batch_end(self, run: Run[Any, Any]) -> None:
        if run.step != self._step:  # else gradients are still accumulating
            self._step = run.step
            with torch.no_grad():
                for parameter, projection in self._projections(run.model):
                    parameter.copy_(projection)

    @torch.no_grad()
    def _projections(self, model: nn.Module) -> list[tuple[Tensor, Tensor]]:
        pairs = []
        for each in _chosen(model, self.match, "Constraint"):
            result = self.project(each.tensor.clone())
            if not isinstance(result, Tensor) or result.shape != each.tensor.shape:
                got = (
                    ParameterType.of("", result).show()
                    if isinstance(result, Tensor)
                    else describe(result)
                )
                raise TensorTypeError(
                    f"a constraint must keep the shape, but it turns {each.name}, "
                    f"{ParameterType.of('', each.tensor).show()}, into {got}."
                )
            pairs.append((each.tensor, result))
        return pairs


def max_norm(limit: float) -> Callable[[Tensor], Tensor]:
    """For `Constraint`: scale each unit's incoming weights down to a Euclidean norm of `limit`.

    A unit is one index of the first axis: a row of a Linear, a filter of a convolution. A vector
    is one unit.
    """
    if not limit > 0:
        raise ValueError(f"limit must be above 0, got {limit!r}.")

    def project(weight: Tensor) -> Tensor:
        axes = tuple(range(1, weight.ndim)) or None
        norms: Tensor = torch.linalg.vector_norm(weight, dim=axes, keepdim=True)
        return weight * (limit / norms).clamp(max=1)

    return project


def _chosen(model: nn.Module, match: Match, caller: str) -> list[Held]:
    matching = selected(match, held_parameters(model), f"{caller}({spell_match(match)})")
    return [each for each in matching if each.tensor.requires_grad]
