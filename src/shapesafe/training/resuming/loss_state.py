"""What a loss keeps from step to step: running statistics, a queue, an averaged teacher."""

from typing import Any

from torch import Tensor, nn

from shapesafe.torch_compat.sharding import is_sharded
from shapesafe.training.checkpoints.errors import CheckpointError
from shapesafe.training.checkpoints.values import copy_of
from shapesafe.training.data.digest import digest
from shapesafe.training.data.own_state import has_state, load_state, state_of
from shapesafe.training.step.loss_parts import LossPart, loss_parts


class LossState:
    """Only what has changed since the script made it, so a frozen teacher takes no room."""

    def __init__(self, loss: object, model: nn.Module) -> None:
        self._parts, self._model = loss_parts(loss, model), model
        self._initial = {
            (part.name, key): digest(value)
            for part in self._parts
            for key, value in self._entries(part).items()
        }

    def state_dict(self, parameters: bool) -> dict[str, Any]:
        """Either the parameters, which all processes share, or all else."""
        state: dict[str, Any] = {}
        for part in self._parts:
            if part.is_loss and has_state(part.value) and not parameters:
                state[part.name] = state_of(part.value)
            elif changed := {
                key: value.detach().cpu() if isinstance(value, Tensor) else value
                for key, value in self._entries(part).items()
                if isinstance(value, nn.Parameter) == parameters
                and digest(value) != self._initial.get((part.name, key))
            }:
                state[part.name] = changed
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for part in self._parts:
            saved = state.get(part.name)
            if isinstance(saved, list) and has_state(part.value):
                load_state(part.value, saved)
            elif isinstance(saved, dict) and isinstance(part.value, nn.Module):
                try:
                    part.value.load_state_dict(copy_of(saved), strict=False)
                except RuntimeError as error:
                    raise CheckpointError(
                        f"{part.name} refused its saved state, so this is another run: {error}"
                    ) from error

    def _entries(self, part: LossPart) -> dict[str, Any]:
        """Of a module that the loss only refers to, the parameters are not the loss's."""
        if not isinstance(part.value, nn.Module):
            return {}
        models = {id(tensor) for tensor in [*self._model.parameters(), *self._model.buffers()]}
        return {
            key: value
            for key, value in part.value.state_dict(keep_vars=True).items()
            if id(value) not in models
            and not (isinstance(value, Tensor) and is_sharded(value))
            and (part.is_loss or not isinstance(value, nn.Parameter))
        }
