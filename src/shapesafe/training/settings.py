"""The arguments of `train` that say how to train, checked before anything is touched."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch

from shapesafe import schedules
from shapesafe.optim.clipping import require_limit
from shapesafe.params.naming import describe
from shapesafe.schedules import Schedule
from shapesafe.training.data.axes import BatchDim, check_batch_dim
from shapesafe.training.step.rates import schedule_factor


@dataclass(frozen=True, kw_only=True)
class Settings:
    loss: Callable[..., Any]
    epochs: int | None
    steps: int | None
    batch_size: int | None
    every: int | None
    log_every: int | None
    validate_every: int | None
    save_every: int | None
    """Each of the three is `every` unless it is given. None means at the end of each epoch."""
    batch_dim: BatchDim
    shard_data: bool | None
    schedule: Schedule | None
    accumulate: int
    clip_norm: float | None
    clip_value: float | None
    autocast: torch.dtype | None
    seed: int

    def __post_init__(self) -> None:
        if not callable(self.loss):
            raise TypeError(
                "loss must be a function of the model and a batch, as in `lambda model, x, y: "
                f"F.mse_loss(model(x), y)`, got {describe(self.loss)}."
            )
        if self.epochs is None and self.steps is None:
            raise ValueError("say how long to train: pass epochs=, steps= or both.")
        for name, least in ("epochs", 0), ("steps", 0), ("batch_size", 1), ("every", 1):
            if getattr(self, name) is not None:
                self._check_count(name, least)
        for name in "log_every", "validate_every", "save_every":
            if getattr(self, name) is None:
                object.__setattr__(self, name, self.every)
            else:
                self._check_count(name, 1)
        check_batch_dim(self.batch_dim)
        if not isinstance(self.shard_data, bool | None):
            raise ValueError(f"shard_data must be True, False or None, got {self.shard_data!r}.")
        self._check_count("accumulate", 1)
        self._check_count("seed", 0)
        for name in "clip_norm", "clip_value":
            if getattr(self, name) is not None:
                require_limit(name, getattr(self, name))
        if self.autocast not in (None, torch.bfloat16, torch.float16):
            raise ValueError(
                f"autocast must be torch.bfloat16, torch.float16 or None, got {self.autocast!r}."
            )
        if self.schedule is not None:
            if not callable(self.schedule):
                raise TypeError(
                    "schedule must be a function from the step to a factor, such as "
                    f"schedules.cosine(1000), got {describe(self.schedule)}. Step one of torch's "
                    "schedulers from a Callback."
                )
            if any(self.schedule is getattr(schedules, name) for name in schedules.__all__):
                raise TypeError(
                    "schedule is a function that makes schedules. Call it and pass its result, "
                    "as in schedules.cosine(1000)."
                )
            schedule_factor(self.schedule, 0)

    def _check_count(self, name: str, least: int) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise ValueError(f"{name} must be a whole number from {least} up, got {value!r}.")
        object.__setattr__(self, name, int(value))  # NumPy's ints are no batch size to torch
