"""Ties the parts of the interpreter together."""

import ast
from collections.abc import Callable, Sequence

from shapesafe.static.language import attributes, calls, expressions, iteration, statements, truth
from shapesafe.static.library.names import resolve
from shapesafe.static.loader import Loader
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import External
from shapesafe.static.reporting.observations import Observations
from shapesafe.static.state.frames import Signal
from shapesafe.static.values import Value


class Interpreter(AbstractMachine):
    """Calls `poll` before each block, so that an editor can drop a check that is out of date."""

    def __init__(
        self, loader: Loader, observations: Observations, poll: Callable[[], None] | None = None
    ) -> None:
        super().__init__(loader, observations)
        self._poll = poll
        self._resolved: dict[str, Value] = {}

    evaluate = expressions.evaluate
    test = expressions.test
    call = calls.call
    attribute = attributes.attribute
    iterate = iteration.iterate
    truth = truth.truth

    def run(self, block: Sequence[ast.stmt]) -> Signal | None:
        if self._poll:
            self._poll()
        return statements.run(self, block)

    def resolve(self, dotted: str) -> Value:
        if dotted not in self._resolved:
            self._resolved[dotted] = External(dotted)  # for stubs that import each other
            self._resolved[dotted] = resolve(self, dotted)
        return self._resolved[dotted]
