"""Where the model and its batches are, and in which mode the model runs."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import nn

from shapesafe.params.naming import held_parameters
from shapesafe.torch_compat.distributed import is_available
from shapesafe.training.data import batches
from shapesafe.training.data.batches import Batch
from shapesafe.training.distributed.world import local_device


@dataclass(frozen=True)
class Placement:
    device: torch.device
    moves_batches: bool
    autocast: torch.dtype | None

    @classmethod
    def choose(
        cls, model: nn.Module, device: torch.device | str | None, autocast: torch.dtype | None
    ) -> "Placement":
        """With no `device`, batches follow a model that is all on one accelerator."""
        if device is not None:
            return cls(_usable(device), True, autocast)
        devices = [each.tensor.device for each in held_parameters(model)]
        main = next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
        if main.type == "meta":
            raise ValueError("the model is on the meta device, and has no values to train.")
        return cls(main, main.type != "cpu" and set(devices) == {main}, autocast)

    def place(self, batch: Batch) -> Batch:
        return batches.move(batch, self.device) if self.moves_batches else batch

    def precision(self) -> AbstractContextManager[object]:
        if self.autocast is None:
            return nullcontext()
        return torch.autocast(self.device.type, self.autocast)


class Modes:
    """The mode, train or eval, that each submodule has now. `with` puts them back."""

    def __init__(self, model: nn.Module) -> None:
        self._model, self._root_mode = model, model.training
        self._modes = [(module, module.training) for module in model.modules()]

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        self.restore()

    def has_switched(self) -> bool:
        """Whether the model as a whole is in the other mode."""
        return self._model.training != self._root_mode

    def restore(self) -> None:
        if self.has_switched():
            self._model.train(self._root_mode)  # it may be overridden to do more than set flags
        for module, training in self._modes:
            module.training = training


def _usable(name: torch.device | str) -> torch.device:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise ValueError(f"unknown device {name!r}. Try 'cpu', 'cuda' or 'cuda:1'.") from None
    if device.type == "cpu":
        return torch.device("cpu")
    if is_available(device.type):
        device = local_device(device)
        if device.index < torch.get_device_module(device).device_count():
            return device
    raise ValueError(
        f"this machine has no device '{device}' to train on. To check the model for it without "
        f"one, call preflight(model, device='{device.type}')."
    )
