"""Charges for the GPU memory that skipped iterations would have kept."""

import weakref
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, Final

from shapesafe.dryrun.diagnosis.findings import spell_bytes
from shapesafe.dryrun.fake.memory import Block, Repeats
from shapesafe.dryrun.fake.tensor import FakeTensor, fakes_in
from shapesafe.dryrun.memory.limit import Overflow
from shapesafe.dryrun.script.loops.growth import Forecast
from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.loops.state import Slot, SlotKind

if TYPE_CHECKING:
    from shapesafe.dryrun.script.loops.loop import ScriptLoop

MEMORY: Final = 1
"""Among the slots, the bytes in use on the GPU."""
_MOST_ITEMS_SEARCHED: Final = 1000
_UNEVEN: Final = "it is not known how much the skipped iterations keep"


class KeptMemory:
    """Of one run of one loop."""

    def __init__(self, progress: LoopProgress, loop: "ScriptLoop") -> None:
        self._progress = progress
        # A cycle would keep the loop's frame, and its tensors, after the function has returned.
        self._loop = weakref.proxy(loop)
        self._session = progress.memory.session
        self._ledger = self._session.ledger
        self._ends = deque([self._ledger.clock] * 3, maxlen=3)
        """When the latest iterations ended, on the ledger's clock."""
        self._used_at_end = 0

    @property
    def used(self) -> int:
        return self._ledger.used

    def turn(self) -> None:
        """Call it after each iteration."""
        self._ends.append(self._ledger.clock)
        self._used_at_end = self.used

    @contextmanager
    def skipping(
        self,
        slots: Mapping[int, Slot],
        forecast: Forecast,
        count: int,
        held: Collection[str],
        steps: float,
    ) -> Iterator[None]:
        """The bookkeeping for `count` iterations with so many optimizer steps is done within."""
        ledger = self._ledger
        peak, peak_time = ledger.peak, ledger.peak_time
        growing = {
            key: slot
            for key, slot in slots.items()
            if forecast.changes.get(key, 0) > 0 and slot.name not in held
        }
        windows = {
            k for k, s in growing.items() if s.name in self._progress.program.dataflow.trimmed
        }
        growing = {key: slot for key, slot in growing.items() if key not in windows}
        shares: dict[Block, tuple[float, Block | None, Slot]] = {}
        has_graph = any(_is_in_graph(s.value) for s in slots.values() if s.kind is SlotKind.FILLED)
        is_bounded = bool(held or windows)
        for key, slot in growing.items():
            if slot.kind in (SlotKind.SEQUENCE, SlotKind.NUMBERED):
                latest, earlier, times = _latest_items(slot, forecast.changes[key], count)
                is_bounded |= bool(latest) and getattr(slot.value, "maxlen", None) is not None
                has_graph |= any(map(_is_in_graph, latest))
                # What was appended before too, such as a view of the data set, takes nothing more.
                shared = {tensor.block for tensor in earlier}
                oldest = min(shared, key=lambda block: block.born, default=None)
                for block in {tensor.block for tensor in latest} - shared:
                    if block.charged and times > shares.get(block, (0,))[0]:
                        shares[block] = times, oldest, slot
        yield
        unsure = self._progress.uncertainty.sizes
        for block, (times, oldest, slot) in shares.items():
            repeats = Repeats(block, round(block.charged * times), oldest)
            repeats.doubt = _UNEVEN if slot.name in unsure else None
        if not is_bounded:
            self._repeat_the_rest(growing, forecast, has_graph)
        if (growth := ledger.used - self._used_at_end) > 0:
            is_recent = peak_time > self._ends[1]
            self._report_overflow(
                growth / count, count, steps, (peak, peak_time) if is_recent else None
            )

    def _repeat_the_rest(
        self, growing: Mapping[int, Slot], forecast: Forecast, has_graph: bool
    ) -> None:
        """What no list accounts for: an autograd graph, or the inside of a library's object."""
        rest = round(forecast.changes.get(MEMORY, 0)) - (self.used - self._used_at_end)
        if rest <= 0:
            return
        joined = [
            slot.value.block
            for slot in growing.values()
            if slot.kind is SlotKind.AXIS and isinstance(slot.value, FakeTensor)
        ]
        is_hidden = any(slot.kind is SlotKind.OPAQUE for slot in growing.values())
        # What has outlived a whole iteration is no temporary.
        kept = [b for b in self._ledger.blocks() if self._ends[0] < b.born <= self._ends[1]]
        kept = [b for b in kept if not isinstance(b, Repeats)] if has_graph or is_hidden else []
        blocks = [block for block in kept or joined if block.charged]
        is_known = (has_graph or not kept) and MEMORY not in forecast.irregular
        total = sum(block.charged for block in blocks)
        for block in blocks:
            Repeats(block, rest * block.charged // total).doubt = None if is_known else _UNEVEN

    def _report_overflow(
        self, rate: float, count: int, steps: float, peak: tuple[int, int] | None
    ) -> None:
        """Say in which skipped iteration the memory ran out, if it did."""
        progress = self._progress
        if (limit := progress.memory.limit) is None:
            return
        height, time = peak or (self._used_at_end, self._ends[-1])
        ahead = max(int((limit.room - height) // rate) + 1, 1)
        outer = (loop.place() for loop in progress.loops if loop != self._loop)
        when = [place for place in [*outer, self._loop.place(ahead)] if place]
        step = progress.steps_run + progress.steps_skipped + int(steps * (ahead - 1) / count)
        position = Overflow(self._session.moment_at(time).site, when, step if steps else None)
        text = f"{spell_bytes(rate)} with each iteration"
        if steps:
            text = f"{spell_bytes(rate * count / steps)} with each step"
        if rate * count > limit.room / 100:  # A list of losses is not what fills a GPU.
            limit.note_growth(text, position if ahead <= count else None)


def _is_in_graph(value: object) -> bool:
    return isinstance(value, FakeTensor) and value.grad_fn is not None


def _latest_items(
    slot: Slot, change: float, iterations: int
) -> tuple[list[FakeTensor], list[FakeTensor], float]:
    """The tensors that the last iteration added, those just before, and how often they recur."""
    items: Any = dict.values(slot.value) if slot.kind is SlotKind.NUMBERED else slot.value
    width = min(-(-round(change) // iterations), _MOST_ITEMS_SEARCHED)
    newest = list(islice(reversed(items), 2 * width))
    if not (latest := newest[:width]):
        return [], [], 0
    if (most := getattr(items, "maxlen", None)) is not None:
        change = min(change, most - len(items))
    return list(fakes_in(latest)), list(fakes_in(newest[width:])), change / len(latest)
