"""Calls a function in a forked child, so that nothing it does to Python's objects lasts."""

import gc
import io
import os
import pickle
import random
import signal
import stat
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, Final, NoReturn, TypeVar

import torch

T = TypeVar("T")

_POLL_SECONDS: Final = 0.1
_PULSE_SECONDS: Final = 1.0
_STALL_SECONDS: Final = 10.0


class NoChild(Exception):
    """A child cannot do the work here. The caller's objects are untouched."""


class ChildDied(Exception):
    """The child ended in the middle of the work, as by a crash in native code."""


class ChildTraceback(Exception):
    """The frames in the child through which an exception came."""


def has_fork() -> bool:
    """On macOS the system's libraries do not survive a fork."""
    return sys.platform == "linux"


def can_fork() -> bool:
    """Whether a child can run a model: a GPU's driver does not survive a fork."""
    return has_fork() and not (
        torch.cuda.is_initialized() or torch.xpu.is_initialized()  # type: ignore[no-untyped-call]
    )


def call_in_child(function: Callable[[], T], while_waiting: Callable[[], None]) -> T:
    """Return what it returns, and raise what it raises. What it prints is printed here."""
    return _in_child(function, lambda channel: _try_backward(), while_waiting)


def read_in_child(function: Callable[[], T]) -> T:
    """As `call_in_child`, for code that reads data. The parent's pipes and sockets are cut off."""
    return _in_child(function, _cut_connections, lambda: None)


def _in_child(
    function: Callable[[], T],
    prepare: Callable[["_Channel"], None],
    while_waiting: Callable[[], None],
) -> T:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
    # A lock that another thread holds now is never released in the child, nor does a native
    # library's pool of threads ever answer there.
    may_stall = _has_other_threads()
    randomness = random.getstate()  # Python reseeds it in a child.
    receiver, sender = Pipe(duplex=False)
    with receiver, sender:
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                child = os.fork()
        except OSError as error:
            raise NoChild from error
        if child == 0:
            receiver.close()
            random.setstate(randomness)
            _serve(function, prepare, _Channel(sender))
        try:
            sender.close()
            result: T = _receive(receiver, may_stall, while_waiting)
            return result
        finally:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _has_other_threads() -> bool:
    try:
        return len(os.listdir("/proc/self/task")) > 1
    except OSError as error:
        raise NoChild from error


def _receive(receiver: Connection, may_stall: bool, while_waiting: Callable[[], None]) -> Any:
    has_started, silent_polls = False, 0
    while True:
        while_waiting()
        if not receiver.poll(_POLL_SECONDS):
            silent_polls += 1
            if may_stall and silent_polls * _POLL_SECONDS > _STALL_SECONDS:
                raise NoChild
            continue
        try:
            kind, content = receiver.recv()
        except EOFError:
            raise (ChildDied if has_started else NoChild) from None
        has_started, silent_polls = True, 0
        if kind == "result":
            return content
        if kind == "error":
            error, frames = content
            raise error from ChildTraceback(f"\n{frames}")
        if kind != "pulse" and (stream := getattr(sys, kind)) is not None:
            stream.write(content)
            stream.flush()


class _Channel:
    def __init__(self, sender: Connection) -> None:
        self._sender, self._lock = sender, threading.Lock()
        self.descriptor = sender.fileno()

    def send(self, kind: str, content: object = None) -> None:
        with self._lock:
            try:
                self._sender.send((kind, content))
            except BrokenPipeError:  # The parent is gone.
                os._exit(1)


class _Forwarded(io.TextIOBase):
    """The parent's stream may be an object, as in a notebook, whose copy here leads nowhere."""

    encoding = "utf-8"

    def __init__(self, channel: _Channel, name: str) -> None:
        self._channel, self._name = channel, name
        self._stream = getattr(sys, name)

    def write(self, text: str) -> int:
        self._channel.send(self._name, text)
        return len(text)

    def fileno(self) -> int:
        return int(self._stream.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)  # such as `buffer` or `reconfigure`


def _serve(
    function: Callable[[], object], prepare: Callable[[_Channel], None], channel: _Channel
) -> NoReturn:
    try:
        _leave_inherited_objects()
        torch.set_num_threads(1)  # OpenMP's threads are gone, and would be waited for.
        prepare(channel)
        _detach_files()
        sys.stdout, sys.stderr = _Forwarded(channel, "stdout"), _Forwarded(channel, "stderr")
        channel.send("pulse")
        threading.Thread(target=_pulse, args=(channel,), daemon=True).start()
        try:
            channel.send("result", function())
        except BaseException as error:
            channel.send("error", _portable(error))
    finally:
        os._exit(0)


def _leave_inherited_objects() -> None:
    """Collecting them would run finalizers a second time. Frozen, they could not be searched."""
    gc.freeze()
    gc.unfreeze()  # into the oldest generation
    gc.set_threshold(*gc.get_threshold()[:2], 1 << 30)


def _try_backward() -> None:
    """Autograd refuses to run in the child of a process that started its threads for GPUs."""
    with torch.inference_mode(False), torch.enable_grad():
        torch.autograd.backward(torch.zeros((), device="cpu", requires_grad=True))


def _detach_files() -> None:
    """An open file shares its position with the parent's. Give each its own, and drop logs."""
    import fcntl  # Windows has none.

    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # the listing's own, or a file that may no longer be opened
            if descriptor > 2 and stat.S_ISREG(os.fstat(descriptor).st_mode):
                flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
                is_log = flags & os.O_ACCMODE == os.O_WRONLY
                own = os.open(os.devnull if is_log else f"/proc/self/fd/{descriptor}", flags)
                os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, descriptor)
                os.close(own)


def _cut_connections(channel: _Channel) -> None:
    """What the child read from a queue or a database's socket, the parent would never get."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # the listing's own
            mode = os.fstat(descriptor).st_mode
            is_connection = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or descriptor == 0
            if is_connection and descriptor not in (1, 2, channel.descriptor):
                os.dup2(null, descriptor)


def _pulse(channel: _Channel) -> None:
    """Say that the work goes on, for as long as it uses the processor."""
    while True:
        before = time.process_time()
        time.sleep(_PULSE_SECONDS)
        if time.process_time() - before > _PULSE_SECONDS / 100:
            channel.send("pulse")


def _portable(error: BaseException) -> tuple[BaseException, str]:
    """A traceback cannot be sent, nor can every exception."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    return copy, frames
