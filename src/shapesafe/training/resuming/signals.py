"""Holding SIGTERM and Ctrl-C back until the run has been saved at a whole step."""

import os
import signal
import threading
from contextlib import suppress
from types import FrameType
from typing import Any, Self

_NOTICE = b"\nSaving the run at the end of this step. Press Ctrl-C again to stop at once.\n"


class Signals:
    """Inside `with`, a signal is only noted. `deliver` hands it to whoever would have got it."""

    def __init__(self, wanted: bool) -> None:
        self.is_wanted = wanted
        self.pending = 0
        self._previous: dict[int, Any] = {}
        self._process = os.getpid()

    def __enter__(self) -> Self:
        # Only the main thread may set a handler.
        if self.is_wanted and threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *error: object) -> None:
        self._restore()
        if self.pending:
            signal.raise_signal(self.pending)

    def deliver(self, number: int) -> None:
        """Returns only if the script has a handler of its own, which lets the run go on."""
        self.pending = 0
        self._restore()
        signal.raise_signal(number)
        self.__enter__()

    def _note(self, number: int, frame: FrameType | None) -> None:
        # A scheduler and torchrun may each send a SIGTERM, so only Ctrl-C counts twice.
        if os.getpid() != self._process or number == self.pending == signal.SIGINT:
            self.deliver(number)  # in a forked child, or for an impatient user
            return
        self.pending = number
        if number == signal.SIGINT and os.isatty(2):
            with suppress(OSError):
                os.write(2, _NOTICE)  # `print` may be what was interrupted
        # A signal to the whole job ends a loader's workers too, and torch's handler for that
        # would raise in the middle of the step.
        child = getattr(signal, "SIGCHLD", None)
        if child is not None and callable(signal.getsignal(child)):
            self._previous[child] = signal.signal(child, signal.SIG_DFL)

    def _restore(self) -> None:
        previous, self._previous = self._previous, {}
        for number, handler in previous.items():
            if signal.getsignal(number) in (self._note, signal.SIG_DFL):  # else a callback's own
                signal.signal(number, handler)
