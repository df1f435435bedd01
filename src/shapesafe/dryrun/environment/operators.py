"""Sends composite operators, while they are still whole, through CUDA's rules for them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from shapesafe.dryrun.fake import autocast
from shapesafe.dryrun.fake.composites import COMPOSITES
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.spec.autocast import POLICIES
from shapesafe.torch_compat import dryrun as internals

_machines: list[Machine] = []


@contextmanager
def intercepted(machine: Machine) -> Iterator[None]:
    _machines.append(machine)
    try:
        with hooks().active():
            yield
    finally:
        _machines.pop()


@cache
def hooks() -> internals.CompositeHooks:
    registry = internals.CompositeHooks()
    cast = {name for name in POLICIES if internals.autocasts_on_cuda(name)}
    for name in cast | COMPOSITES.keys():
        registry.register(name, partial(_hook, name, name in cast))
    return registry


def _hook(
    name: str, is_cast: bool, kernel: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    machine = _machines[-1]
    if name in COMPOSITES:
        kernel = partial(COMPOSITES[name], machine, kernel)
    return (
        autocast.call(machine, name, kernel, args, kwargs) if is_cast else kernel(*args, **kwargs)
    )
