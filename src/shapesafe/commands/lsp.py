"""`shapesafe lsp`."""

from argparse import Namespace
from importlib.util import find_spec

from shapesafe.commands.terminal import FAILED, PASSED
from shapesafe.static.project.settings import UsageError


def run(arguments: Namespace) -> int:
    if find_spec("pygls") is None:
        raise UsageError(
            "the language server needs pygls. In your clone of shapesafe, run: pip install '.[lsp]'"
        )
    from shapesafe.editor.server import serve

    return PASSED if serve(arguments.python_executable) else FAILED
