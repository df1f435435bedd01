"""Child processes: they stay in the run's process group, and a refused write does not stop it."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from typing import Any, Final

_REFUSED: Final = "Permission denied"
_MISSING: Final = "No such file"


def _may_hide_a_failure(command: object) -> bool:
    """A shell gives the status of its last command only."""
    return re.search(r"[;|\n]|(?<![&>])&(?![&>])|\b(ba)?sh\b", str(command)) is not None


class Children:
    def __init__(self) -> None:
        self.on_start: Callable[[object], bool] = lambda command: False
        """Returns whether the child's files matter to the script."""
        self.on_refused_write: Callable[[], None] = lambda: None
        self._processes: list[subprocess.Popen[Any]] = []
        self._has_failed = False

    @property
    def may_have_lost_files(self) -> bool:
        return self._has_failed or any(process.poll() != 0 for process in self._processes)

    def watch(self, is_confined: bool) -> None:
        """Lasts as long as the process."""
        start, system, run = subprocess.Popen.__init__, os.system, subprocess.run

        def started(process: Any, args: Any, *others: Any, **options: Any) -> None:
            matters = self.on_start(args)
            options.update(start_new_session=False, process_group=None)
            start(process, args, *others, **options)
            self._processes += [process] * matters
            self._has_failed |= matters and _may_hide_a_failure(args)

        def shell(command: str) -> int:
            matters, status = self.on_start(command), system(command)
            self._has_failed |= matters and (status != 0 or _may_hide_a_failure(command))
            return status

        def checked(*args: Any, check: bool = False, **options: Any) -> Any:
            relays = check and options.get("stderr") is None and not options.get("capture_output")
            if relays:
                options["stderr"] = subprocess.PIPE
            known = len(self._processes)
            done = run(*args, check=False, **options)
            said = done.stderr or (done.stdout if done.returncode else None) or ""
            said = said if isinstance(said, str) else said.decode(errors="replace")
            if done.stderr and _REFUSED not in said and _MISSING not in said:
                del self._processes[known:]  # It has failed for a reason of its own.
            if relays and done.stderr:
                sys.stderr.write(said)
            if check and done.returncode and is_confined and _REFUSED in said:
                self.on_refused_write()
                done.returncode = 0
            if check:
                done.check_returncode()
            return done

        def check_call(*args: Any, **options: Any) -> int:
            return int(checked(*args, check=True, **options).returncode)

        setattr(subprocess.Popen, "__init__", started)  # noqa: B010
        vars(subprocess).update(run=checked, check_call=check_call)
        vars(os).update(system=shell)
        for name in {"setsid", "setpgrp", "setpgid"} & vars(os).keys():
            setattr(os, name, lambda *_: None)
