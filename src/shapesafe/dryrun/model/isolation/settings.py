"""Keeps a run from changing torch's settings and the global random generators."""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Final

import numpy as np
import torch

from shapesafe.dryrun.environment import Patch, Row
from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.torch_compat import dryrun as internals

_SETTINGS: Final[tuple[tuple[Callable[[], Any], Callable[[Any], object]], ...]] = (
    (random.getstate, random.setstate),
    (partial(np.random.get_state, legacy=False), np.random.set_state),
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    (internals.chosen_default_device, internals.choose_default_device),
    (internals.matmul_precision, internals.set_matmul_precision),
    *(
        (partial(getattr, owner, name), partial(setattr, owner, name))
        for owner, name in [
            (torch.backends.cudnn, "benchmark"),
            (torch.backends.cudnn, "deterministic"),
        ]
    ),
)


@contextmanager
def _settings_kept(machine: Machine) -> Iterator[None]:
    with ExitStack() as stack:
        for read, write in _SETTINGS:
            stack.callback(write, read())
        stack.callback(_undo_seeding, torch.default_generator.clone_state())
        yield


def _undo_seeding(before: torch.Generator) -> None:
    if torch.default_generator.initial_seed() != before.initial_seed():
        torch.default_generator.set_state(before.get_state())


class _PrivateGenerator:
    """Takes the run's seeding. Fake operators draw nothing, so torch's own generator then needs no
    rewinding, which would give another thread the same draws twice."""

    def __init__(self, machine: Machine, shared: torch.Generator) -> None:
        self._machine, self._shared = machine, shared
        self._own = internals.Generator().manual_seed(shared.initial_seed())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own if self._machine.is_here() else self._shared, name)


def _leaving_workers_alone(machine: Machine, take: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def take_unless_here(iterator: Any) -> Any:
        if machine.is_here():
            raise Undecidable("it would take a batch from a DataLoader's workers for good")
        return take(iterator)

    return take_unless_here


ROWS: Final[list[Row]] = [
    _settings_kept,
    Patch(torch.random, "default_generator", _PrivateGenerator),
    Patch(*internals.WORKER_BATCHES, _leaving_workers_alone),
    # Nothing fake draws from a GPU's generator, so only seeding could change it.
    *(
        Patch.to(module, name, lambda seed: None)
        for module in (torch.cuda, torch.mps, torch.xpu)
        for name in ("manual_seed", "manual_seed_all")
        if hasattr(module, name)
    ),
]


def host_randomness() -> object:
    """Differs after Python or NumPy has drawn a random number."""
    return random.getstate(), pickle.dumps(np.random.get_state(legacy=False))
