"""Chooses the side of a branch that depends on a made-up value."""

from typing import Final

from shapesafe.dryrun.script.loops.loop import ScriptLoop
from shapesafe.dryrun.script.source.branches import Branch, Ending
from shapesafe.dryrun.script.uncertainty import STEERED, Uncertainty

_TURNS_BEFORE_LEAVING: Final = 4
_TURNS_BEFORE_SWITCHING: Final = 8


def steer(branch: Branch, loops: list[ScriptLoop], uncertainty: Uncertainty) -> bool:
    """Each side that goes on is taken once, and then always the one that keeps the run going."""
    if not branch.is_steered:
        branch.is_steered = True
        if branch.is_users:
            uncertainty.steered.append(branch)
            uncertainty.add(branch.grown, STEERED)
            uncertainty.patience |= _patience(branch)
    loop = loops[-1] if loops else None
    for outcome in (True, False):
        if branch.side(outcome).ending is Ending.STOPS:
            return not outcome
    for outcome in (True, False):
        if branch.side(outcome).ending is Ending.LEAVES_LOOP:
            return outcome == _should_leave(loop, branch)
    usual = _usual_outcome(branch)
    if is_at_the_end(loops) and _patience(branch) and branch.side(usual).taken:
        return not usual  # A test of the count may lie on that side.
    for outcome in (usual, not usual):
        if not branch.side(outcome).taken:
            return outcome
    # `patience += 1` may be all that can end an endless loop.
    endless = next((loop for loop in reversed(loops) if loop.is_endless), None)
    if endless is not None and endless.turns > _TURNS_BEFORE_SWITCHING:
        return usual != bool((endless.turns // _TURNS_BEFORE_SWITCHING).bit_length() % 2)
    return usual


def is_at_the_end(loops: list[ScriptLoop]) -> bool:
    return bool(loops) and all(loop.is_last for loop in loops)


def exhaust_patience(branch: Branch, truth: bool, uncertainty: Uncertainty) -> bool:
    """In the last iteration, take the side of `if waited >= patience` that has not run."""
    other = branch.side(not truth)
    if other.taken or other.ending is Ending.STOPS:
        return truth
    uncertainty.add(branch.grown | branch.grown_after, STEERED)
    return not truth


def _patience(branch: Branch) -> frozenset[str]:
    pairs = (branch.true, branch.false), (branch.false, branch.true)
    return frozenset().union(*(a.grown & (b.assigned - b.grown) for a, b in pairs if a.counts))


def _should_leave(loop: ScriptLoop | None, branch: Branch) -> bool:
    if (
        loop is None or loop.number != branch.loop
    ):  # a generator's loop, whose turns are not counted
        return branch.true.taken or branch.false.taken
    return loop.is_last or (loop.is_endless and loop.turns >= _TURNS_BEFORE_LEAVING)


def _usual_outcome(branch: Branch) -> bool:
    def cost(outcome: bool) -> tuple[bool, bool]:
        side = branch.side(outcome)
        return side.ending is Ending.CONTINUES, side.counts

    return min((True, False), key=cost)
