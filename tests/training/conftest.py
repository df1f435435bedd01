import gc

import pytest


@pytest.fixture(autouse=True)
def earlier_garbage_stays_out_of_forks():
    """A loader's forked worker aborts if it collects a gloo group that an earlier test left."""
    gc.freeze()
    yield
    gc.unfreeze()
