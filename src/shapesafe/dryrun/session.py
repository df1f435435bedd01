"""One dry run. It knows no model and no loss: a driver runs code in it, and checks listen."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor, nn

from shapesafe.dryrun.environment import Table, entered, operators, standard_table
from shapesafe.dryrun.events import Handlers, Listener
from shapesafe.dryrun.fake.dispatch import FakeDispatch
from shapesafe.dryrun.fake.functions import FakeFunctions
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.dryrun.memory.workspaces import Workspaces
from shapesafe.dryrun.module_tree import ModuleTree
from shapesafe.dryrun.problems import Problem
from shapesafe.spec.findings import Severity
from shapesafe.torch_compat import dryrun as internals

# What a session replaces belongs to the whole process.
_one_at_a_time = threading.RLock()


@dataclass(eq=False)
class Session(Machine):
    """Within `with session:`, every tensor that torch makes is fake, and no real one is changed."""

    patches: Table = field(default_factory=dict)
    """Groups to add to the standard table. One with the name of a standard group replaces it."""
    tree: ModuleTree = field(default_factory=ModuleTree)
    """The modules that messages can name."""
    is_input: Callable[[Tensor], bool] = lambda tensor: False
    """Whether the driver was handed this real tensor, and could have moved it."""
    reported: dict[Problem, Severity] = field(default_factory=dict)
    """What the checks found without stopping the run, in order."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._entries: list[ExitStack] = []
        self._places: dict[object, Problem] = {}
        self.workspaces = Workspaces(self)
        self.handlers = Handlers([_Naming(self.tree, self.modules), self.workspaces])

    @staticmethod
    def prepare() -> None:
        """Do now the slow imports and registrations of a first session, as before a fork."""
        with _one_at_a_time:
            operators.hooks()
            internals.import_lazy_parts()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(_one_at_a_time)
            stack.enter_context(entered({**standard_table(self.target), **self.patches}, self))
            for mode in self.modes():
                stack.enter_context(mode)
            self._entries.append(stack.pop_all())
        return self

    def __exit__(self, *exception: Any) -> None:
        self._entries.pop().__exit__(*exception)

    def modes(self) -> list[Any]:
        """Return the torch modes that are on for the whole session, outermost first."""
        return [FakeDispatch(self), FakeFunctions(self)]

    @contextmanager
    def listening(self, *listeners: Listener) -> Iterator[None]:
        """Send events to these too. Use it within the session."""
        self.handlers = Handlers([*self.handlers.listeners, *listeners])
        try:
            with ExitStack() as stack:
                for listener in listeners:
                    stack.enter_context(listener.active())
                yield
        finally:
            self.handlers = Handlers(one for one in self.handlers.listeners if one not in listeners)

    def report(self, problem: Problem, severity: Severity = "warning") -> None:
        """Record a problem, unless that place has one with the same code."""
        if self._places.setdefault((problem.site, problem.code), problem) is problem:
            self.reported[problem] = severity

    def withdraw(self, problem: Problem) -> None:
        """Take back a problem that later events disproved."""
        self.reported.pop(problem, None)


class _Naming(Listener):
    def __init__(self, tree: ModuleTree, running: list[nn.Module]) -> None:
        self._tree, self._running = tree, running

    def module_call(self, module: nn.Module, args: Sequence[Any]) -> None:
        if len(self._running) == 1:
            self._tree.notice(module)
