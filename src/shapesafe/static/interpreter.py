"""Ties the parts of the interpreter together."""

from collections.abc import Callable

from shapesafe.static.language import attributes, calls, expressions, iteration, statements, truth
from shapesafe.static.library.names import resolve
from shapesafe.static.loader import Loader
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import External
from shapesafe.static.reporting.observations import Observations
from shapesafe.static.values import Value


class Interpreter(AbstractMachine):
    def __init__(
        self, loader: Loader, observations: Observations, poll: Callable[[], None] | None = None
    ) -> None:
        super().__init__(loader, observations)
        self.poll = poll
        self._resolved: dict[str, Value] = {}

    evaluate = expressions.evaluate
    test = expressions.test
    run = statements.run
    call = calls.call
    attribute = attributes.attribute
    iterate = iteration.iterate
    truth = truth.truth

    def resolve(self, dotted: str) -> Value:
        if dotted not in self._resolved:
            self._resolved[dotted] = External(dotted)  # for stubs that import each other
            self._resolved[dotted] = resolve(self, dotted)
        return self._resolved[dotted]
