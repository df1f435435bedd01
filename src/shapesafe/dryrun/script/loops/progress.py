"""What the loops of one run share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from shapesafe.dryrun.script.source.program import Condition, Program
from shapesafe.dryrun.script.uncertainty import Uncertainty
from shapesafe.torch_compat.dryrun import next_node_number

if TYPE_CHECKING:
    from shapesafe.dryrun.script.loops.growth import Growth
    from shapesafe.dryrun.script.loops.loop import ScriptLoop
    from shapesafe.dryrun.script.memory import ScriptMemory


class Observation(NamedTuple):
    """The latest operands of a probe."""

    left: Any
    right: Any
    tick: int
    depth: int
    """How many loops were running."""


class BatchIterator(Protocol):
    """A data loader's iterator."""

    position: int
    tick: int
    """When it last gave a batch."""

    @property
    def has_ended_before(self) -> bool: ...

    @property
    def remaining(self) -> int | None: ...

    def pass_over(self, count: int) -> None: ...


class Tensors(Protocol):
    """What skipping needs of the fake machine."""

    operators: int
    real_calls: int
    parameters: int

    @property
    def is_in_module(self) -> bool: ...

    def make_up(self, tensor: Any) -> None: ...


class Activity(NamedTuple):
    """Running totals, whose change over an iteration says what kind of work it did."""

    backwards: int
    parameters: int
    """How many were made."""
    nodes: int
    """Of the autograd graph."""
    callees: int
    """The sum of the identities of the modules that were called from outside any other."""

    def since(self, earlier: "Activity") -> "Activity":
        return Activity(*(now - then for now, then in zip(self, earlier, strict=True)))


@dataclass(eq=False)
class LoopProgress:
    program: Program
    tensors: Tensors
    is_instrumented: Callable[[str], bool]
    allowance: int
    """The work that is done in full: a run that needs no more skips nothing."""
    memory: "ScriptMemory"
    uncertainty: Uncertainty = field(default_factory=Uncertainty)
    loops: list["ScriptLoop"] = field(default_factory=list)
    """Those that are running, outermost first."""
    growths: dict[int, "Growth"] = field(default_factory=dict)
    tick: int = 0
    """Counts the iterations of all loops."""
    observations: dict[int, Observation] = field(default_factory=dict)
    decided: dict[Condition, int] = field(default_factory=dict)
    """The user's conditions that were not steered, each with the latest tick."""
    remainders: dict[int, int] = field(default_factory=dict)
    filled: dict[str, int] = field(default_factory=dict)
    """What was added to, or assigned to item by item, each with the latest tick."""
    updates: dict[str, tuple[str, int | None, int]] = field(default_factory=dict)
    """By name, the latest update other than adding: its kind, its limit and its tick."""
    batches: list[BatchIterator] = field(default_factory=list)
    """The iterators that gave a batch lately."""
    is_skipping: bool = False
    is_loading: bool = False
    """Whether a dataset is at work. What it compares are indices, which are no counters."""
    may_repeat_streams: bool = False
    """Whether the skip ends by a count, so that it need not find the end of a stream."""
    has_repeated: bool = False
    """Whether a loader has just given its previous batch again."""
    met_last_batch: bool = False
    has_skipped: bool = False
    has_skipped_in_framework: bool = False
    samples: int = 0
    backwards: int = 0
    callees: int = 0
    steps_run: int = 0
    steps_skipped: int = 0
    failure_context: tuple[BaseException | None, list[str]] = (None, [])
    """The latest exception that left a loop, and where the loops then stood."""
    pass_over: Callable[["ScriptLoop", int | None, Callable[[int | None], int]], int] = (
        lambda loop, most, skip: skip(most)
    )
    """Makes a skip of at most so many iterations. Ranks agree on it first."""
    on_decision: Callable[[Condition, bool, bool], None] | None = None
    """Told of each condition's outcome, and whether it was steered."""

    @property
    def work(self) -> int:
        """In units of one fake operator, about 50 µs. A count, so that two runs agree."""
        return self.tensors.operators + self.samples + self.tensors.real_calls // 4

    @property
    def activity(self) -> Activity:
        return Activity(self.backwards, self.tensors.parameters, next_node_number(), self.callees)

    def observe(self, probe: int, left: Any, right: Any) -> None:
        if self.loops and not (self.is_skipping or self.is_loading):
            self.observations[probe] = Observation(left, right, self.tick, len(self.loops))

    def context(self) -> list[str]:
        """Where each loop stands, as `epoch 150`."""
        return [place for loop in self.loops if (place := loop.place())]
