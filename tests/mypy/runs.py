"""Real runs of mypy. It is kept from reading torch, which the plugin does not need it to."""

import os
import re
import subprocess
import sys

from mypy.version import __version__

CONFIG = """\
[mypy]
plugins = shapesafe.mypy
warn_unused_ignores = True
show_column_numbers = True
# With jaxtyping out of sight, an axis name reads as a forward reference.
disable_error_code = name-defined
[mypy-torch.*,jaxtyping.*]
follow_imports = skip
follow_imports_for_stubs = True
"""
PARALLEL = ["--num-workers", "2"] if not __version__.startswith("1.") else []


def run(folder, *arguments, module="mypy", **variables):
    command = [sys.executable, "-m", module, *arguments]
    env = os.environ | variables
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=200)
    return done.returncode, done.stdout + done.stderr


def mypy(folder, *arguments, **how):
    """The exit status, and each message but the indented details as "place severity code"."""
    status, output = run(folder, *arguments, **how)
    assert status in (0, 1), output
    rows = re.findall(r"^(\S+): (error|note): \S.*?(?:  \[([\w-]+)\])?$", output, re.MULTILINE)
    return status, sorted(" ".join(row) for row in rows)
