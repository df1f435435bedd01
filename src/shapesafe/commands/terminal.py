"""Exit statuses, and writing to streams that may be a terminal, a closed pipe or ASCII only."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PASSED, FAILED, COULD_NOT_RUN, INTERRUPTED = 0, 1, 2, 130

_REDRAW_SECONDS = 0.1


def say(text: str) -> None:
    """Print a line. A reader that has gone, such as `head`, does not change the exit status."""
    try:
        print(text)
    except BrokenPipeError:
        _discard_output()


def complain(message: str) -> int:
    """Say why a command could not run, and return the exit status for that."""
    print(f"shapesafe: error: {message}", file=sys.stderr)
    return COULD_NOT_RUN


def wants_colour() -> bool:
    return _is_terminal(sys.stdout) and not os.environ.get("NO_COLOR")


@contextmanager
def tolerant_streams() -> Iterator[None]:
    """Escape what the output's encoding lacks, and flush while a closed pipe can be handled."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        try:
            print(end="", flush=True)
        except BrokenPipeError:
            _discard_output()


@contextmanager
def progress() -> Iterator[Callable[[int, int], None]]:
    """A function of the files done and their total, which keeps a line on a terminal up to date."""
    drawn_at = time.monotonic()  # so that a quick run draws nothing
    shown = ""

    def update(done: int, total: int) -> None:
        nonlocal drawn_at, shown
        if time.monotonic() - drawn_at >= _REDRAW_SECONDS and _is_terminal(sys.stderr):
            drawn_at, shown = time.monotonic(), f"Checking: {done} of {total} files"
            print(f"\r{shown}", end="", file=sys.stderr, flush=True)

    try:
        yield update
    finally:
        if shown:
            print(f"\r{' ' * len(shown)}\r", end="", file=sys.stderr, flush=True)


def _is_terminal(stream: object) -> bool:
    return isinstance(stream, io.IOBase) and stream.isatty() and os.environ.get("TERM") != "dumb"


def _discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
