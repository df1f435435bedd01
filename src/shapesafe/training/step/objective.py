"""Calling the user's loss function, and checking what it returns."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, TypeAlias

from torch import Tensor, nn

from shapesafe.params import ParameterType
from shapesafe.params.losses import require_scalar
from shapesafe.params.naming import describe
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.runtime.scopes import signature_of
from shapesafe.training.data.batches import Batch, arguments

Metrics: TypeAlias = dict[str, Tensor | float]


def split_result(result: object) -> tuple[Tensor, Metrics]:
    """A loss function's result as its loss and its `aux`, cut from the graph."""
    if not isinstance(result, tuple | list):
        return require_scalar(result), {}
    if len(result) != 2 or not isinstance(result[1], Mapping):
        raise TensorTypeError(
            "the loss function must return the loss, or (loss, aux) with a dict of metrics as aux, "
            f"got ({', '.join(map(describe, result))})."
        )
    loss, aux = result
    return require_scalar(loss), {name: _metric(name, value) for name, value in aux.items()}


def as_floats(loss: Tensor, aux: Metrics) -> dict[str, float]:
    return {"loss": float(loss.detach())} | {name: float(value) for name, value in aux.items()}


def check_call(loss: Callable[..., Any], batch: Batch, name: str) -> None:
    """Refuse a loss function that cannot take the model and this batch of the data `name`."""
    if getattr(loss, "__module__", None) in ("torch.nn.modules.loss", "torch.nn.functional"):
        raise TypeError(
            "loss is called with the model and a batch, not with a prediction and a target. "
            "Wrap it: loss=lambda model, x, y: criterion(model(x), y)."
        )
    try:
        expected = signature_of(loss, follow_wrapped=False)  # a decorator may add arguments
    except ValueError:
        return
    count = len(arguments(batch))
    try:
        expected.bind(*range(1 + count))
    except TypeError as error:
        raise TypeError(
            f"loss is called with the model and the {count} member{'s' * (count != 1)} of a batch "
            f"of {name}, but it takes ({', '.join(expected.parameters)}): {error}. A tuple or "
            "list batch is spread, and any other is one argument."
        ) from None


class Objective(nn.Module):
    """A model's loss as a module. DDP wraps this, so the loss function gets the plain model."""

    def __init__(self, model: nn.Module, loss: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self.losses = (loss,)  # in a tuple, so that a criterion's own parameters stay out of DDP

    def forward(self, get_batch: Callable[[], Batch]) -> tuple[Tensor, Metrics]:
        # A function, since DDP would copy and move the containers in a batch.
        return split_result(self.losses[0](self.model, *arguments(get_batch())))


def _metric(name: object, value: Any) -> Tensor | float:
    if not isinstance(name, str) or name == "loss":
        raise TensorTypeError(
            f"aux has the key {name!r}. A metric's name must be a string other than 'loss'."
        )
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, Tensor) and value.numel() == 1 and not value.is_complex():
        return value.detach()
    got = ParameterType.of(name, value).show() if isinstance(value, Tensor) else describe(value)
    raise TensorTypeError(
        f"aux[{name!r}] must be one real number, the batch's mean, got {got}. Reduce it with "
        ".float().mean(), or leave it out."
    )
