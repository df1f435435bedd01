"""Holds Ctrl-C back while torch's state is half changed, so that all of it is put back."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from shapesafe.dryrun.sites import Owner, owner_of

_pending: list[int] = []


@contextmanager
def deferred() -> Iterator[None]:
    """An interrupt is raised in the model's own code, at `deliver`, or when it comes twice."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, _hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        deliver()


def _hold(number: int, frame: FrameType | None) -> None:
    is_safe = frame is not None and owner_of(frame.f_code.co_filename) is Owner.USER
    _pending.append(number)
    if is_safe or len(_pending) > 1:
        deliver()


def deliver() -> None:
    if _pending and threading.current_thread() is threading.main_thread():
        _pending.clear()
        raise KeyboardInterrupt
