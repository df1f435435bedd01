"""What instrumented code calls. Each hook gives back the value that it was given."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from threading import get_ident
from types import FrameType
from typing import Any, Final

import numpy as np
from torch import Tensor

from shapesafe.dryrun.script import made_up
from shapesafe.dryrun.script.loops.loop import ScriptLoop
from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.source.branches import Ending
from shapesafe.dryrun.script.source.program import Condition, Derivation
from shapesafe.dryrun.script.steering import exhaust_patience, is_at_the_end, steer
from shapesafe.dryrun.script.tensors.reading import is_unknown
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.dryrun.script.uncertainty import STEERED

_COUNTERS: Final = frozenset({int, float, np.int64, np.int32, np.float64})
_MILESTONES: Final = frozenset({list, tuple, set, frozenset, dict, range})
_CLOCKS: Final = frozenset({"time", "monotonic", "perf_counter", "now"})
_TRUTHS: Final = frozenset({bool, np.bool_})


class Hooks:
    def __init__(self, progress: LoopProgress, session: ScriptSession) -> None:
        self._progress, self._program = progress, progress.program
        self._session = session
        self._thread = get_ident()
        self._left: dict[int, Any] = {}
        self._flags: set[str] = set()
        """Names that were given a truth value which came from a made-up one."""
        self.ran = progress.program.ran

    @property
    def questions(self) -> int:
        return made_up.questions[0]

    @property
    def counts(self) -> tuple[int, int]:
        return made_up.questions[0], made_up.reads[0]

    def decide(self, number: int, asked: int, value: object) -> bool:
        """The truth of a condition. `asked` is `questions` from before it was evaluated."""
        condition = self._program.conditions[number]
        truth = bool(value)
        is_made_up = made_up.questions[0] != asked or condition.name in self._flags
        made_up.questions[0] = asked
        branch, progress = condition.branch, self._progress
        if is_steered := is_made_up and condition.can_steer and get_ident() == self._thread:
            truth = steer(branch, progress.loops, progress.uncertainty) != condition.is_negated
        elif is_steered := self._tests_patience_at_the_end(condition):
            outcome = exhaust_patience(branch, truth != condition.is_negated, progress.uncertainty)
            truth = outcome != condition.is_negated
        elif branch.loop is not None and progress.loops and self._ends_stuck_loop(condition):
            progress.uncertainty.add(condition.reads, STEERED)
            truth = (branch.true.ending is Ending.LEAVES_LOOP) != condition.is_negated
        branch.side(truth != condition.is_negated).taken = True
        if progress.loops and branch.is_users and not (is_steered or progress.is_loading):
            progress.decided[condition] = progress.tick
        if progress.on_decision is not None:
            progress.on_decision(condition, truth, is_steered)
        return truth

    def _tests_patience_at_the_end(self, condition: Condition) -> bool:
        progress = self._progress
        if progress.uncertainty.patience.isdisjoint(condition.reads) or get_ident() != self._thread:
            return False
        is_plain = condition.is_comparison and condition.can_steer and condition.branch.is_users
        return is_plain and is_at_the_end(progress.loops)

    def _ends_stuck_loop(self, condition: Condition) -> bool:
        """As `if reward > goal: break` does, where the reward follows from made-up actions."""
        loop, branch = self._progress.loops[-1], condition.branch
        if not (loop.is_stuck and loop.number == branch.loop and branch.is_exit):
            return False
        changing = self._program.loops[loop.number].assigned | self._program.dataflow.carried
        return condition.can_steer and bool(condition.reads & (changing | _CLOCKS))

    def derive(self, number: int, before: tuple[int, int], value: Any) -> Any:
        """Mark a result as made up if it is. `before` is `counts` from before it was evaluated."""
        if not self._session.has_made_up:
            return value
        kind, derivation = type(value), self._program.derivations[number]
        has_read, made_up.reads[0] = made_up.reads[0] != before[1], before[1]
        if kind in _TRUTHS:
            if made_up.questions[0] != before[0]:
                self._flags.update(derivation.targets)
            else:
                self._flags.difference_update(derivation.targets)
        elif _can_mark(kind, derivation) and (
            has_read or _uses_made_up(derivation, sys._getframe(1))
        ):
            if kind is Tensor:
                self._session.make_up(value)
            value = made_up.made_up(value)
        made_up.reads[0] += isinstance(value, made_up.MadeUpNumber)
        return value

    def left(self, number: int, value: Any) -> Any:
        self._left[number] = value if type(value) in _COUNTERS else None
        return value

    def right(self, number: int, value: Any) -> Any:
        left = self._left.get(number)
        if left is not None and (type(value) in _COUNTERS or type(value) in _MILESTONES):
            self._progress.observe(number, left, value)
        return value

    def remainder(self, number: int, value: Any) -> Any:
        """The `r` of `a % m == r`."""
        if type(value) is int:
            self._progress.remainders[number] = value
        return value

    def update(self, name: str, kind: str, value: Any) -> Any:
        """An update other than adding. `value` is the size at which a counter wraps or stops."""
        progress = self._progress
        progress.updates[name] = kind, value if type(value) is int else None, progress.tick
        return value

    def fill(self, name: str, container: Any) -> Any:
        self._progress.filled[name] = self._progress.tick
        return container

    def loop(self, number: int) -> AbstractContextManager[object]:
        if get_ident() != self._thread:
            return nullcontext()
        return ScriptLoop(self._progress, number, sys._getframe(1))

    def items(self, iterable: Iterable[Any]) -> Iterable[Any]:
        if get_ident() != self._thread:
            return iterable
        return self._progress.loops[-1].over(iterable)

    def turn(self) -> bool:
        if get_ident() == self._thread:
            self._progress.loops[-1].turn()
        return True

    def comprehension(self, number: int, iterable: Iterable[Any]) -> Iterable[Any]:
        if get_ident() != self._thread:
            return iterable
        return ScriptLoop(self._progress, number, sys._getframe(1)).__enter__().over(iterable)

    def collected(self, results: list[Any]) -> list[Any]:
        """A list comprehension's result, with an item for each iteration that was skipped."""
        if get_ident() == self._thread:
            loop = self._progress.loops[-1]
            loop.__exit__(None, None, None)
            for start, count in loop.skips:
                results[start:start] = results[start - 1 : start] * count
        return results


def _can_mark(kind: type, derivation: Derivation) -> bool:
    """An integer is more likely a size, and torch's modes follow most tensors themselves."""
    if kind is int or kind is Tensor:
        return derivation.is_int_call if kind is int else derivation.is_constructor_call
    return kind in made_up.MARKABLE


def _uses_made_up(derivation: Derivation, frame: FrameType) -> bool:
    variables = frame.f_locals
    for first, *attributes in derivation.paths:
        value = variables[first] if first in variables else frame.f_globals.get(first)
        for attribute in attributes:
            value = getattr(value, "__dict__", {}).get(attribute, value)
        if made_up.holds_made_up(value, is_unknown):
            return True
    return False
