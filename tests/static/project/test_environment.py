import os
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from shapesafe.static.project.environment import find_search_path
from tests.static.project.sample import IMPORTER, IMPORTER_LINE, widths, write

SITE = "lib/python3.13/site-packages"


def test_our_own_path_is_searched_without_the_standard_library(tmp_path):
    write(tmp_path, {f".venv/{SITE}/torch/__init__.py": ""})
    path = find_search_path(tmp_path)
    assert Path(sysconfig.get_path("purelib")).resolve() in path
    assert Path(os.__file__).parent.resolve() not in path
    assert tmp_path / ".venv" / SITE not in path


@pytest.mark.parametrize("how", [".venv", "VIRTUAL_ENV", "CONDA_PREFIX", "PATH"])
def test_without_torch_the_projects_environment_is_found(tmp_path, monkeypatch, how):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "PATH"):
        monkeypatch.setenv(name, "")
    monkeypatch.setattr(sys, "path", ["script"])
    home = tmp_path / how
    if how != ".venv":
        monkeypatch.setenv(how, str(home / "bin" if how == "PATH" else home))
    write(home / SITE, {"torch/__init__.py": "", "own.pth": f"import x\n{tmp_path}/src\n"})
    write(tmp_path, {"src/own.py": "", f"venv/{SITE}/no_torch.py": ""})
    assert find_search_path(tmp_path) == (home / SITE, tmp_path / "src")


def test_another_pythons_packages_are_read(project):
    venv.create("other", symlinks=True)
    [site] = project.folder.glob("other/lib/*/site-packages")
    write(site, {"widths.py": widths(9)})
    project.write({"model.py": IMPORTER})
    assert project.places() == []
    assert project.places("--python-executable", "other/bin/python") == [
        ("model.py", IMPORTER_LINE)
    ]


@pytest.mark.parametrize(("python", "cause"), [("gone", "cannot run"), ("true", "not a working")])
def test_a_bad_python_stops_the_run(project, python, cause):
    project.write({"model.py": ""})
    status, _, err = project.run("check", "--python-executable", python)
    assert status == 2
    assert cause in err
