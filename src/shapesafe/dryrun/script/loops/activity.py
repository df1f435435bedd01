"""Counts the steps, backward passes and module calls of a run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch.optim import Optimizer

from shapesafe.dryrun.environment.patches import replaced
from shapesafe.dryrun.events import Backward, Listener
from shapesafe.dryrun.script.loops.progress import LoopProgress


class ActivityCounter(Listener):
    def __init__(self, progress: LoopProgress, running: list[nn.Module]) -> None:
        self._progress, self._running = progress, running
        self._has_optimizer = False

    @contextmanager
    def active(self) -> Iterator[None]:
        add_group = Optimizer.add_param_group

        def added(optimizer: Optimizer, param_group: dict[str, Any]) -> None:
            self._has_optimizer = True
            add_group(optimizer, param_group)

        with replaced(Optimizer, "add_param_group", added):
            yield

    def module_call(self, module: nn.Module, args: Sequence[Any]) -> None:
        # One without parameters may be made anew each time, as in `nn.Softmax(1)(x)`.
        if len(self._running) == 1 and next(module.parameters(), None) is not None:
            self._progress.callees += id(module)

    def after_backward(self, backward: Backward) -> None:
        self._progress.backwards += 1
        self._progress.steps_run += not self._has_optimizer  # It updates its weights by hand.

    def after_step(self, optimizer: Optimizer) -> None:
        self._progress.steps_run += 1
