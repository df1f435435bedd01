"""What a preflight is asked to do, and what one run of it gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto

import torch

from shapesafe.dryrun.diagnosis import Failure
from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.fake.devices import shown
from shapesafe.dryrun.fake.guesses import Guesses, Path
from shapesafe.dryrun.gpus import Gpu
from shapesafe.dryrun.model.footprint import Memory
from shapesafe.dryrun.model.inputs import Choice, Inputs
from shapesafe.dryrun.model.layers import LayerCall
from shapesafe.dryrun.model.optimizers import Optimizer, held_by
from shapesafe.dryrun.model.reshapes import Reshape
from shapesafe.dryrun.model.subject import Subject
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import Site
from shapesafe.params.naming import held_parameters


class Phase(Flag):
    FORWARD = auto()
    BACKWARD = auto()
    UPDATE = auto()
    SECOND_STEP = auto()
    EVAL = auto()

    STEP = FORWARD | BACKWARD | UPDATE
    ALL = STEP | SECOND_STEP | EVAL


@dataclass(eq=False)
class Plan:
    subject: Subject
    inputs: Inputs
    target: torch.device
    """The stand-in for the device to train on."""
    autocast: torch.dtype | None
    optimizer: Optimizer
    gpu: int
    """The index that a bare `"cuda"` has."""
    keeps_modes: bool = False
    """Leave each module in train or eval mode as it is."""
    cpu_is_fallback: bool = False
    attempts: int = 0
    must_fit: Gpu | None = None

    @property
    def device_name(self) -> str:
        return str(shown(self.target)).removesuffix(":0")

    def trains(self, name: str) -> bool:
        return name not in self._left_out

    def __post_init__(self) -> None:
        self._left_out: set[str] = set()
        if (covered := held_by(self.optimizer)) is not None:
            held = held_parameters(self.subject.model)
            self._left_out = {one.name for one in held if id(one.tensor) not in covered}


@dataclass(frozen=True)
class Trial:
    choice: Choice
    phases: Phase
    path: Path = field(default_factory=Path)
    most_operators: int | None = None
    traces_cuts: bool = False
    """Look for what cuts parameters off, and not for broadcasts."""
    watches: Callable[[Session], Sequence[Listener]] = lambda session: ()
    """Sets the session up further, and gives more listeners for it."""


@dataclass(eq=False)
class Attempt:
    trial: Trial
    guesses: Guesses
    failure: Failure | None = None
    phase: Phase = Phase.FORWARD
    """The last one that was begun."""
    operators: int = 0
    """The number that ran, as a measure of how far it came."""
    ends_on_a_branch: bool = False
    """Whether no operator ran after the last guessed branch."""
    reshapes: dict[Site | None, Reshape] = field(default_factory=dict)
    """The first call of each `view(-1, ...)`."""
    is_random: bool = False
    """Whether it drew random numbers that may have skipped layers."""
    layers: dict[str, LayerCall] = field(default_factory=dict)
    broadcasts: dict[Site | None, Problem] = field(default_factory=dict)
    missed: list[str] | None = None
    """The parameters that got no gradient, if backward ran."""
    cuts: dict[str, Site] = field(default_factory=dict)
    """Where something computed from each parameter was last detached."""
    warnings: list[Problem] = field(default_factory=list)
    """What the other checks reported."""
    memory: Memory = field(default_factory=Memory)

    @property
    def sizes(self) -> Mapping[str, int]:
        return self.trial.choice.sizes
