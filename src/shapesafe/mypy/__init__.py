"""The mypy plugin. `plugins = shapesafe.mypy` makes mypy report what `shapesafe check` finds."""

import re

from mypy.errors import CompileError
from mypy.plugin import Plugin

_OLDEST = (1, 15)


def plugin(version: str) -> type[Plugin]:
    """The entry point that mypy calls."""
    without = "take shapesafe.mypy out of `plugins` and run `shapesafe check`"
    refusal = f"shapesafe: error: the plugin does not support mypy {version}"
    if tuple(int(number) for number in re.findall(r"\d+", version)[:2]) < _OLDEST:
        wanted = "mypy>={}.{}".format(*_OLDEST)
        raise CompileError([f"{refusal}. Install '{wanted}', or {without}."])
    try:
        from shapesafe.mypy.hooks import ShapePlugin
    except ImportError as error:
        raise CompileError([f"{refusal} ({error}). Upgrade shapesafe, or {without}."]) from error
    return ShapePlugin
