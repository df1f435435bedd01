"""Holds a run's memory against the size of its GPU."""

import gc
import os
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Final, NamedTuple

import torch
from torch.optim import Optimizer

from shapesafe.dryrun.diagnosis.findings import spell_bytes
from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.fake.errors import Refusal, causes_of
from shapesafe.dryrun.fake.inference import Outcome
from shapesafe.dryrun.fake.memory import Block
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.memory.holders import Holders, size_of
from shapesafe.dryrun.problems import Problem, expression_at
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import Owner, Site, current_site, owner_of, stack
from shapesafe.dryrun.syntax import catching_statements
from shapesafe.spec.findings import Severity

WARNING_FROM: Final = 0.85
ERROR_FROM: Final = 1.1
"""Shares of the GPU's memory. Between the two lies the margin of error."""
COMPILED: Final = "torch.compile can need much less than the model as it is written"
SHARED_OUT: Final = "DataParallel shares the activations out among the GPUs"
_SURELY_FROM: Final = 3
"""Code that tries ever larger sizes is stopped here, however doubtful the figure."""
_NOTEWORTHY_RISE: Final = 1.02
_CATCHERS: Final = frozenset({"OutOfMemoryError", "RuntimeError", "Exception", "BaseException"})
_SETTINGS: Final = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


class OutOfMemory(Refusal, torch.OutOfMemoryError):
    """As torch's own error, which programs catch by its class or by its first words."""


