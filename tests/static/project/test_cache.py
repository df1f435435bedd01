import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from shapesafe.static import loader
from shapesafe.static.analysis import Analyzer
from shapesafe.static.driver import cache
from tests.static.project.sample import (
    BROKEN,
    BROKEN_LINE,
    CALLER,
    CORRECT,
    HEADER,
    IMPORTER,
    IMPORTER_LINE,
    LIBRARY,
    RISKY,
    widths,
)

FOUND = [("model.py", BROKEN_LINE)]


@pytest.fixture
def analysed(monkeypatch):
    """The names of the files that the cache did not answer."""
    names = []
    check = Analyzer.check

    def record(self, source):
        names.append(source.path.name)
        return check(self, source)

    monkeypatch.setattr(Analyzer, "check", record)
    return names


def entries():
    return list(Path(".shapesafe_cache").glob("[0-9a-f]*"))


def test_a_warm_run_says_the_same_and_analyses_nothing(project, analysed):
    reveal = f'{HEADER}def f(x: Float[Tensor, "batch 3"]):\n    reveal_type(x)\n'
    project.write({"model.py": BROKEN, "risky.py": RISKY, "reveal.py": reveal})
    cold = project.run("check", "--no-cache", "--stats"), project.findings()
    analysed.clear()
    assert (project.run("check", "--stats"), project.findings()) == cold
    assert analysed == []
    assert Path(".shapesafe_cache/.gitignore").read_text() == "*\n"


def test_an_edit_reaches_the_importers_and_no_further(project, analysed):
    project.write({"model.py": IMPORTER, "widths.py": widths(8), "other.py": CORRECT})
    assert project.places() == []
    before = os.stat("widths.py")
    project.write({"widths.py": widths(9)})
    os.utime("widths.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    analysed.clear()
    assert project.places() == [("model.py", IMPORTER_LINE)]
    assert analysed == ["model.py", "widths.py"]


SHARED = """\
BASE = 8
TABLE = {"width": 0}

def keep(function):
    return function

@keep
def width():
    return BASE + TABLE["width"]

def unused():
    return 1
"""
WRONG = SHARED.replace("BASE = 8", "BASE = 9")


@pytest.mark.parametrize(
    "edited",
    [
        SHARED.replace("return 1", "return 2"),
        f"# A comment moves every line.\n{SHARED}",
        f"{SHARED}OTHER = 9\n",
    ],
)
def test_an_edit_to_an_unused_definition_reaches_no_importer(project, analysed, edited):
    project.write({"model.py": IMPORTER, "widths.py": SHARED})
    project.places()
    project.write({"widths.py": edited})
    analysed.clear()
    assert project.places() == []
    assert analysed == ["widths.py"]
    project.write({"widths.py": edited.replace("BASE = 8", "BASE = 9")})
    assert project.places() == [("model.py", IMPORTER_LINE)]


@pytest.mark.parametrize(
    "edited",
    [
        WRONG,
        SHARED.replace("return function", "return lambda: 9"),
        SHARED.replace("@keep", "@(\n    lambda function: lambda: 9\n)"),
        SHARED.replace("def unused", "def width"),
        f"{SHARED}BASE += 1\n",
        f"{SHARED}TABLE['width'] = 1\n",
        f"{SHARED}from nine import *\n",
    ],
)
def test_whatever_a_used_definition_rests_on_counts(project, edited):
    project.write({"model.py": IMPORTER, "widths.py": SHARED, "nine.py": widths(9)})
    assert project.places() == []
    project.write({"widths.py": edited})
    assert project.places() == [("model.py", IMPORTER_LINE)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (WRONG.replace("return 1", "global BASE; BASE = 8"), WRONG),
        (f"{WRONG}def broken(:\n", WRONG),
        (f"BASE = 9\nBASE = 8\n{widths('BASE')}", f"BASE = 8\nBASE = 9\n{widths('BASE')}"),
        (widths("BASE"), f"BASE = 9\n{widths('BASE')}"),
    ],
)
def test_a_finding_comes_and_goes_with_an_edit_outside_the_function(project, before, after):
    for text, found in ((before, []), (after, [("model.py", IMPORTER_LINE)]), (before, [])):
        project.write({"model.py": IMPORTER, "widths.py": text})
        assert project.places("model.py") == found


@pytest.mark.parametrize("before", ["", f"__all__ = []\n{widths(9)}"])
def test_a_name_that_a_star_import_begins_to_bring_counts(project, before):
    project.write({"model.py": IMPORTER, "widths/__init__.py": "from .inner import *"})
    project.write({"widths/inner.py": before})
    assert project.places() == []
    project.write({"widths/inner.py": widths(9)})
    assert project.places() == [("model.py", IMPORTER_LINE)]


def test_findings_follow_the_lines_of_another_file(project):
    project.write({"caller.py": CALLER, "library.py": LIBRARY})
    assert project.places() == [("library.py", 6)]
    project.write({"library.py": f"\n{LIBRARY}"})
    assert project.places() == [("library.py", 7)]


def test_a_folder_that_appears_is_a_package(project):
    project.write({"model.py": IMPORTER.replace("from widths", "from sizes.widths")})
    assert project.places("model.py") == []
    project.write({"sizes/widths.py": widths(9)})
    assert project.places("model.py") == [("model.py", IMPORTER_LINE)]


