"""Spreads batches of files over processes."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from shapesafe.static.driver.results import FileResult
from shapesafe.static.project.garbage_collection import collection_paused
from shapesafe.static.project.settings import UsageError

# Neighbours share imports, which a worker parses once.
_BATCH_FILES = 8

_check: Callable[[Path], FileResult]


def check_in_parallel(
    check: Callable[[Path], FileResult], files: Sequence[Path], jobs: int
) -> Iterator[FileResult]:
    """`map(check, files)`, in any order. Each process keeps its own copy of `check`."""
    try:
        pool = ProcessPoolExecutor(jobs, initializer=_start_worker, initargs=(check,))
    except (OSError, NotImplementedError):  # some sandboxes have no semaphores
        yield from map(check, files)
        return
    others = set(multiprocessing.active_children())
    try:
        batches = [pool.submit(_check_batch, batch) for batch in _batches(files, jobs)]
        for batch in as_completed(batches):
            yield from batch.result()
    except BrokenProcessPool:
        raise UsageError("a worker was killed, perhaps for lack of memory; try --jobs 1") from None
    except BaseException:
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()
        raise
    finally:
        pool.shutdown()


def _batches(files: Sequence[Path], jobs: int) -> Iterator[Sequence[Path]]:
    """Split the files into ever smaller batches, so that the workers finish together."""
    while files:
        size = max(1, min(_BATCH_FILES, len(files) // (4 * jobs)))
        yield files[:size]
        files = files[size:]


def _start_worker(check: Callable[[Path], FileResult]) -> None:
    global _check
    _check = check
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@collection_paused()
def _check_batch(files: Sequence[Path]) -> list[FileResult]:
    return [_check(file) for file in files]
