"""One run of one loop, which decides after each iteration whether to skip some."""

import math
from collections.abc import Iterable, Iterator
from types import FrameType, TracebackType
from typing import Any, Final, Self

from shapesafe.dryrun.script.loops.bookkeeping import advance, change_of, forget_contents, is_exact
from shapesafe.dryrun.script.loops.growth import Forecast, Growth
from shapesafe.dryrun.script.loops.items import Items
from shapesafe.dryrun.script.loops.loop_counters import LoopCounters
from shapesafe.dryrun.script.loops.memory import MEMORY, KeptMemory
from shapesafe.dryrun.script.loops.progress import BatchIterator, LoopProgress
from shapesafe.dryrun.script.loops.state import Slot, SlotKind, find_state, is_keyed_by_data
from shapesafe.dryrun.script.uncertainty import SKIPPED

_STEPS: Final = 0
"""Among the slots, the count of optimizer steps."""
_OPTIMIZER_STATE: Final = frozenset({"param_groups", "get_last_lr", "state"})
"""The ways to the learning rate and to the moments, which a skip leaves as they are."""
_SHORTEST_SKIP: Final = 2
_SAMPLES_NEEDED: Final = 2
_UNTRAINED_ALLOWANCE: Final = 3
_INEXACT_ALLOWANCE: Final = 5
"""A skip that leaves state behind is made only to save this many times the allowance."""
_TURNS_FOR_DATA_TO_END_IT: Final = 100
_MOST_CALLEE_SETS: Final = 100
_TURNS_UNTIL_STUCK: Final = 30


