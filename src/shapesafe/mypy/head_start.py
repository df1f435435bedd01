"""Fills the checker's cache on another core while a cold mypy is still reading torch."""

import subprocess
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress

from shapesafe.static.driver.checker import Options


class HeadStart:
    """A `shapesafe check` in the background. If it fails, the plugin's own check takes longer."""

    def __init__(self, files: Iterable[str], options: Options) -> None:
        command = [sys.executable, "-P", "-m", "shapesafe", "check", "--force-exclude"]
        command += ["--jobs=1", f"--cache-dir={options.cache_folder}"]
        if options.python:
            command.append(f"--python-executable={options.python}")
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError):  # such as too many files for one command line
            self._process = subprocess.Popen(
                [*command, "--", *files], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            weakref.finalize(self, self._process.kill)  # mypy may stop before it needs findings

    def wait(self) -> None:
        if self._process:
            self._process.wait()
