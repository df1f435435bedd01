"""The memory of a script's run: what its peak consists of, and whether it fits."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from torch.optim import Optimizer

from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.fake.memory import Block, Repeats
from shapesafe.dryrun.memory.holders import Holders
from shapesafe.dryrun.memory.limit import MemoryLimit, Overflow, is_out_of_memory
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.dryrun.sites import Site
from shapesafe.spec.findings import Severity

if TYPE_CHECKING:
    from shapesafe.dryrun.script.loops.progress import LoopProgress


class ScriptMemory(Listener):
    """Looks at the first optimizer step after each new peak, while the gradients are there."""

    def __init__(
        self, session: ScriptSession, progress: Callable[[], "LoopProgress"], has_limit: bool
    ) -> None:
        self.session, self._ledger = session, session.ledger
        self._holders = Holders(session)
        self.limit = _ScriptLimit(session, self._holders, progress) if has_limit else None
        self.listeners = [self._holders, self, *([self.limit] if self.limit else [])]
        self._peak = 0
        self._parts: dict[str, int] = {}

    def after_step(self, optimizer: Optimizer) -> None:
        if self._ledger.peak > self._peak:
            self._peak, self._parts = self._ledger.peak, self._held(self._ledger.peak_time)

    def _held(self, time: int) -> dict[str, int]:
        """The bytes of each kind that are alive and were made by this time."""
        return {
            kind: sum(block.charged for block in blocks if block.born <= time)
            for kind, blocks in self._holders.state().items()
        }

    @property
    def parts(self) -> dict[str, int]:
        ledger = self._ledger
        parts = self._parts or self._held(ledger.peak_time)
        workspaces = self.session.workspaces.size_at(ledger.peak_time)
        rest = max(ledger.peak - sum(parts.values()) - workspaces, 0)
        return parts | {"activations": rest, "workspaces": workspaces}

    def explain(self, error: BaseException) -> tuple[Problem, Severity] | None:
        """Return the finding for the error that ended the script, if it is for lack of memory."""
        if self.limit is None or self.limit.raised is None or not is_out_of_memory(error):
            return None
        self.limit.withdraw_warnings()
        problem, severity = self.limit.raised
        return problem if severity == "error" else replace(problem, code="inconclusive"), severity


class _ScriptLimit(MemoryLimit):
    def __init__(
        self, session: ScriptSession, holders: Holders, progress: Callable[[], "LoopProgress"]
    ) -> None:
        super().__init__(session, holders)
        self._script, self._progress = session, progress
        self._is_sized_by_guess = cache(self._follows_from_made_up)

    def position(self, site: Site | None) -> Overflow:
        progress = self._progress()
        return Overflow(site, progress.context(), progress.steps_run + progress.steps_skipped)

    def drop_leftovers(self) -> None:
        super().drop_leftovers()
        self._progress().failure_context = None, []
        self._is_sized_by_guess.cache_clear()

    def doubt_about(self, block: Block) -> str | None:
        if isinstance(block, Repeats) and block.doubt is not None:
            return block.doubt
        if isinstance(block, Repeats) and block.is_being_replaced and self._is_matched(block):
            return "skipped iterations filled a container that also drops items"
        is_guessed = block.is_made_up and any(self._script.read_at.values())
        if is_guessed or (block.origin is not None and self._is_sized_by_guess(block.origin)):
            return "a size may follow from made-up values"
        return super().doubt_about(block)

    def _is_matched(self, repeats: Repeats) -> bool:
        """Whether so many real items have come since, that counting both makes a difference."""
        later = (b for b in self._ledger.blocks() if b.born > repeats.born)
        return 20 * sum(b.charged for b in later if b.origin == repeats.origin) > repeats.charged

    def _follows_from_made_up(self, site: Site) -> bool:
        """Whether a made-up number decides a size in this statement, or in what it uses."""
        progress = self._progress()
        program, flow = progress.program, progress.program.dataflow
        if site.file not in program.trees:
            return False
        reads = {(read.file, read.line) for read in self._script.read_at}
        unsure = {name for line in reads for name in program.assigned_at(*line)}
        sources = flow.sources_of(set(program.names_at(site.file, site.line)))
        here = set(program.sizes_at(site.file, site.line))
        sizes = here.union(*(flow.sizes.get(source, ()) for source in sources))
        if here and (site.file, site.line) in reads:
            return True
        return not flow.sources_of(sizes).isdisjoint(unsure | progress.uncertainty.sizes.keys())
