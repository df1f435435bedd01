"""Finds the write in place that destroyed a tensor which backward needs."""

import re
from collections import deque
from collections.abc import Sequence
from typing import Final, NamedTuple

from shapesafe.dryrun.events import Backward, Listener
from shapesafe.dryrun.fake.inference import Outcome
from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.fake.machine import Moment
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.problems import Exhibit, Problem, expression_at
from shapesafe.dryrun.session import Session

_CHANGED: Final = re.compile(r"modified by an inplace operation: \[\S+ \[([\d, ]*)\]\]")
_MOST_WRITES: Final = 100_000


class Write(NamedTuple):
    moment: Moment
    spec: Spec
    born: int


class InPlaceWrites(Listener):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._writes: deque[Write] = deque(maxlen=_MOST_WRITES)

    def operator(
        self, outcome: Outcome, operands: Sequence[FakeTensor], outputs: Sequence[FakeTensor]
    ) -> None:
        for position in outcome.written:
            target = operands[position]
            self._writes.append(Write(self._session.moments[-1], target.spec, target.block.born))

    def backward_failed(self, backward: Backward, error: Exception) -> None:
        if backward.node is None or not (changed := _CHANGED.search(str(error))):
            return
        index = self._session.moment_of(backward.node)
        shape = tuple(int(size) for size in re.findall(r"\d+", changed[1]))
        if write := self._write_after(index, shape):
            problem = self._changed_in_place(write, self._session.moments[index])
            self._session.blame(error).problem = problem

    def _write_after(self, index: int, shape: tuple[int, ...]) -> Write | None:
        """The first change, after the call at `index`, to a tensor that that call could save."""
        moments = self._session.moments
        if index + 1 >= len(moments):
            return None
        start, end = moments[index], moments[index + 1]
        writes = [w for w in self._writes if w.moment.node >= end.node and w.born <= end.clock]
        writes = [write for write in writes if write.moment is not start]
        touched = [
            write for write in writes if write.born in start.blocks or write.born > start.clock
        ]
        return next(iter(touched or [w for w in writes if w.spec.shape == shape]), None)

    def _changed_in_place(self, write: Write, reader: Moment) -> Problem:
        site = write.moment.site
        where = f" on {reader.site.seen_from(site.file)}" if site and reader.site else ""
        text = (
            f"{expression_at(site) or 'this line'} changes in place a tensor that "
            f"{expression_at(reader.site) or 'the call'}{where} needs for its backward pass"
        )
        advice = (
            "Make a new tensor instead: x = x + y for x += y, inplace=False, or .clone() first."
        )
        module = self._session.tree.name(write.moment.module)
        return Problem(site, "grad", text, module, (Exhibit("changed", write.spec),), (advice,))
