"""Switches the fake machine on for one run."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

from shapesafe.dryrun.fake import autocast, cuda, internals
from shapesafe.dryrun.fake.composites import COMPOSITES
from shapesafe.dryrun.fake.devices import is_accelerator, shown
from shapesafe.dryrun.fake.dispatch import FakeDispatch
from shapesafe.dryrun.fake.functions import FakeFunctions
from shapesafe.dryrun.fake.loading import real_loading
from shapesafe.dryrun.fake.run import Run

# Parts of torch that a run replaces belong to the whole process.
_one_at_a_time = threading.RLock()
_runs: list[Run] = []


@contextmanager
def running(run: Run) -> Iterator[None]:
    """Within this, every tensor that torch makes is fake, and no real tensor is changed."""
    with _one_at_a_time, ExitStack() as stack:
        stack.enter_context(internals.eager())
        stack.enter_context(_profiler_paused())
        _runs.append(run)
        stack.callback(_runs.pop)
        if is_accelerator(run.target):
            stack.enter_context(cuda.seemingly_present(shown(run.target)))
        stack.enter_context(real_loading())
        stack.enter_context(_hooks().active())
        stack.enter_context(FakeDispatch(run))
        stack.enter_context(FakeFunctions(run))
        yield


@contextmanager
def _profiler_paused() -> Iterator[None]:
    profiler: Any = sys.getprofile()
    try:
        sys.setprofile(None)
        yield
    finally:
        if profiler is None or callable(profiler):
            sys.setprofile(profiler)
        elif hasattr(profiler, "enable"):  # cProfile
            profiler.enable()


@cache
def _hooks() -> internals.Hooks:
    hooks = internals.Hooks()
    cast = {name for name in autocast.POLICIES if internals.autocasts_on_cuda(name)}
    for name in cast | COMPOSITES.keys():
        hooks.register(name, partial(_hook, name, name in cast))
    return hooks


def _hook(
    name: str, is_cast: bool, kernel: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    run = _runs[-1]
    if name in COMPOSITES:
        kernel = partial(COMPOSITES[name], run, kernel)
    return autocast.call(run, name, kernel, args, kwargs) if is_cast else kernel(*args, **kwargs)
