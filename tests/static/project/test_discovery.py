import os
import shutil
import subprocess
from pathlib import Path

import pytest

from shapesafe.static.project.discovery import discover
from tests.static.project.sample import BROKEN, BROKEN_LINE, CORRECT


def found(*paths, force_exclude=False):
    files = discover([Path(path) for path in paths], force_exclude)
    return {path.relative_to(Path.cwd()).as_posix() for path in files}


def test_only_the_projects_own_source_is_walked(project):
    kept = {"a.py", "B.PY", "n.ipynb", "env/gym.py", "dist/__init__.py", "deep/er/a.py"}
    skipped = {
        *("a.pyi", "a.txt", "._a.py", ".ipynb_checkpoints/n.ipynb", "build/lib/a.py"),
        *("py311/pyvenv.cfg", "py311/bin/a.py", "conda/conda-meta/history", "conda/a.py"),
        *("node_modules/a.py", "lib/site-packages/a.py", ".tox/a.py"),
    }
    project.write(dict.fromkeys(kept | skipped, ""))
    os.mkfifo("pipe.py")
    Path("deep/loop").symlink_to(project.folder)
    Path("alias.py").symlink_to("a.py")
    assert found(".") == kept


def test_what_is_named_is_checked_once(project):
    project.write({".hidden/a.py": "", "script": "", "build/a.py": ""})
    paths = ".hidden", "script", "build", "build/a.py", "build/../build"
    assert found(*paths) == {".hidden/a.py", "script", "build/a.py"}


@pytest.mark.parametrize(
    ("pattern", "excluded"),
    [
        ("old", {"old/a.py", "src/old/a.py"}),
        ("old/", {"old/a.py", "src/old/a.py"}),
        ("./old", {"old/a.py"}),
        ("src/old", {"src/old/a.py"}),
        ("old/**", {"old/a.py"}),
        ("**/old/*.py", {"old/a.py", "src/old/a.py"}),
        ("*_pb2.py", {"src/a_pb2.py"}),
        ("src/**/*.py", {"src/a_pb2.py", "src/old/a.py"}),
    ],
)
def test_exclude_takes_names_and_paths(project, pattern, excluded):
    files = {"older.py", "old/a.py", "src/old/a.py", "src/a_pb2.py"}
    project.write(dict.fromkeys(files, ""))
    project.write({"pyproject.toml": f'[tool.shapesafe]\nexclude = ["{pattern}"]'})
    assert found(".") == files - excluded
    assert found(*files) == files
    assert found(*files, force_exclude=True) == files - excluded


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_what_git_ignores_is_left_out_unless_named(project):
    files = ["a.py", "scratch.py", "runs/1/copy.py", "src/b.py", "src/scratch.py"]
    project.write(dict.fromkeys(files, "") | {".gitignore": "runs/\nscratch.py\n"})
    subprocess.run(["git", "init", "--quiet"], check=True)
    assert found(".") == {"a.py", "src/b.py"}
    assert found("src") == {"src/b.py"}
    assert found("runs") == found("runs/1") == {"runs/1/copy.py"}


def test_files_of_one_name_do_not_mix(project):
    project.write({"a/model.py": CORRECT, "b/model.py": BROKEN, "c/model.py": CORRECT})
    assert project.places() == [("b/model.py", BROKEN_LINE)]


def test_nothing_to_check_is_not_a_pass(project):
    status, _, err = project.run("check", "modle.py")
    assert (status, err) == (2, "shapesafe: error: there is no file or folder modle.py\n")
    status, _, err = project.run("check")
    assert status == 2
    assert "no Python file" in err
