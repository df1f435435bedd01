"""Keeps a guess at `if loss.isnan():` from opening a debugger, or closing standard input."""

import bdb
import builtins
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, Final

from shapesafe.dryrun.environment.patches import Patch
from shapesafe.dryrun.fake.machine import Machine


def _exit_if_guessed(machine: Machine, set_trace: Callable[..., None]) -> Callable[..., None]:
    def debug(debugger: Any, frame: FrameType | None = None) -> None:
        if machine.is_here() and machine.guesses.branches:
            raise SystemExit
        set_trace(debugger, frame or sys._getframe(1))

    return debug


# Each becomes a plain `SystemExit`, which ends the run as the model's own `raise` does.
ROWS: Final = [
    Patch(bdb.Bdb, "set_trace", _exit_if_guessed),
    *(Patch.to(builtins, name, sys.exit) for name in ("exit", "quit") if hasattr(builtins, name)),
]