class Overflow(NamedTuple):
    """Where and when the memory runs out."""

    site: Site | None
    when: Sequence[str] = ()
    step: int | None = None
    guards: frozenset[object] = frozenset()
    """The `try` statements that could catch it there."""


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether the error, or one that it was raised from, is for lack of memory."""
    return any(isinstance(cause, OutOfMemory) for cause in causes_of(error))


class MemoryLimit(Listener):
    """Raises `OutOfMemory` beyond the margin of error, and reports a warning within it."""

    def __init__(self, session: Session, holders: Holders) -> None:
        self._session, self._ledger, self._holders = session, session.ledger, holders
        self._gpu = gpu = session.gpu_model
        self.room = self._ledger.allocator.limit = gpu.memory - gpu.context
        self._threshold = self._alert = int(WARNING_FROM * gpu.memory) - gpu.context
        self.raised: tuple[Problem, Severity] | None = None
        """What the latest `OutOfMemory` stood for."""
        self._is_over = False
        self._first: Overflow | None = None
        self._latest: Overflow | None = None
        self._guards: set[object] = set()
        """Those that the real run may have used, where this one was within the margin."""
        self._worst = 0
        self._warning: Problem | None = None
        self._caught: Problem | None = None
        self._has_adapted = False
        self._after_steps: deque[int] = deque(maxlen=4)
        self._growth: str | None = None

    def position(self, site: Site | None) -> Overflow:
        return Overflow(site)

    def doubt_about(self, block: Block) -> str | None:
        """Why the real block may be much smaller, or absent."""
        if block.layout != torch.strided:
            return "a sparse tensor is counted as if it were dense"
        return "a size follows from made-up values" if block.has_made_up_size else None

    def drop_leftovers(self) -> None:
        """Let go of the tensors that only the dry run still holds."""
        self._session.fault = None

    def operator(
        self, outcome: Outcome, operands: Sequence[FakeTensor], outputs: Sequence[FakeTensor]
    ) -> None:
        ledger = self._ledger
        if ledger.unchecked_peak > self._alert or ledger.allocator.has_overflowed or self._is_over:
            pairs = zip(outcome.outputs, outputs, strict=True)
            self._check([tensor.block for output, tensor in pairs if output.source is None])

    def function(
        self, function: object, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> None:
        if self._ledger.unchecked_peak > self._alert:
            self._check()

    def after_step(self, optimizer: Optimizer) -> None:
        self._after_steps.append(self._ledger.used)
        if self._ledger.unchecked_peak > self._alert:
            self._check(site=current_site())
        if self._caught is not None and self._alert == self._threshold:
            self.withdraw_caught()  # It has found a size that trains.

    def withdraw_caught(self) -> None:
        if self._caught is not None:
            self._session.withdraw(self._caught)
            self._caught = None

    def withdraw_warnings(self) -> None:
        self.withdraw_caught()
        if self._warning is not None:
            self._session.withdraw(self._warning)

    def note_growth(self, rate: str, runs_out: Overflow | None) -> None:
        """Skipped iterations have added to the memory."""
        self._growth = rate
        self._first = self._first or runs_out

    def _check(self, new: Sequence[Block] = (), site: Site | None = None) -> None:
        ledger = self._ledger
        live, ledger.unchecked_peak = max(ledger.unchecked_peak, ledger.used), 0
        if self._alert != self._threshold and not is_out_of_memory(sys.exception()):
            self._alert = self._threshold  # The error was caught, and is done with.
            live -= self._collect()
        has_overflowed, ledger.allocator.has_overflowed = ledger.allocator.has_overflowed, False
        site = site or self._session.site
        was_over, self._is_over = self._is_over, live > self.room or has_overflowed
        if self._is_over and not was_over:
            guards = frozenset(_guards())
            self._latest = self.position(site)._replace(guards=guards)
            self._first = self._first or self._latest
            self._guards |= guards
        if not (self._is_over or live > self._threshold):
            return
        if self._need(live) > max(self._worst * _NOTEWORTHY_RISE, self._gpu.memory * WARNING_FROM):
            if self._is_beyond_margin(live) and self._doubt(live) is None:
                live -= self._collect()
            self._judge(live, new, site)

    def _collect(self) -> int:
        """Return the bytes that were only waiting for the garbage collector."""
        before = self._ledger.used
        self.drop_leftovers()
        gc.collect()
        return before - self._ledger.used

    def _need(self, live: int) -> int:
        """With the context, and the gaps in segments if those are what fills the GPU."""
        if self._is_over and not any(map(os.environ.get, _SETTINGS)):
            self._ledger.empty_cache()
            live = max(live, self._ledger.allocator.reserved)
        return live + self._gpu.context

    def _is_beyond_margin(self, live: int, spared: int = 0) -> bool:
        """Gaps alone never make an error: they depend on the order of every allocation."""
        return live - spared > self.room and (
            self._need(live) - spared > self._gpu.memory * ERROR_FROM
        )

    def _judge(self, live: int, new: Sequence[Block], site: Site | None) -> None:
        need, is_beyond = self._need(live), self._is_beyond_margin(live)
        doubt = self._doubt(live) if is_beyond else None
        if is_beyond and doubt is None:
            raise self._error(live, new, site, None)
        if doubt is not None and need > _SURELY_FROM * self._gpu.memory and any(_guards()):
            raise self._error(live, new, site, doubt)
        self._worst = need
        if self._warning is not None:
            self._session.withdraw(self._warning)
        self._warning = self._problem(live, site, "may run", doubt or "")
        self._session.reported[self._warning] = "warning"

    def _doubt(self, live: int) -> str | None:
        """Why the real run may fit after all."""
        if self._has_adapted or self._guards - set(_guards()):
            return "the code catches OutOfMemoryError, and may choose other sizes for real"
        activations = self._holders.activations()
        reason = self._session.overestimate or (COMPILED if self._holders.is_compiled else None)
        doubts = {block: why for block in activations if (why := reason or self.doubt_about(block))}
        if self._is_beyond_margin(live, spared=size_of(doubts)):
            return None
        return doubts[max(doubts, key=lambda block: block.charged)]

    def _error(
        self, live: int, new: Sequence[Block], site: Site | None, doubt: str | None
    ) -> OutOfMemory:
        self._has_adapted |= doubt is not None
        tried = spell_bytes(size_of(new) or live - self._ledger.used)
        error = OutOfMemory(f"CUDA out of memory. Tried to allocate {tried}.", "memory")
        problem = self._problem(live, site, "may run" if doubt else "runs", doubt or "")
        self.raised = problem, "warning" if doubt else "error"
        self.withdraw_warnings()
        self._caught = replace(problem, text=f"{problem.text}; the code catches that")
        self._session.reported[self._caught] = "warning"
        for block in new:
            if block.charged:
                self._ledger.release(block)
        self._ledger.unchecked_peak, self._alert = 0, -1
        self._is_over, self._worst, self._first, self._latest = False, 0, None, None
        return error

    def _problem(self, live: int, site: Site | None, verb: str, doubt: str) -> Problem:
        growth = self._growth or self._growth_per_step()
        exceeded = self._first if growth else self._latest if self._is_over else None
        at = exceeded or self.position(site)
        need = self._need(live)
        text = (
            f"{expression_at(at.site) or 'this line'} {verb} out of GPU memory"
            + (f" at about step {at.step:,}" if growth and exceeded and at.step else "")
            + f": the run needs {'at least' if verb == 'runs' else 'about'} {spell_bytes(need)}, "
            f"and the GPU has {spell_bytes(self._gpu.memory)}"
            + (f". That is not certain, as {doubt}" if doubt else "")
        )
        notes = [*self._holders.described(live, at.site.file if at.site else "")]
        if (gaps := need - live - self._gpu.context) > need * (_NOTEWORTHY_RISE - 1):
            notes[0] += f", gaps in the allocator's segments {spell_bytes(gaps)}"
        if growth:
            notes.append(
                f"The memory grows by {growth}. Keep .item() or .detach().cpu() of a result, "
                "and evaluate under torch.no_grad()."
            )
        if at.when:
            notes.append(f"when: {', '.join(at.when)}")
        return Problem(at.site, "memory", text, notes=tuple(notes))

    def _growth_per_step(self) -> str | None:
        rises = [later - earlier for earlier, later in pairwise(self._after_steps)]
        if len(rises) < 2 or min(rises) <= 0:
            return None
        return f"{spell_bytes(sum(rises) / len(rises))} with each step"


def _guards() -> Iterator[object]:
    """The running `try` statements that could catch torch's error and go on."""
    for site in stack(sys._getframe(1)):
        if owner_of(site.file) is Owner.DRIVER:
            return
        yield from ((site.file, line) for line in catching_statements(site, _CATCHERS))
