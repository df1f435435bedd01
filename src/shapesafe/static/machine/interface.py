"""The interface through which the parts of the interpreter call each other."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from shapesafe.static.loader import Loader
from shapesafe.static.objects.callables import Keywords
from shapesafe.static.objects.heap import (
    Items,
)
from shapesafe.static.objects.truths import Truth
from shapesafe.static.reporting.observations import Observations
from shapesafe.static.reporting.reporter import Reporter
from shapesafe.static.state.frames import Signal
from shapesafe.static.state.state import State
from shapesafe.static.values import (
    Value,
)


class AbstractMachine(State, ABC):
    """A state that can also run code and report. Code that does neither takes a `State`."""

    def __init__(self, loader: Loader, observations: Observations) -> None:
        super().__init__(loader.main)
        self.loader = loader
        self.scenario = loader.scenario
        self.reporter = Reporter(self)
        self.observations = observations
        self.poll: Callable[[], None] | None = None
        """Called before each block, so that an editor can drop a check that is out of date."""

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Value: ...

    @abstractmethod
    def test(self, node: ast.expr) -> Truth: ...

    @abstractmethod
    def run(self, block: Sequence[ast.stmt]) -> Signal | None: ...

    @abstractmethod
    def call(self, callee: Value, args: Sequence[Value], kwargs: Keywords) -> Value: ...

    @abstractmethod
    def attribute(self, owner: Value, name: str) -> Value: ...

    @abstractmethod
    def iterate(self, iterable: Value) -> Items: ...

    @abstractmethod
    def truth(self, value: Value) -> Truth: ...

    @abstractmethod
    def resolve(self, dotted: str) -> Value:
        """The value of a name from outside the analysed source."""

    def call_method(self, owner: Value, name: str, *args: Value) -> Value:
        return self.call(self.attribute(owner, name), args, {})
