"""Makes `if random.random() < p` go each way in turn, as `torch.rand(())` does."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Final

import numpy as np

from shapesafe.dryrun.environment.patches import Row, replaced
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.dryrun.sites import Owner, caller, owner_of

# With no arguments, each gives one number between 0 and 1.
_UNIFORM: Final = (
    (random, "random"),
    (np.random, "rand"),
    (np.random, "random"),
    (np.random, "uniform"),
)


@contextmanager
def _steering(owner: object, name: str, machine: Machine) -> Iterator[None]:
    # A module that is first imported during the run may keep the replacement for good.
    active = [machine]
    try:
        with replaced(owner, name, _steered(getattr(owner, name), active)):
            yield
    finally:
        active.clear()


def _steered(draw: Callable[..., Any], active: list[Machine]) -> Callable[..., Any]:
    def steered(*args: Any, **kwargs: Any) -> Any:
        is_users = owner_of(caller().f_code.co_filename) is Owner.USER
        if args or kwargs or not (is_users and active and active[0].is_here()):
            return draw(*args, **kwargs)
        return active[0].guesses.draw()

    return steered


ROWS: Final[list[Row]] = [partial(_steering, owner, name) for owner, name in _UNIFORM]
