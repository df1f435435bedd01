"""Says what a run's peak memory consists of."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from torch import nn
from torch.optim import Optimizer

from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.fake.tensor import fakes_in
from shapesafe.dryrun.session import Session


class PeakMemory(Listener):
    """Looks at the first optimizer step after each new peak, while the gradients are there."""

    def __init__(self, session: Session) -> None:
        self._ledger, self._running = session.ledger, session.modules
        self._modules: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._peak = 0
        self._parts: dict[str, int] = {}

    def module_call(self, module: nn.Module, args: Sequence[Any]) -> None:
        if len(self._running) == 1:
            self._modules.add(module)

    def after_step(self, optimizer: Optimizer) -> None:
        self._optimizers.add(optimizer)
        if self._ledger.peak > self._peak:
            self._peak, self._parts = self._ledger.peak, self.held(self._ledger.peak_time)

    def held(self, time: int) -> dict[str, int]:
        """The bytes of each kind that are alive and were made by this time."""

        def size(values: Iterable[object]) -> int:
            blocks = {tensor.block for tensor in fakes_in(list(values))}
            return sum(block.charged for block in blocks if block.born <= time)

        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        parameters = [p for group in groups for p in group["params"]]
        parameters += [p for module in self._modules for p in module.parameters()]
        buffers = [buffer for module in self._modules for buffer in module.buffers()]
        return {
            "parameters": size([*parameters, *buffers]),
            "gradients": size(parameter.grad for parameter in parameters),
            "optimizer": size(
                s for optimizer in self._optimizers for s in optimizer.state.values()
            ),
        }

    @property
    def parts(self) -> dict[str, int]:
        parts = self._parts or self.held(self._ledger.peak_time)
        return parts | {"activations": max(self._ledger.peak - sum(parts.values()), 0)}
