"""Keeps a guess at `if loss.isnan():` from opening a debugger, or closing standard input."""

import bdb
import builtins
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from shapesafe.dryrun.fake.cuda import replaced
from shapesafe.dryrun.fake.run import Run


@contextmanager
def harmless_exits(run: Run) -> Iterator[None]:
    """Both become a plain `SystemExit`, which ends the run as the model's own `raise` does."""
    set_trace = bdb.Bdb.set_trace

    def debug(debugger: Any, frame: FrameType | None = None) -> None:
        if run.is_here() and run.guesses.branches:
            raise SystemExit
        set_trace(debugger, frame or sys._getframe(1))

    with ExitStack() as stack:
        stack.enter_context(replaced(bdb.Bdb, "set_trace", debug))
        for name in {"exit", "quit"} & vars(builtins).keys():
            stack.enter_context(replaced(builtins, name, sys.exit))
        yield
