"""The plugin under dmypy. Each test is one daemon, which sees a series of edits."""

import os
import time
from itertools import count

import pytest
from mypy.version import __version__

from tests.mypy.runs import mypy, run
from tests.static.project.sample import BROKEN, CALLER, CORRECT, IMPORTER, LIBRARY, widths, write

# dmypy would read all of torch at its second request, though told to skip it.
CONFIG = """\
[mypy]
plugins = shapesafe.mypy
warn_unused_ignores = True
show_column_numbers = True
disable_error_code = name-defined
no_site_packages = True
ignore_missing_imports = True
"""
SHAPE = "model.py:7:12 error shape"


@pytest.fixture
def dmypy(tmp_path):
    """Writes the files, makes a request, and returns the messages."""
    write(tmp_path, {"mypy.ini": CONFIG})
    seconds = count(int(time.time()))

    def request(files, *arguments, **variables):
        write(tmp_path, files)
        for name in files:  # dmypy tells an edit by the whole seconds of its time
            os.utime(tmp_path / name, (next(seconds),) * 2)
        status, messages = mypy(tmp_path, *arguments, module="mypy.dmypy", **variables)
        assert status == bool(messages)
        return messages

    yield request
    run(tmp_path, "stop", module="mypy.dmypy")


def start(*arguments):
    return "run", "--timeout", "120", "--", *arguments


def test_findings_follow_each_kind_of_edit(dmypy, tmp_path):
    again = start("model.py")
    assert dmypy({"model.py": IMPORTER, "widths.py": widths(16)}, *again) == [SHAPE]
    assert dmypy({}, *again) == [SHAPE]
    assert dmypy({"widths.py": widths(16) + "\nOTHER = 1\n"}, *again) == [SHAPE]
    assert dmypy({"widths.py": widths(8)}, "recheck") == []
    assert dmypy({"widths.py": widths(16)}, "check", "model.py") == [SHAPE]
    assert dmypy({"model.py": f"\n{IMPORTER}"}, *again) == ["model.py:8:12 error shape"]

    ignored = f"{IMPORTER[:-1]}  # type: ignore[shape]\n"
    assert dmypy({"model.py": ignored}, *again) == []
    if not __version__.startswith("1."):  # An older dmypy looks for unused comments only once.
        needless = ignored.replace("width(), 2", "8, 2")
        assert dmypy({"model.py": needless}, *again) == ["model.py:7 error unused-ignore"]

    write(tmp_path, {"model.py": "def ("})
    assert "[syntax]" in run(tmp_path, *again, module="mypy.dmypy")[1]
    assert dmypy({"model.py": IMPORTER}, *again) == [SHAPE]

    assert dmypy({"pyproject.toml": '[tool.shapesafe]\nexclude = ["model.py"]'}, *again) == []
    write(tmp_path, {"pyproject.toml": "[tool.shapesafe]\nstrikt = true"})
    status, output = run(tmp_path, *again, module="mypy.dmypy")
    assert status == 2
    assert "did you mean `strict`?" in output
    assert dmypy({"pyproject.toml": ""}, *again) == [SHAPE]

    fails_in_library = ["library.py:6:12 error shape"]
    assert dmypy({"library.py": LIBRARY}, *start("library.py")) == []
    assert dmypy({"caller.py": CALLER}, *start("library.py", "caller.py")) == fails_in_library
    assert dmypy({}, *start("library.py")) == []
    imports = {"library.py": f"{LIBRARY}import new\n", "new.py": BROKEN}
    assert dmypy(imports, *start("library.py")) == ["new.py:6:12 error shape"]
    (tmp_path / "new.py").unlink()
    assert dmypy({"library.py": LIBRARY}, *start("library.py")) == []


def test_an_editor_may_name_the_files_that_changed(dmypy):
    files = {"model.py": IMPORTER, "widths.py": widths(8), "other.py": CORRECT}
    assert dmypy(files, *start("--follow-imports=skip", *files)) == []
    assert dmypy({"widths.py": widths(16)}, "recheck", "--update", "widths.py") == [SHAPE]
    assert dmypy({}, "recheck", "--remove", "other.py") == [SHAPE]
    assert dmypy({}, "recheck", "--remove", "model.py") == []


def test_the_daemon_can_be_told_to_go_without(dmypy):
    files = {"model.py": f"{BROKEN}x: int = ''\n"}
    for _ in "first", "second":
        messages = dmypy(files, *start("model.py"), SHAPESAFE_DISABLE="1")
        assert messages == ["model.py:7:10 error assignment"]
