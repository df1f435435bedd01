"""Makes `if random.random() < p` go each way in turn, as `torch.rand(())` does."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Final

import numpy as np

from shapesafe.dryrun.fake.cuda import replaced
from shapesafe.dryrun.fake.run import Run
from shapesafe.dryrun.sites import Owner, caller, owner_of

# With no arguments, each gives one number between 0 and 1.
_UNIFORM: Final = (
    (random, "random"),
    (np.random, "rand"),
    (np.random, "random"),
    (np.random, "uniform"),
)


@contextmanager
def steered_draws(run: Run) -> Iterator[None]:
    with ExitStack() as stack:
        # A module that is first imported during the run may keep one of these for good.
        active = [run]
        stack.callback(active.clear)
        for owner, name in _UNIFORM:
            stack.enter_context(replaced(owner, name, _steered(getattr(owner, name), active)))
        yield


def _steered(draw: Callable[..., Any], active: list[Run]) -> Callable[..., Any]:
    def steered(*args: Any, **kwargs: Any) -> Any:
        is_users = owner_of(caller().f_code.co_filename) is Owner.USER
        if args or kwargs or not (is_users and active and active[0].is_here()):
            return draw(*args, **kwargs)
        return active[0].guesses.draw()

    return steered
