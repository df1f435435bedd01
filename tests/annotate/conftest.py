import textwrap

import pytest

from shapesafe.commands import annotate as command
from tests.static.project.conftest import project

__all__ = ["project"]


@pytest.fixture
def annotate(project, forks, monkeypatch):
    """The command, with its dry run in a fork that has torch loaded."""

    def launch(options, take_calls):
        words = [*["-m"] * options.is_module, options.target, *options.arguments]
        report = forks.dry_run(project.folder, *words, is_recorded=True)
        if forks.calls is not None:
            take_calls(forks.calls)
        return report

    def annotate(files, *arguments):
        texts = {n: t if isinstance(t, bytes) else textwrap.dedent(t) for n, t in files.items()}
        project.write(texts)
        return project.run("annotate", *arguments, "train.py")

    monkeypatch.setattr(command, "launch", launch)
    return annotate
