"""The connection between the two ranks' processes. Only one of them runs at a time."""

import os
import pickle
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Self

from shapesafe.dryrun.script.report import RunReport


class Halted(BaseException):
    """The job is over, and the reason has been recorded here or on the other rank."""


class Peer:
    """The first rank runs up to its next message, and then the last rank runs up to its own.

    So two runs agree, and a rank finds every file that the first wrote before a collective.
    """

    def __init__(self, connection: "Connection[Any, Any]", child: int) -> None:
        self._connection, self._child = connection, child
        self._received: Any = None
        self._report: RunReport | None = None
        self._has_stopped = False
        self.is_first = bool(child)

    @classmethod
    def fork(cls) -> Self:
        """Returns in both processes."""
        ends = Pipe()
        child = os.fork()
        ends[not child].close()
        return cls(ends[bool(child)], child)

    def wait_for_turn(self) -> None:
        """The last rank calls it once, before it starts."""
        self._received = self._receive()

    def exchange(self, message: object) -> Any:
        """Returns the other rank's message with the same number. Raises `Halted` if it has none."""
        self._send(message)
        if self.is_first:
            return self._receive()
        received = self._received
        with suppress(Halted):  # This exchange is complete, and may still have a fault to show.
            self._received = None
            self._received = self._receive()
        if received is None:
            raise Halted
        return received

    @property
    def has_stopped(self) -> bool:
        return self._has_stopped

    def stop(self) -> None:
        """Let the last rank go on to its report."""
        self._send(None)

    def send_report(self, report: RunReport) -> None:
        self._send(report)

    def report(self) -> RunReport | None:
        """Wait for the last rank's. None if its process died."""
        with suppress(Halted):
            while True:
                self._receive()
        with suppress(ChildProcessError):
            os.waitpid(self._child, 0)
        return self._report

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):
            self._connection.send_bytes(pickle.dumps(message))

    def _receive(self) -> Any:
        message = None
        if not self._has_stopped:
            with suppress(EOFError, ConnectionError):
                message = pickle.loads(self._connection.recv_bytes())
        if isinstance(message, RunReport):
            self._report, message = message, None
        if message is None:
            self._has_stopped = True
            raise Halted
        return message
