"""Finds parameters that are made during forward, after the optimizer took its list."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from shapesafe.dryrun.checks.untrained import UntrainedCheck
from shapesafe.dryrun.events import Backward
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.session import Session


class LateParameters(UntrainedCheck):
    def __init__(self, session: Session, everywhere: bool = False) -> None:
        """With `everywhere`, the model is complete, so one made outside a module counts too."""
        super().__init__(session)
        self._everywhere = everywhere
        self._start = 0
        self._forwards: list[range] = []
        """On the ledger's clock, since the last backward pass."""

    def module_call(self, module: nn.Module, args: Sequence[Any]) -> None:
        if len(self.session.modules) == 1:
            self._start = self.session.ledger.clock

    def module_return(self, module: nn.Module, result: Any) -> None:
        if not self.session.modules:
            self._forwards.append(range(self._start + 1, self.session.ledger.clock + 1))

    def after_backward(self, backward: Backward) -> None:
        super().after_backward(backward)
        if backward.accumulates:
            self._forwards.clear()

    def problems(self, leaves: list[Tensor]) -> list[Problem | None]:
        older = {id(fake) for _, fake in self.session.fakes.values()}
        return [None if id(leaf) in older else self._problem(leaf) for leaf in leaves]

    def _problem(self, leaf: Tensor) -> Problem | None:
        if not (isinstance(leaf, nn.Parameter) and isinstance(leaf, FakeTensor)):
            return None
        is_late = self._everywhere or any(leaf.block.born in span for span in self._forwards)
        if not is_late:
            return None
        text = "this line makes parameters during forward, so the optimizer would not train them"
        advice = "Make the layer in __init__."
        return Problem(leaf.block.origin, "parameters", text, notes=(advice,))
