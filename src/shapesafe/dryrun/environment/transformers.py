"""The adapter for `from_pretrained` of Hugging Face's transformers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Final

from shapesafe.dryrun.environment.imports import once_imported
from shapesafe.dryrun.environment.patches import Patch, Row
from shapesafe.dryrun.fake.machine import Machine

_IN_ONE_THREAD: Final = "HF_DEACTIVATE_ASYNC_LOAD"


@contextmanager
def _loading_in_one_thread(machine: Machine) -> Iterator[None]:
    """Other threads are outside the session, and see no GPU."""
    before = os.environ.get(_IN_ONE_THREAD)
    os.environ[_IN_ONE_THREAD] = "1"
    try:
        yield
    finally:
        del os.environ[_IN_ONE_THREAD]
        os.environ.update({} if before is None else {_IN_ONE_THREAD: before})


def _rows(modeling: ModuleType) -> list[Row]:
    # A kernel from the hub cannot run without data, and the layer that it replaces has its types.
    kernels = [Patch.to(modeling, "kernelize", lambda *args, **kwargs: None)]
    return [_loading_in_one_thread, *(kernels if hasattr(modeling, "kernelize") else [])]


ROWS: Final = [once_imported("transformers.modeling_utils", _rows)]
