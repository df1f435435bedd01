"""Runs an entry point, and runs it again for each outcome of a test whose join lost a shape."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Final

from shapesafe.spec.conditions import Condition, condition_symbols
from shapesafe.spec.sizes import Origin
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.truths import Flag, Test, opposite
from shapesafe.static.reporting.reporter import Reporter, RunContext
from shapesafe.static.state.frames import Frame, Raised
from shapesafe.static.state.paths import PathCondition
from shapesafe.static.state.state import RunLog
from shapesafe.static.values import UNKNOWN, Value

_MAX_REPEATS: Final = 12
_REPEAT_FUEL: Final = 60_000


@contextmanager
def rolled_back(m: AbstractMachine) -> Iterator[None]:
    """Run the block in a fresh frame and log, and then undo all that it changed."""
    saved = m.path, m.modes, m.log, m.frame
    mark, escaped = m.store.mark(), len(m.escaped)
    m.frame = Frame(None, m.main.scope, None, m.path)
    m.frame.depth, m.log = -1, RunLog()
    try:
        yield
    finally:
        m.store.undo(mark)
        while len(m.escaped) > escaped:
            m.escaped.popitem()
        m.path, m.modes, m.log, m.frame = saved


def run_once(m: AbstractMachine, run: RunContext, fuel: int, action: Callable[[], Value]) -> Value:
    """Run the action on this budget, and return its result; unknown if it raises."""
    outer, path = m.reporter.run, m.path
    m.reporter.run, m.fuel = run, fuel
    try:
        result = action()
    except Raised:
        m.path, result = path, UNKNOWN
    m.reporter.finish_run()
    m.reporter.run = outer
    return result


@contextmanager
def trial(m: AbstractMachine) -> Iterator[Reporter]:
    """Send the block's findings to a reporter of its own, and not to the user."""
    reporter, m.reporter = m.reporter, Reporter(m)
    try:
        yield m.reporter
    finally:
        m.reporter = reporter


def run_cases(
    m: AbstractMachine, run: RunContext, first: RunLog, cost: int, action: Callable[[], object]
) -> None:
    """Run again under each outcome of the tests that mattered in the first run."""
    premises = [
        side
        for test in first.splits
        for side in (test, opposite(test))
        if not isinstance(side, bool) and side not in first.guesses and _is_up_to_the_caller(side)
    ]
    for premise in list(dict.fromkeys(premises))[: min(_MAX_REPEATS, _REPEAT_FUEL // max(cost, 1))]:
        with rolled_back(m):
            if (path := m.path.assume(premise)) and _allows(path, run.fixes):
                m.path = path
                again = replace(run, premise=premise, fixes=list(run.fixes), undecided=[])
                run_once(m, again, 2 * cost + 100, action)


def _allows(path: PathCondition, fixes: list[Condition]) -> bool:
    """`channels == 1` is no case to try if the model fixes them at 64."""
    return all(path.decide(fix) is not False for fix in fixes)


def _is_up_to_the_caller(test: Test) -> bool:
    """Whether a call's own arguments decide the test, and no constructor's arguments do."""
    if isinstance(test, Flag):
        return all(map(_is_up_to_the_caller, test.parts)) and bool(test.parts or test.wording)
    return all(symbol.origin is Origin.AXIS for symbol in condition_symbols(test))
