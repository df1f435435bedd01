"""All the tests on counters that one run of a loop has met."""

from collections.abc import Iterator, Set

from shapesafe.dryrun.script.loops.counters import Counter, Period
from shapesafe.dryrun.script.loops.growth import Growth, Periodic
from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.source.branches import Branch
from shapesafe.dryrun.script.source.program import CounterOperation


class LoopCounters:
    def __init__(self, progress: LoopProgress) -> None:
        self._progress = progress
        self._counters: dict[int, Counter] = {}

    def read(self, iteration: int, tick: int, growth: Growth, skips: list[tuple[int, int]]) -> bool:
        """Take what was seen since `tick`. Returns whether a skip left a counter behind."""
        progress, has_lagged = self._progress, False
        for number, seen in progress.observations.items():
            if seen.tick >= tick:
                if (counter := self._counters.get(number)) is None:
                    probe = progress.program.probes[number]
                    counter = self._counters[number] = Counter(probe, growth.slopes.get(number))
                is_nested = seen.depth > len(progress.loops)
                if _is_exit(counter) and skips and counter.lags(seen, skips[-1]):
                    has_lagged = True  # It lives where the search for state does not reach.
                counter.add(iteration, seen, progress.remainders.get(number, 0), is_nested)
                if slope := counter.slope:
                    growth.slopes[number] = slope
        return has_lagged

    def periods(self) -> dict[Periodic, Period]:
        """Shortest first."""
        probes: dict[Period, set[int]] = {}
        for number, counter in self._counters.items():
            if (period := counter.period) is not None and period.length > 1:
                probes.setdefault(period, set()).add(number)
        return {frozenset(probes[p]): p for p in sorted(probes, key=lambda p: p.length)}

    def next_exit(self, start: int) -> int | None:
        ends = (c.next_change(start) for c in self._counters.values() if _is_exit(c))
        return min((end for end in ends if end is not None), default=None)

    def changes(self, start: int, length: int | None, hides_exits: bool) -> Iterator[int]:
        """The iteration that must run for each test that has no period."""
        for counter in self._counters.values():
            is_exit = _is_exit(counter)
            is_wanted = counter.period is None and (is_exit or not counter.is_spent(length))
            if is_wanted and (change := counter.next_change(start)) is not None:
                counter.expected = change
                # The last whole iteration comes before an exit, which a framework hides in a call.
                yield change - (is_exit or hides_exits)

    def passed_over(self, start: int, stop: int) -> list[Counter]:
        """The tests that may change their outcome before `stop`, with an effect not learnt."""
        carried = self._progress.program.dataflow.carried
        # What a branch adds counts once, though two of its periods fall together.
        periodic = [c.probe.branch for c in self._counters.values() if c.period is not None]
        return [
            counter
            for counter in self._counters.values()
            if (branch := counter.probe.branch) is not None
            and (branch.grown or branch.assigned & carried)
            if branch.is_users
            if not _is_exit(counter)
            and (counter.is_unforeseen(start, stop) or periodic.count(branch) > 1)
        ]

    def unforeseen(self, since: int, changing: Set[str]) -> list[Branch]:
        """The branches met since that tick whose outcome may vary, and not with an even counter."""
        counted = {c.probe.branch for c in self._counters.values() if c.is_even or c.period}
        return [
            condition.branch
            for condition, tick in self._progress.decided.items()
            if tick > since and condition.branch not in counted
            if condition.has_call or not changing.isdisjoint(condition.reads)
        ]


def _is_exit(counter: Counter) -> bool:
    branch = counter.probe.branch
    return (
        branch is not None
        and branch.is_exit
        and counter.probe.operation is CounterOperation.COMPARE
    )