class ScriptLoop:
    def __init__(self, progress: LoopProgress, number: int, frame: FrameType) -> None:
        self.number = number
        self.source = frame.f_code.co_filename, frame.f_lineno
        self.iteration = -1
        self.turns = 0
        """The iterations that really ran, and used the fake machine."""
        self.skips: list[tuple[int, int]] = []
        """The first iteration and the length of each."""
        self.is_stuck = False
        """Whether it has run for long, and no counter is going to end it."""
        self._progress, self._frame = progress, frame
        self._site = progress.program.loops[number]
        self._is_frameworks = frame.f_code.co_filename in progress.program.frameworks
        self._items: Items | None = None
        self._batches: BatchIterator | None = None
        self._counters = LoopCounters(progress)
        self._measures: dict[int, Any] | None = None
        self._operators = progress.tensors.operators
        self._work = self._first_work = progress.work
        self._tick = self._lines = self._new_lines_at = self._inexact_turns = 0
        self.first_tick = progress.tick
        self._positions: dict[int, int] = {}
        self._advanced: set[str] = set()
        self._has_missed_a_counter = False
        self._is_alike = True
        self._activity = progress.activity
        self._callees: set[int] = set()
        self._has_plain_sample = False
        self._kept = KeptMemory(progress, self)

    def __enter__(self) -> Self:
        self._progress.loops.append(self)
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        progress = self._progress
        if error is not None and progress.failure_context[0] is not error:
            progress.failure_context = error, progress.context()
        # With any comprehension within it that an exception ended.
        del progress.loops[progress.loops.index(self) :]

    def over(self, iterable: Iterable[Any]) -> Iterator[Any]:
        self._items = Items(iterable, self._progress)
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        assert self._items is not None
        progress = self._progress
        self.turn()
        tick = progress.tick = progress.tick + 1
        item = self._items.take()
        if progress.batches and progress.batches[-1].tick >= tick:
            self._batches = progress.batches[-1]
        if self.turns or not self.iteration:
            self._is_alike = self._items.note_kind(item)
        return item

    @property
    def remaining(self) -> int | None:
        """The iterations after this one, if the loop's iterable says."""
        if self._items is not None and self._items.length is not None:
            return self._items.length - self._items.taken
        return None if self._batches is None else self._batches.remaining

    @property
    def is_last(self) -> bool:
        return self.remaining == 0

    @property
    def is_endless(self) -> bool:
        if self._batches is not None or self.remaining is not None or self._is_frameworks:
            return False
        return self._counters.next_exit(self.iteration) is None

    def place(self, ahead: int = 0) -> str | None:
        """Such as "epoch 150". `ahead` asks for a later iteration."""
        if ahead:
            return f"iteration {self.iteration + ahead} of the loop on line {self._frame.f_lineno}"
        if self._batches is not None:
            return str(self._batches)
        if self._is_frameworks and self._site.targets != ("epoch",):
            return None
        if self._items is not None and self._items.latest is not None and self._site.targets:
            return f"{self._site.targets[0].strip('_') or 'iteration'} {self._items.latest}"
        return f"iteration {self.iteration}" if self.turns else None

    def turn(self) -> None:
        """Call it before each iteration."""
        progress = self._progress
        if progress.tensors.operators != self._operators and self.iteration >= 0:
            self.turns += 1
            if not (progress.tensors.is_in_module or progress.is_skipping):
                del progress.loops[progress.loops.index(self) + 1 :]
                self._after_iteration()
        else:
            self._measures = None
        self.iteration += 1
        if progress.tensors.operators != self._operators:
            self._operators, self._activity = progress.tensors.operators, progress.activity
        self._work = progress.work
        self._tick = progress.tick = progress.tick + 1

    def _after_iteration(self) -> None:
        progress = self._progress
        growth = progress.growths.setdefault(self.number, Growth())
        if self._counters.read(self.iteration, self._tick, growth, self.skips):
            self._has_missed_a_counter = True
            progress.uncertainty.add(self._advanced, SKIPPED)
        self._kept.turn()
        if (lines := progress.program.ran.count(1)) != self._lines and self.turns > 1:
            self._new_lines_at = self.turns
        self._lines = lines
        is_long = self.turns > _TURNS_UNTIL_STUCK and progress.work > progress.allowance
        self.is_stuck = is_long and self.is_endless and self._spent > progress.allowance
        if self.is_last or (self._items is not None and self._items.is_exhausted):
            return  # A short last batch says nothing of the others.
        if not (
            (factor := self._allowances_to_save())
            and self._would_exceed(progress.allowance * factor)
        ):
            self._measures = None
            return
        slots = find_state(self._frame, progress)
        before, self._measures = self._measures, self._measured(slots)
        if before is not None:
            shared = before.keys() & slots.keys()
            changes = {key: change_of(slots[key], before[key], progress) for key in shared}
            changes |= {key: self._measures[key] - before[key] for key in (_STEPS, MEMORY)}
            changes = {key: change for key, change in changes.items() if change}
            periods = self._counters.periods().items()
            due = [probes for probes, p in periods if p.next_from(self.iteration) == self.iteration]
            self._has_plain_sample |= growth.add(changes, due)
        if self._is_steady(growth):
            self._skip(growth, slots)
        self._positions = {id(batches): batches.position for batches in progress.batches}

    def _allowances_to_save(self) -> int | None:
        """How many allowances a skip must save, by what the iteration did. None forbids it."""
        done = self._progress.activity.since(self._activity)
        is_repeat = done.callees in self._callees or not self._callees
        if len(self._callees) < _MOST_CALLEE_SETS:
            self._callees.add(done.callees)
        if done.backwards:
            return 1
        if done.parameters or not is_repeat:  # It builds a model, or goes through its layers.
            return None
        # Otherwise it prepares data, or builds a graph whose memory a skip would not count.
        return 1 if done.callees and not done.nodes else _UNTRAINED_ALLOWANCE

    def _measured(self, slots: dict[int, Slot]) -> dict[int, Any]:
        steps = self._progress.steps_run + self._progress.steps_skipped
        totals = {_STEPS: steps, MEMORY: self._kept.used}
        return {key: slot.measure for key, slot in slots.items()} | totals

    @property
    def _spent(self) -> int:
        return self._progress.work - self._first_work

    def _would_exceed(self, allowance: int) -> bool:
        """Whether running every iteration would take the run past this much work."""
        remaining = self._expected_remaining()
        if remaining is not None and remaining <= _SHORTEST_SKIP:
            return False
        if remaining is None and self._is_frameworks:  # It hides its end behind a property.
            return True
        progress, ahead = self._progress, remaining or 0
        cost = self._spent // self.turns if self.turns > 2 else progress.work - self._work
        # The loops round this one will run it again.
        rounds = math.prod(1 + (loop._expected_remaining() or 0) for loop in progress.loops[:-1])
        whole = ahead + self.iteration + 1
        return progress.work + (ahead + (rounds - 1) * whole) * cost > allowance

    def _expected_remaining(self) -> int | None:
        if (
            self.remaining is None
            and (end := self._counters.next_exit(self.iteration + 1)) is not None
        ):
            return end - self.iteration
        return self.remaining

    def _is_steady(self, growth: Growth) -> bool:
        if self._has_missed_a_counter:
            return False
        if not (self._has_plain_sample and self._is_alike) or self._new_lines_at == self.turns:
            return False
        is_data_dependent = any(
            not (test.is_comparison or test.branch.is_steered) and test.reads & self._site.assigned
            for test in self._site.exits
        )
        if is_data_dependent and not self._is_frameworks and self.turns < _TURNS_FOR_DATA_TO_END_IT:
            return False
        return growth.samples_of() >= _SAMPLES_NEEDED

    def _stops(self, growth: Growth, start: int) -> Iterator[int]:
        """Iterations from `start` on that must run."""
        for probes, period in self._counters.periods().items():
            if growth.samples_of(probes) < _SAMPLES_NEEDED:
                yield period.next_from(start)
        length = None if (remaining := self._expected_remaining()) is None else start + remaining
        yield from self._counters.changes(start, length, self._is_frameworks)
        for batches, stride in self._drawn_in_body():
            # What follows its end must run too: a new iterator, or a StopIteration.
            if batches.remaining == 0 or (batches.remaining and not batches.has_ended_before):
                yield start + max(batches.remaining - 1, 0) // stride

    def _drawn_in_body(self) -> Iterator[tuple[BatchIterator, int]]:
        """The loaders that the body calls `next` on, with how often it does."""
        for batches in self._progress.batches:
            stride = batches.position - self._positions.get(id(batches), batches.position)
            if stride > 0 and batches is not self._batches:
                yield batches, stride

    def _skip(self, growth: Growth, slots: dict[int, Slot]) -> None:
        progress, start = self._progress, self.iteration + 1
        stop = min(self._stops(growth, start), default=None)
        most = None if stop is None else stop - start
        if most is not None and most < _SHORTEST_SKIP:
            return
        is_bounded = self.remaining is not None or self._batches is not None
        if most is None and (self._items is None or (self._site.exits and not is_bounded)):
            return
        periods = self._counters.periods()

        def forecast(count: int) -> Forecast:
            due = {
                probes: period.occurrences(start, start + count)
                for probes, period in periods.items()
            }
            return growth.forecast(count, {p: n for p, n in due.items() if growth.samples_of(p)})

        guess = most or self.remaining or _SHORTEST_SKIP
        is_exact = self._is_exact(slots, forecast(guess)) and not self._counters.passed_over(
            start, start + guess
        )
        self._inexact_turns = 0 if is_exact else self._inexact_turns + 1
        is_needed = self._inexact_turns > 1 and self._would_exceed(
            progress.allowance * _INEXACT_ALLOWANCE
        )
        # A framework would hand the script predictions that are too short.
        if not (is_exact or is_needed) or (
            self._is_frameworks and self._loses_rows(slots, forecast(guess))
        ):
            return
        drawn = list(self._drawn_in_body())
        skip = (lambda most: most or 0) if self._items is None else self._items.pass_over
        if count := progress.pass_over(self, most, skip):
            for batches, stride in drawn:
                batches.pass_over(count * stride)
            # These are where they would be, as a skip stops before a loader's first end.
            moved = {id(batches) for batches, _ in drawn if not batches.has_ended_before}
            slots = {key: slot for key, slot in slots.items() if id(slot.value) not in moved}
            self._catch_up(slots, forecast(count), count)

    def _is_exact(self, slots: dict[int, Slot], forecast: Forecast) -> bool:
        return all(
            is_exact(slots[key], change, key not in forecast.irregular, self._progress)
            for key, change in forecast.changes.items()
            if key in slots
            and (change or key in forecast.irregular)
            and slots[key].value is not None
        )

    def _loses_rows(self, slots: dict[int, Slot], forecast: Forecast) -> bool:
        growing = (
            slots[key] for key, change in forecast.changes.items() if change and key in slots
        )
        return any(
            slot.kind is SlotKind.AXIS and isinstance(slot.holder, tuple) for slot in growing
        )

    def _catch_up(self, slots: dict[int, Slot], forecast: Forecast, count: int) -> None:
        progress, start = self._progress, self.iteration + 1
        held: set[str] = set()
        for counter in self._counters.passed_over(start, start + count):
            assert counter.probe.branch is not None
            progress.uncertainty.add(counter.probe.branch.grown, SKIPPED)
            held |= counter.probe.branch.assigned - counter.probe.branch.grown
        progress.uncertainty.add(held & progress.program.dataflow.carried, SKIPPED)
        changing = self._site.assigned | progress.program.dataflow.carried | {*self._site.targets}
        progress.uncertainty.unforeseen.update(self._counters.unforeseen(self.first_tick, changing))
        if forecast.changes.get(_STEPS):
            progress.uncertainty.contents |= _OPTIMIZER_STATE
        # A generator that was run through has done its own bookkeeping.
        now = slots if self._items is None else find_state(self._frame, progress)
        untouched = {k: s for k, s in now.items() if k in slots and s.measure == slots[k].measure}
        written = {name for name, tick in progress.filled.items() if tick > self.first_tick}
        rebuilt = progress.updates.keys() - progress.program.dataflow.loop_targets
        for slot in untouched.values():
            if slot.kind is SlotKind.ITERATOR or (
                slot.kind is SlotKind.FILLED and slot.name in written
            ):
                forget_contents(slot, progress)
            elif slot.kind is SlotKind.FILLED and slot.name in rebuilt:
                progress.uncertainty.contents.add(slot.name)
            elif slot.name in self._site.grown | written and is_keyed_by_data(slot):
                progress.uncertainty.add([slot.name], SKIPPED)
        self._advanced |= {s.name for key, s in untouched.items() if forecast.changes.get(key)}
        with self._kept.skipping(untouched, forecast, count, held, forecast.changes.get(_STEPS, 0)):
            advance(untouched, forecast, count, held, progress)
        progress.steps_skipped += round(forecast.changes.get(_STEPS, 0))
        progress.has_skipped = True
        progress.has_skipped_in_framework |= self._is_frameworks
        self.skips.append((start, count))
        self.iteration += count
        self._measures = self._measured(find_state(self._frame, progress))
        self._has_plain_sample = False
