"""Runs both outcomes of an undecided test, and merges what they did."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, Generic, TypeVar

from shapesafe.static.objects.definitions import Instance
from shapesafe.static.objects.heap import MISSING, Conditional, Mutable
from shapesafe.static.objects.truths import (
    Flag,
    Test,
    Truth,
    WhyUndecided,
    opposite,
    uncertainty_of,
)
from shapesafe.static.state.frames import Exits, Raised, Signal
from shapesafe.static.state.join import Join
from shapesafe.static.state.paths import BranchTaken, PathCondition, is_vague, merge_paths
from shapesafe.static.state.state import State, TorchModes
from shapesafe.static.state.store import Changes, Savepoint
from shapesafe.static.values import Value

T = TypeVar("T")

_BRANCH_FUEL: Final = 3
_SUSPECT_BRANCH_FUEL: Final = 60
"""Nothing can be reported on a suspect path, so little of the budget should go there."""


@dataclass(slots=True)
class _Arm(Generic[T]):
    outcome: T
    changes: Changes
    path: PathCondition
    modes: TorchModes


def choose(
    m: State,
    truth: Truth,
    yes: Callable[[], Value],
    no: Callable[[], Value],
    suspect: bool = False,
) -> Value:
    """The value of `yes() if truth else no()`."""
    verdict = m.path.decide(truth)
    if verdict is not None or isinstance(truth, bool):
        return yes() if verdict else no()
    base = m.path
    arms = _run_arms(m, truth, yes, no, suspect)
    if len(arms) == 1:
        return _take(m, arms[0])
    return _merge(m, base, truth, *arms).values(arms[0].outcome, arms[1].outcome)


def each_option(
    m: State, choice: Conditional, action: Callable[[Value], Value], *, takes_none: bool = True
) -> Value:
    """Apply an operation to a value that is one of two.

    If the operation cannot take None, a failure with the other value is a failure either way.
    """
    return choose(
        m,
        choice.test,
        lambda: action(m.settle(choice.yes)),
        lambda: action(m.settle(choice.no)),
        suspect=takes_none or (choice.yes is not None and choice.no is not None),
    )


def branch(
    m: State,
    truth: Truth,
    yes: Callable[[], Signal | None],
    no: Callable[[], Signal | None],
    *,
    suspect: bool = False,
    provisional: bool = False,
) -> Signal | None:
    """Run an `if` statement."""
    verdict = m.path.decide(truth)
    if verdict is not None or isinstance(truth, bool):
        return yes() if verdict else no()
    base = m.path
    arms = _run_arms(m, truth, yes, no, suspect, provisional)
    if len(arms) == 1:
        return _take(m, arms[0])
    first, second = arms
    if first.outcome is second.outcome:
        _merge(m, base, truth, first, second)
        return first.outcome
    staying, leaving = (first, second) if first.outcome is None else (second, first)
    if leaving.outcome is not None:
        exits = _leave(m, leaving.outcome, leaving.changes)
        exits.paths.append(leaving.path)
        staying.modes = staying.modes.join(leaving.modes)
    return _take(m, staying)


def rejoin(
    m: State, exits: Exits, base: PathCondition, goes_on: bool, ended: Mutable | None
) -> None:
    """Merge the paths that left early into the current one, if that `goes_on`.

    A slot written since the first of them left may hold any value that it has had. `ended` is a
    scope that nobody will read again.
    """
    m.path = merge_paths(base, [*exits.paths, *[m.path] * goes_on] or [base])
    if exits.since is None:
        return
    join = Join(m)
    others = m.store.overwritten(exits.since)
    others += [(*slot, value) for changes in exits.changes for slot, value in changes.items()]
    for target, key, other in others:
        if target is not ended:
            current = target.slots.get(key, MISSING)
            m.store.write(target, key, join.slot(target, key, current, other))


def _run_arms(
    m: State,
    test: Test,
    yes: Callable[[], T],
    no: Callable[[], T],
    suspect: bool,
    provisional: bool = False,
) -> list[_Arm[T]]:
    """The arms that did not raise. If just one is left, the test was a guard."""
    base, frame = m.path, m.frame
    # Only a plain function checked on its own has no particular arguments or instance.
    is_particular = frame.depth > 0 or isinstance(frame.receiver, Instance)
    uncertainty = uncertainty_of(test)
    provisional = provisional and uncertainty is WhyUndecided.LOST
    suspect = (suspect and uncertainty is not WhyUndecided.CHOSEN) or (
        is_particular and uncertainty is WhyUndecided.LOST and not provisional
    )
    m.fuel -= _SUSPECT_BRANCH_FUEL if base.is_suspect else _BRANCH_FUEL
    arms: list[_Arm[T]] = []
    raised = Raised()
    is_guard = True
    for side, action in ((test, yes), (opposite(test), no)):
        path = None if isinstance(side, bool) else base.enter(side, suspect, provisional)
        if path is None:
            continue
        left = {signal: len(exits.paths) for signal, exits in frame.exits.items()}
        m.path, modes, mark = path, m.modes, m.store.mark()
        try:
            outcome = action()
        except Raised as error:
            raised = error
            m.possible_raises += 1
            changes = _undo(m, mark)
            for signal, exits in frame.exits.items():
                if len(exits.paths) > left.get(signal, 0):
                    _leave(m, signal, changes)
                    is_guard = False
        else:
            arms.append(_Arm(outcome, _undo(m, mark), m.path, m.modes))
        m.path, m.modes = base, modes
    if not arms:
        raise raised
    if len(arms) == 1 and is_guard:
        arms[0].path = arms[0].path.without_branch(len(base.branches))
    return arms


def _undo(m: State, mark: Savepoint) -> Changes:
    changes = m.store.undo(mark)
    for exits in m.frame.exits.values():
        if exits.since and exits.since.position > mark.position:
            exits.since = Savepoint(mark.position, exits.since.clock)
    return changes


def _leave(m: State, signal: Signal, changes: Changes) -> Exits:
    exits = m.frame.exits.setdefault(signal, Exits())
    exits.changes.append(changes)
    exits.since = exits.since or m.store.mark()
    return exits


def _take(m: State, arm: _Arm[T]) -> T:
    m.store.apply(arm.changes)
    m.path, m.modes = arm.path, arm.modes
    return arm.outcome


def _merge(m: State, base: PathCondition, test: Test, yes: _Arm[T], no: _Arm[T]) -> Join:
    m.path = merge_paths(base, [yes.path, no.path])
    m.modes = yes.modes.join(no.modes)
    if max(len(arm.path.branches) for arm in (yes, no)) > len(base.branches) + 1:
        m.path = _after_partial_exit(m.path, yes.path, no.path)
    join = Join(m, test)
    for slot in yes.changes | no.changes:
        target, key = slot
        old = target.slots.get(key, MISSING)
        merged = join.slot(target, key, yes.changes.get(slot, old), no.changes.get(slot, old))
        m.store.write(target, key, merged)
    return join


def _after_partial_exit(merged: PathCondition, *arms: PathCondition) -> PathCondition:
    """Return the path after part of an arm has left: it is reached only under some test."""
    inner = [turn for arm in arms for turn in arm.branches[len(merged.branches) + 1 :]]
    uncertainty = WhyUndecided.LOST if any(map(is_vague, inner)) else WhyUndecided.DATA
    suspect = any(turn.suspect for turn in inner)
    provisional = uncertainty is WhyUndecided.DATA and any(turn.provisional for turn in inner)
    worst = BranchTaken(Flag(uncertainty), suspect, provisional)
    return PathCondition(merged.facts, merged.flags, (*merged.branches, worst))
