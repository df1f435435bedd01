"""Child processes: they stay in the run's process group, and a refused write does not stop it."""

import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any, Final

_REFUSED: Final = "Permission denied"


class Children:
    def __init__(self) -> None:
        self.on_start: Callable[[object], None] = lambda command: None
        self.on_refused_write: Callable[[], None] = lambda: None

    def watch(self, is_confined: bool) -> None:
        """Lasts as long as the process."""
        start, system, run = subprocess.Popen.__init__, os.system, subprocess.run

        def started(process: Any, args: Any, *others: Any, **options: Any) -> None:
            self.on_start(args)
            options.update(start_new_session=False, process_group=None)
            start(process, args, *others, **options)

        def shell(command: str) -> int:
            self.on_start(command)
            return system(command)

        def checked(*args: Any, check: bool = False, **options: Any) -> Any:
            relays = check and options.get("stderr") is None and not options.get("capture_output")
            if relays:
                options["stderr"] = subprocess.PIPE
            done = run(*args, check=False, **options)
            said = done.stderr or (done.stdout if done.returncode else None) or ""
            said = said if isinstance(said, str) else said.decode(errors="replace")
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
