"""Keeps Python's cycle collector off the syntax trees, where it would spend a third of the time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """For the span of one file, whose garbage the budgets bound, or around calls of `sweep`."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def collection_by_hand() -> Iterator[None]:
    """Within this, only `sweep` collects, and only what was made since the last `keep`."""
    with collection_paused():
        keep()
        try:
            yield
        finally:
            keep()  # or the first collection afterwards would walk the last file's objects
            gc.unfreeze()


def sweep() -> None:
    gc.collect()


def keep() -> None:
    """Never look at what exists now again. Trees have no cycles, so they are still freed."""
    gc.freeze()
