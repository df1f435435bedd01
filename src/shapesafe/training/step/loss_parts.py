"""The modules and parameters that a loss has beside the model's, and that nothing would train."""

import gc
import inspect
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.optim import Optimizer

from shapesafe.dryrun.model.isolation.closures import named_variables
from shapesafe.optim.binding import parameters_of
from shapesafe.training.reachability import reachable


class LossPart(NamedTuple):
    name: str
    value: Any
    is_loss: bool
    """Whether it is the loss itself, perhaps wrapped, rather than something that it refers to."""


def loss_parts(loss: object, model: nn.Module) -> list[LossPart]:
    """The loss if it is an object, and the modules and parameters that its code names."""
    layers = list(unwrapped(loss))
    found = reachable([("loss", each) for each in layers], [*model.modules(), *model.parameters()])
    return [
        LossPart("loss" if value is layers[-1] else name, value, value is layers[-1])
        for name, value in found.items()
        if value is layers[-1] or issubclass(type(value), nn.Module | nn.Parameter)
    ]


def unwrapped(loss: Any) -> Iterator[object]:
    """The loss, what that wraps, and so on."""
    yield loss
    inner = None
    if inspect.ismethod(loss):
        inner = loss.__self__
    elif isinstance(loss, partial):
        inner = loss.func
    elif inspect.isfunction(loss):
        if loss.__globals__.get("__name__", "").startswith("shapesafe."):  # `penalize`
            inner = named_variables(loss).get("loss")
        inner = getattr(loss, "__wrapped__", None) if inner is None else inner
    if inner is not None:
        yield from unwrapped(inner)


class UntrainedParameters:
    """Watches for a gradient that reaches a parameter of the loss which no optimizer holds."""

    def __init__(self, loss: object, model: nn.Module) -> None:
        models = set(map(id, model.parameters()))
        self._reached: dict[str, tuple[Tensor, bool]] = {}
        self._handles = {
            name: parameter.register_post_accumulate_grad_hook(  # type: ignore[no-untyped-call]
                partial(self._note, name, part.is_loss)
            )
            for part in loss_parts(loss, model)
            for name, parameter in _named_parameters(part)
            if parameter.requires_grad
            and id(parameter) not in models
            and not nn.parameter.is_lazy(parameter)
        }

    def check(self, model: nn.Module) -> None:
        """Call this between a backward pass and the update."""
        if not self._reached:
            return
        reached, self._reached = self._reached, {}
        for name in reached:
            self._handles.pop(name).remove()
        trained = _held_by_optimizers() | set(map(id, model.parameters()))
        untrained = {name: own for name, (each, own) in reached.items() if id(each) not in trained}
        if not untrained:
            return
        name = next((name for name, own in untrained.items() if own), next(iter(untrained)))
        message = (
            f"the parameter {name} gets a gradient, but is not the model's, so nothing trains it. "
            "To train and save it, make it or its module an attribute of the model. To keep it "
            "fixed, call requires_grad_(False) on it."
        )
        if untrained[name]:
            raise ValueError(message)
        warnings.warn(message, stacklevel=1)

    def close(self) -> None:
        for handle in self._handles.values():
            handle.remove()

    def _note(self, name: str, is_own: bool, parameter: Tensor) -> None:
        self._reached[name] = parameter, is_own


def _named_parameters(part: LossPart) -> list[tuple[str, Tensor]]:
    if isinstance(part.value, nn.Module):
        return list(part.value.named_parameters(part.name))
    return [(part.name, part.value)] if isinstance(part.value, nn.Parameter) else []


def _held_by_optimizers() -> set[int]:
    """A callback may step an optimizer of its own, which only the garbage collector knows of."""
    return {
        id(parameter)
        for each in gc.get_objects()
        if issubclass(type(each), Optimizer) and hasattr(each, "param_groups")
        for parameter in parameters_of(each)
    }
