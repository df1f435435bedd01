"""Why two ranks that part ways in a dry run may stay together in the real one."""

import ast
import sys
from collections.abc import Iterator, Sequence
from types import FrameType, TracebackType
from typing import Final

from shapesafe.dryrun.fake.errors import Refusal
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.ranks.messages import Arrival, Evidence, Key, Outcomes
from shapesafe.dryrun.script.source.branches import Ending
from shapesafe.dryrun.script.source.names import read_names
from shapesafe.dryrun.script.source.program import Condition
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.dryrun.script.verdict import Dependence
from shapesafe.dryrun.sites import Owner, Site, owner_of, stack

STEERED_APART: Final = "the ranks took different sides of a branch on a made-up value"
_MOST_OUTCOMES: Final = 16


class Decisions:
    """The outcomes of the script's conditions since the latest collective."""

    def __init__(self) -> None:
        self.outcomes: Outcomes = {}
        self.choices = 0
        """How many branches were steered, in all, that could have gone on either way."""
        self._keys: dict[Condition, Key] = {}

    def add(self, condition: Condition, truth: bool, is_steered: bool) -> None:
        if (key := self._keys.get(condition)) is None:
            frame = sys._getframe(2)
            key = frame.f_code.co_filename, *Site(frame.f_code, frame.f_lasti).span
            self._keys[condition] = key
        branch = condition.branch
        is_steered = is_steered and Ending.STOPS not in (branch.true.ending, branch.false.ending)
        self.choices += is_steered
        if len(outcomes := self.outcomes.setdefault(key, [])) < _MOST_OUTCOMES:
            outcomes.append((truth, is_steered))

    @property
    def steered(self) -> Outcomes:
        return {key: seen for key, seen in self.outcomes.items() if _has_steered(seen)}


def _has_steered(outcomes: list[tuple[bool, bool]]) -> bool:
    return any(is_steered for _, is_steered in outcomes)


def are_steered_apart(one: Outcomes, other: Outcomes) -> bool:
    pairs = (
        p for key in one.keys() & other.keys() for p in zip(one[key], other[key], strict=False)
    )
    return any(a != b and (a_steered or b_steered) for (a, a_steered), (b, b_steered) in pairs)


def shared_doubt(one: tuple[Arrival, Evidence], other: tuple[Arrival, Evidence]) -> str | None:
    """What only the two ranks' evidence together shows."""
    (_, first), (_, last) = one, other
    if doubt := first.doubt or last.doubt:
        return doubt
    has_own = one[0].steered.keys() - last.outcomes and other[0].steered.keys() - first.outcomes
    if has_own or are_steered_apart(first.outcomes, last.outcomes):
        return STEERED_APART
    for (arrival, evidence), (_, opposite) in (one, other), (other, one):
        loops = {position.loop for position in arrival.loops}
        if loops & opposite.skipped_alone or opposite.repeated in loops:
            return "the ranks skipped different iterations"
        if evidence.is_in_library and (first.questions or last.questions):
            return "a library may have decided by a made-up value"
    if one[0].call.group != other[0].call.group and (
        one[0].call.is_async or other[0].call.is_async
    ):
        return "calls that do not wait may reach two groups in either order"
    return None


def is_in_library() -> bool:
    """Whether code other than the user's and torch's has led to this call."""
    return any(owner_of(site.file) is Owner.LIBRARY for site in stack(sys._getframe(1)))


def control_doubt(session: ScriptSession, progress: LoopProgress) -> str | None:
    """Whether the tests and loops that led to this call read what the real run may not."""
    program, uncertainty = progress.program, progress.uncertainty
    tested: set[str] = set()
    counted: set[str] = set()
    for site in stack(sys._getframe(1)):
        for node in _blocks_round(program.trees.get(site.file), site.line):
            if isinstance(node, ast.For):
                counted |= set(read_names(node.iter))
            elif isinstance(node, ast.If | ast.While):
                tested |= set(read_names(node.test))
    for loop in progress.loops:
        tested = tested.union(*(test.reads for test in program.loops[loop.number].exits))
    steered = {name for branch in uncertainty.steered for name in branch.grown}
    sources = program.dataflow.sources_of(tested | counted)
    # What follows from steering is the same on ranks that were steered alike.
    if stale := sources & uncertainty.sizes.keys() - steered:
        return f"it depends on {min(stale)}, and {uncertainty.sizes[min(stale)]}"
    integers = (site for site, is_integer in session.read_at.items() if is_integer)
    read = {name for site in integers for name in program.assigned_at(site.file, site.line)}
    if read & program.dataflow.sources_of(counted):
        return "the length of a loop may follow from a made-up value"
    return None


def _blocks_round(tree: ast.Module | None, line: int) -> Iterator[ast.stmt]:
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0):
            yield node


def size_doubt(
    session: ScriptSession, progress: LoopProgress, tensors: Sequence[object]
) -> str | None:
    """Return why these tensors' sizes may differ in the real run, or None."""
    traceback: TracebackType | None = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        traceback = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno or 0)
        frame = frame.f_back
    error = Refusal("").with_traceback(traceback)
    fault = session.blame(error)
    fault.arguments = tensors
    return Dependence(error, fault, session, progress).reason(Problem(None, "shape", ""))
