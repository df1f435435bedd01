"""One entry point, checked for all its inputs; and again for each case that a merge blurred."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Final

from shapesafe.spec.conditions import Condition, condition_symbols
from shapesafe.spec.sizes import Origin
from shapesafe.static.machine.frames import Frame, Raised
from shapesafe.static.machine.paths import Path
from shapesafe.static.machine.reporting import Run
from shapesafe.static.machine.state import Machine, Trail
from shapesafe.static.objects.truths import Flag, Test, opposite

_MAX_REPEATS: Final = 12
_REPEAT_FUEL: Final = 60_000


@contextmanager
def excursion(m: Machine) -> Iterator[None]:
    """Whatever the block changes is put back."""
    saved = m.path, m.modes, m.trail, m.frame
    mark = m.store.mark()
    m.frame = Frame(None, m.loader.main.scope, None, m.path)
    m.frame.depth, m.trail = -1, Trail()
    try:
        yield
    finally:
        m.store.undo(mark)
        m.path, m.modes, m.trail, m.frame = saved


def run_once(m: Machine, run: Run, fuel: int, action: Callable[[], object]) -> None:
    outer, path = m.reporter.run, m.path
    m.reporter.run, m.fuel = run, fuel
    try:
        action()
    except Raised:
        m.path = path
    m.reporter.finish_run()
    m.reporter.run = outer


def run_cases(m: Machine, run: Run, first: Trail, cost: int, action: Callable[[], object]) -> None:
    """Run again under each outcome of the tests that mattered in the first run."""
    premises = [
        side
        for test in first.splits
        for side in (test, opposite(test))
        if not isinstance(side, bool) and side not in first.guesses and _is_up_to_the_caller(side)
    ]
    for premise in list(dict.fromkeys(premises))[: min(_MAX_REPEATS, _REPEAT_FUEL // max(cost, 1))]:
        with excursion(m):
            if (path := m.path.assume(premise)) and _allows(path, run.fixes):
                m.path = path
                again = replace(run, premise=premise, fixes=list(run.fixes), doubtful=[])
                run_once(m, again, 2 * cost + 100, action)


def _allows(path: Path, fixes: list[Condition]) -> bool:
    """`channels == 1` is no case to try if the model fixes them at 64."""
    return all(path.decide(fix) is not False for fix in fixes)


def _is_up_to_the_caller(test: Test) -> bool:
    """A test of a constructor's arguments is not: some of their combinations make no sense."""
    if isinstance(test, Flag):
        return all(map(_is_up_to_the_caller, test.parts)) and bool(test.parts or test.wording)
    return all(symbol.origin is Origin.AXIS for symbol in condition_symbols(test))
