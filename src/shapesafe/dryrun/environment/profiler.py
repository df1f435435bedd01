"""Keeps a profiler out of the way of the annotation check, which needs the same hook."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shapesafe.dryrun.fake.machine import Machine


@contextmanager
def paused(machine: Machine) -> Iterator[None]:
    profiler: Any = sys.getprofile()
    try:
        sys.setprofile(None)
        yield
    finally:
        if profiler is None or callable(profiler):
            sys.setprofile(profiler)
        elif hasattr(profiler, "enable"):  # cProfile
            profiler.enable()
