"""Makes both ranks skip the same iterations of a loop that has collectives."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Final

from shapesafe.dryrun.script.loops.loop import ScriptLoop
from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.ranks.messages import Collective, Key, LoopPosition, Skip

_UNEVEN_PASSES: Final = 3
_MOST_CALLS: Final = 2000


@dataclass
class _Iterations:
    """The collectives of a running loop's latest iterations."""

    number: int = -1
    before: list[Collective] = field(default_factory=list)
    latest: list[Collective] = field(default_factory=list)

    def add(self, number: int, call: Collective) -> None:
        if number != self.number:
            self.before = self.latest if number == self.number + 1 else []
            self.number, self.latest = number, []
        if len(self.latest) < _MOST_CALLS:
            self.latest.append(call)

    def are_alike(self, number: int) -> bool:
        kinds = [[call.kind for call in calls] for calls in (self.before, self.latest)]
        return number == self.number and kinds[0] == kinds[1] and len(kinds[0]) < _MOST_CALLS


class Skipping:
    def __init__(
        self,
        progress: LoopProgress,
        exchange: Callable[[Skip], object],
        repeat: Callable[[Collective], object],
    ) -> None:
        self._progress, self._exchange, self._repeat = progress, exchange, repeat
        self._shared: set[Key] = set()
        """The loops in which a collective has been seen."""
        self._iterations: dict[ScriptLoop, _Iterations] = {}
        self._uneven_passes: set[int] = set()
        self.lengths: tuple[int, int] | None = None
        """Of the innermost loop here and on the other rank, if they were last seen to differ."""
        self.alone: set[Key] = set()
        """The loops that it has skipped unlike the other rank, since they were last in step."""
        self.repeated: Key | None = None
        self.is_out_of_step = False
        """Whether the ranks have skipped different numbers of collectives."""

    def positions(self) -> tuple[LoopPosition, ...]:
        return tuple(
            LoopPosition(one.source, one.iteration, _length(one)) for one in self._progress.loops
        )

    def note(
        self, call: Collective, own: tuple[LoopPosition, ...], other: tuple[LoopPosition, ...]
    ) -> None:
        """A collective was completed, with each rank's loops at these positions."""
        loops = self._progress.loops
        self._shared.update(position.loop for position in (*own, *other))
        if self.repeated is None:
            self._iterations = {one: self._iterations.get(one) or _Iterations() for one in loops}
            for loop, iterations in self._iterations.items():
                iterations.add(loop.iteration, replace(call, payload=None))
        if [position[:2] for position in own] == [position[:2] for position in other]:
            self.alone.clear()
        for loop, mine, theirs in reversed(list(zip(loops, own, other, strict=False))):
            is_same = mine.loop == theirs.loop
            if is_same and mine.length and theirs.length and mine.length != theirs.length:
                if self.lengths != (mine.length, theirs.length):
                    self._uneven_passes.clear()
                self.lengths = mine.length, theirs.length
                self._uneven_passes.add(loop.first_tick)
                return
        if [position.loop for position in own] == [position.loop for position in other]:
            self.lengths = None

    def skip(
        self, loop: ScriptLoop, most: int | None, pass_over: Callable[[int | None], int]
    ) -> int:
        """Pass over as many iterations as both ranks can, up to `most`. Returns how many."""
        if loop.source not in self._shared:
            self.alone.add(loop.source)
            return pass_over(most)
        if most is None and self._drifts_to_the_end(loop):
            return pass_over(most)
        if loop.remaining is not None:
            most = loop.remaining - 1 if most is None else min(most, loop.remaining - 1)
        offer = self._exchange(Skip(loop.source, most))
        if not isinstance(offer, Skip) or offer.loop != loop.source or offer.is_done:
            return 0
        most = min((n for n in (most, offer.iterations) if n is not None), default=None)
        count = 0 if most is not None and most < 1 else pass_over(most)
        done = self._exchange(Skip(loop.source, count, is_done=True))
        if isinstance(done, Skip) and done.is_done:
            self._replay_collectives(loop, count - (done.iterations or 0))
        else:
            self.is_out_of_step = True
        return count

    def _drifts_to_the_end(self, loop: ScriptLoop) -> bool:
        """Whether one rank falls further behind in every epoch, and no count of steps stops them.

        Such ranks never stand at the start of an epoch together, and will not end together.
        """
        is_outermost = loop is self._progress.loops[0] and loop.remaining is not None
        passes = [tick for tick in self._uneven_passes if tick > loop.first_tick]
        has_exits = bool(self._progress.program.loops[loop.number].exits)
        is_steady = self.lengths is not None and len(passes) >= _UNEVEN_PASSES
        return is_outermost and is_steady and not has_exits

    def _replay_collectives(self, loop: ScriptLoop, surplus: int) -> None:
        """Go through the collectives of the iterations that only this rank has skipped."""
        if surplus <= 0:
            return
        iterations = self._iterations.get(loop)
        if iterations is None or not iterations.are_alike(loop.iteration):
            self.is_out_of_step = True
            return
        self.repeated = loop.source
        for _ in range(surplus):
            for call in iterations.latest:
                self._repeat(call)
        self.repeated = None


def _length(loop: ScriptLoop) -> int | None:
    return None if loop.remaining is None else loop.iteration + 1 + loop.remaining
