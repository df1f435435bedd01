"""Runs the jobs of a thread pool at once, in the session's thread, where they see the GPU."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Final

from shapesafe.dryrun.environment.patches import Patch
from shapesafe.dryrun.fake.machine import Machine


def _at_once(machine: Machine, submit: Callable[..., Any]) -> Callable[..., Any]:
    def run(pool: object, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not machine.is_here():
            return submit(pool, job, *args, **kwargs)
        future: Future[object] = Future()
        try:
            future.set_result(job(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future

    return run


# For building a model only: elsewhere a job may wait for the code that submitted it.
ROWS: Final = [Patch(ThreadPoolExecutor, "submit", _at_once)]
