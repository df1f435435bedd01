"""Reading data out of turn, so that what the reading changes does not last."""

import pickle
from collections.abc import Callable
from typing import TypeVar

from shapesafe.dryrun.model.isolation import child
from shapesafe.training.data import batches

T = TypeVar("T")


def read_isolated(read: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """Return what `read` gives in a forked child, or else what `otherwise` gives here.

    A generator in a closure or a counter on a class is state that nothing could put back.
    """
    if not child.has_fork():
        return otherwise()
    try:
        # A copy, since pickling a slice would take all of its storage.
        pickled = child.read_in_child(lambda: pickle.dumps(batches.copied(read())))
        result: T = pickle.loads(pickled)
    except Exception:  # it needs a GPU, a thread or a connection; a fault of its own comes again
        pass
    else:
        return result
    return otherwise()
