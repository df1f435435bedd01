import os

import pytest

from tests.dryrun.script.forking import Forks


@pytest.fixture(scope="session")
def forks():
    if not hasattr(os, "fork"):
        pytest.skip("these tests share one import of torch by forking")
    server = Forks()
    yield server
    server.close()


def pytest_collection_modifyitems(items):
    """GPU tests come last: once CUDA has started, the tests of forking would all be skipped."""
    items.sort(key=lambda item: item.get_closest_marker("gpu") is not None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