def test_a_dependency_of_a_dependency_counts_for_every_importer(project):
    files = {"a.py": IMPORTER, "b.py": IMPORTER, "widths.py": "from inner import width"}
    project.write(files | {"inner.py": widths(8)})
    assert project.places() == []
    project.write({"inner.py": widths(9)})
    assert project.places() == [("a.py", IMPORTER_LINE), ("b.py", IMPORTER_LINE)]


def test_modules_that_appear_shadow_and_vanish(project, monkeypatch, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    monkeypatch.setattr(sys, "path", [*sys.path, str(site)])
    project.write({"model.py": IMPORTER})
    assert project.places() == []
    (site / "widths.py").write_text(widths(9))
    assert project.places() == [("model.py", IMPORTER_LINE)]
    project.write({"widths.py": widths(8)})
    assert project.places() == []
    project.write({"widths/__init__.py": widths(9)})
    assert project.places() == [("model.py", IMPORTER_LINE)]
    Path("widths/__init__.py").unlink()
    assert project.places() == []


def test_stubs_and_settings_count(project):
    def stub(width):
        return f'{HEADER}def embed(x: Tensor) -> Float[Tensor, "4 {width}"]: ...\n'

    model = f"{HEADER}from fast import embed\nembed(torch.ones(4)) @ torch.ones(8, 2)\n"
    project.write({"model.py": model, "types/fast.pyi": stub(9)})
    assert project.places() == []
    project.write({"pyproject.toml": '[tool.shapesafe]\nstubs = ["types"]'})
    assert project.places() == [("model.py", 5)]
    project.write({"types/fast.pyi": stub(8)})
    assert project.places() == []


def test_the_other_checked_files_count(project):
    project.write({"caller.py": CALLER, "library.py": LIBRARY})
    assert project.places("caller.py") == [("caller.py", 7)]
    assert project.places() == [("library.py", 6)]


def test_a_change_to_shapesafe_counts(project, analysed, monkeypatch):
    names = {Path(file).name for file in cache._programs(cache._OWN_FOLDERS)}
    assert {"analysis.py", "sizes.py", "functional.pyi"} <= names
    monkeypatch.setattr(cache, "_OWN_FOLDERS", [project.folder / ".own"])
    for version in ("1", "1", "2"):
        project.write({"model.py": BROKEN, ".own/rule.py": version})
        assert project.places() == FOUND
    assert analysed == ["model.py", "model.py"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: b"",
        lambda text: text[: len(text) // 2],
        lambda text: b"\xff\0" + text,
        lambda text: text.replace(b'"line": 6', b'"line": 2'),
        lambda text: b'x\n{"dependencies": [1, null, [], "\\u0000"]}',
        lambda text: b"x\n[]",
        lambda text: b"x\n" + b"[" * 100_000,
    ],
)
def test_a_damaged_entry_is_replaced(project, analysed, damage):
    project.write({"model.py": BROKEN})
    project.places()
    [entry] = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert project.places() == project.places() == FOUND
    assert analysed == ["model.py", "model.py"]


def test_a_cache_that_cannot_be_written_is_done_without(project):
    project.write({"model.py": BROKEN, ".shapesafe_cache": "a file in the folder's place"})
    assert project.places() == project.places("--cache-dir", "model.py/cache") == FOUND


def test_no_cache_writes_nothing(project):
    project.write({"model.py": BROKEN})
    assert project.places("--no-cache") == FOUND
    assert os.listdir() == ["model.py"]


def test_a_file_saved_during_the_run_is_checked_again(project, monkeypatch):
    check = Analyzer.check

    def save_meanwhile(self, source):
        time.sleep(0.02)  # one tick of the file system's clock
        project.write({"model.py": BROKEN})
        return check(self, source)

    project.write({"model.py": CORRECT})
    with monkeypatch.context() as patch:
        patch.setattr(Analyzer, "check", save_meanwhile)
        assert project.places() == []
    assert project.places() == FOUND


def test_runs_at_once_agree_and_leave_a_whole_cache(project, analysed):
    project.write({f"model{number}.py": BROKEN for number in range(20)})
    command = [sys.executable, "-m", "shapesafe", "check"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    outputs = {run.communicate()[0] for run in runs}
    assert len(entries()) == 20
    outputs.add(subprocess.run(command, capture_output=True, text=True).stdout)
    assert outputs == {project.run("check", "--no-cache")[1]}


def test_an_import_that_grows_past_the_limit_counts(project, monkeypatch):
    monkeypatch.setattr(loader, "_MAX_CHARACTERS", 1000)
    files = {"widths.py": "from inner import width\n", "inner.py": widths(9)}
    project.write({"model.py": IMPORTER, **files})
    assert project.places("model.py") == [("model.py", IMPORTER_LINE)]
    project.write({"widths.py": files["widths.py"] + "#" * 1000})
    assert project.places("model.py") == project.places("model.py", "--no-cache") == []


def test_a_long_chain_of_branches_in_an_import_is_read(project):
    chain = "if 0: A = 0\n" + "elif 0: A = 0\n" * 600
    for comment in ("", "# edited"):
        project.write({"model.py": IMPORTER, "widths.py": chain + widths(9) + comment})
        assert project.places("model.py") == [("model.py", IMPORTER_LINE)]
