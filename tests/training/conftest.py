import gc
import signal

import pytest


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """A background job starts with it ignored."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


@pytest.fixture(autouse=True)
def earlier_garbage_stays_out_of_forks():
    """A loader's forked worker aborts if it collects a gloo group that an earlier test left."""
    gc.freeze()
    yield
    gc.unfreeze()
