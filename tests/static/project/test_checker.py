import multiprocessing
import os
import subprocess
import sys
import weakref
from pathlib import Path

import pytest

from shapesafe.static.analysis import Analyzer
from shapesafe.static.driver import workers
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


def test_workers_that_are_spawned_give_the_same_results(project):
    project.write({"a.py": BROKEN, "b.py": RISKY, "c.py": CALLER, "library.py": LIBRARY})
    code = "import multiprocessing as mp; from shapesafe.cli import main; "
    code += "mp.set_start_method('spawn'); raise SystemExit(main(['check', '--jobs', '2']))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == project.run("check", "--no-cache")


def test_no_more_workers_start_than_windows_allows(project, monkeypatch):
    asked = []
    monkeypatch.setattr(
        workers, "check_in_parallel", lambda check, files, jobs: asked.append(jobs) or []
    )
    project.write({f"m{number}.py": "" for number in range(70)})
    project.run("check", "--jobs", "100")
    assert asked == [61]


def test_an_import_minds_case_where_the_file_system_does_not(project, monkeypatch):
    main = "import torch\nfrom Sizes import WIDTH\ntorch.ones(8) @ torch.ones(WIDTH)"
    project.write({"main.py": main, "sizes.py": "WIDTH = 9"})
    for name in ("is_file", "read_bytes"):
        real = getattr(Path, name)
        monkeypatch.setattr(
            Path, name, lambda path, real=real: real(path.with_name(path.name.lower()))
        )
    assert project.findings() == []
    project.write({"main.py": main.replace("Sizes", "sizes")})
    assert len(project.findings()) == 1


def test_a_shape_that_a_script_knows_in_its_models_file_counts_as_known(project):
    model = "def widen(x):\n    return x.unsqueeze(0)\n"
    script = "import torch\nfrom model import widen\nwiden(torch.ones(3))\n"
    project.write({"model.py": model, "train.py": script})
    assert "widen has no shape annotation" in project.run("check", "--stats", "model.py")[1]
    for above in ("", "", "import torch\n"):  # cold, warm, and with the definition moved
        project.write({"model.py": above + model})
        out = project.run("check", "--stats")[1]
        assert "3 of 3 tensor expressions" in out
        assert "widen" not in out
