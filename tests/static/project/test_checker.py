import multiprocessing
import os
import weakref

import pytest

from shapesafe.static.analysis import Analyzer
from tests.static.project.sample import BROKEN, CALLER, CORRECT, HEADER, LIBRARY, RISKY

needs_fork = pytest.mark.skipif(
    multiprocessing.get_all_start_methods()[0] != "fork", reason="the patch must reach the workers"
)


def test_results_do_not_depend_on_how_the_work_is_split(project):
    kinds = [BROKEN, CORRECT, RISKY, CALLER, "def ("]
    project.write({f"m{number:02}.py": kinds[number % 5] for number in range(30)})
    project.write({"library.py": LIBRARY})
    serial = project.run("check", "--stats", "--no-cache", "--jobs", "1")
    assert "Found 13 errors and 6 warnings in 31 files." in serial[1]
    assert project.run("check", "--stats", "--jobs", "3") == serial
    assert project.run("check", "--stats") == serial


def test_a_fault_reached_from_several_files_is_reported_once(project):
    caller = CALLER.replace("batch 9", "batch 8")
    project.write({"a.py": caller, "library.py": BROKEN, "z.py": caller})
    assert project.findings() == project.findings("library.py")


@pytest.mark.parametrize("jobs", ["1", pytest.param("2", marks=needs_fork)])
def test_an_internal_fault_is_placed_and_never_a_pass(project, monkeypatch, jobs):
    check = Analyzer.check

    def evaluate(node):
        raise KeyError("oops")

    def faulty(self, source):
        if source.path.name == "a.py":
            evaluate(source.tree.body[-1].body[0])
        return check(self, source)

    monkeypatch.setattr(Analyzer, "check", faulty)
    project.write({"a.py": f"# type: ignore\n{CORRECT}", "b.py": BROKEN})
    for _ in ("cold", "warm"):
        status, out, _ = project.run("check", "--jobs", jobs)
        assert status == 2
        assert "a.py:7:5: error: internal error in shapesafe" in out
        assert "KeyError: 'oops'" in out
        assert "b.py:6:12: error" in out
    assert project.run("shapes", "a.py")[0] == 2


@needs_fork
def test_a_killed_worker_stops_the_run(project, monkeypatch):
    monkeypatch.setattr(Analyzer, "check", lambda self, source: os._exit(9))
    project.write({"a.py": CORRECT, "b.py": CORRECT})
    status, _, err = project.run("check", "--jobs", "2")
    assert status == 2
    assert "a worker was killed" in err


def test_a_fault_that_many_files_reach_is_told_once(project):
    library = f'{HEADER}def add(x: Float[Tensor, "b"]):\n    return x @ x.new_ones(len(x) + 1)\n'
    caller = "import torch\nfrom library import add\nadd(torch.ones({}))\n"
    project.write({"library.py": library, "a.py": caller.format(4), "b.py": caller.format(6)})
    [finding] = project.findings()
    assert (finding["file"], finding["line"]) == ("library.py", 5)


def test_each_caller_that_passes_something_else_wrong_is_told(project):
    project.write({"library.py": LIBRARY, "a.py": CALLER, "b.py": CALLER.replace("9", "7")})
    assert project.places() == [("library.py", 6)] * 2


def test_the_trees_of_one_project_are_freed_for_the_next(project, monkeypatch):
    trees, alive = [], []
    check = Analyzer.check

    def watch(self, source):
        alive.append(sum(tree() is not None for tree in trees))
        trees.append(weakref.ref(source.tree))
        return check(self, source)

    monkeypatch.setattr(Analyzer, "check", watch)
    for name in "abcd":
        project.write({f"{name}/pyproject.toml": "[tool.shapesafe]", f"{name}/m.py": CORRECT})
    project.places("--no-cache")
    assert len(alive) == 4 and max(alive) <= 1
