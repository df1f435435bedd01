"""The mypy plugin. `plugins = shapesafe.mypy` makes mypy report what `shapesafe check` finds."""

import re

from mypy.errors import CompileError
from mypy.plugin import Plugin

# The plugin leans on mypy's internals, so an untested release could drop findings silently.
_OLDEST, _FIRST_UNTESTED = (2, 5), (2, 6)


def plugin(version: str) -> type[Plugin]:
    """The entry point that mypy calls."""
    release = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    if not _OLDEST <= release < _FIRST_UNTESTED:
        wanted = "mypy>={}.{},<{}.{}".format(*_OLDEST, *_FIRST_UNTESTED)
        message = (
            f"shapesafe: error: the plugin does not support mypy {version}. Install '{wanted}', "
            "or take shapesafe.mypy out of `plugins` and run `shapesafe check`."
        )
        raise CompileError([message])
    from shapesafe.mypy.hooks import ShapePlugin

    return ShapePlugin
