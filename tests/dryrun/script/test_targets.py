import json

import pytest


def notebook(*cells):
    rows = [{"cell_type": "code", "source": cell} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "# Title"}, *rows]})


def test_a_notebook_runs_cell_by_cell(forks, tmp_path):
    cells = "%matplotlib inline\nimport torch", "x = torch.zeros(3).cuda()\ndisplay(x)\nx.view(2)"
    (tmp_path / "train.ipynb").write_text(notebook(*cells))
    (finding,) = forks.dry_run(tmp_path, "train.ipynb").findings
    assert (finding.cell, finding.line, finding.code) == (3, 3, "shape")
    assert finding.file == str(tmp_path.resolve() / "train.ipynb")


def test_a_module_runs_with_its_package(forks, tmp_path):
    (package := tmp_path / "project").mkdir()
    (package / "__init__.py").write_text("")
    (package / "parts.py").write_text("def used():\n    return 1\ndef unused():\n    return 2\n")
    (package / "__main__.py").write_text(
        "import sys\nfrom .parts import used\nassert sys.argv[used():] == ['--n', '3']"
    )
    report = forks.dry_run(tmp_path, "-m", "project", "--n", "3")
    assert report.status == "passed"
    assert report.lines_not_run == {str(package.resolve() / "parts.py"): [4]}
    with pytest.raises(ValueError, match=r"no module project\.absent"):
        forks.dry_run(tmp_path, "-m", "project.absent")


@pytest.mark.parametrize(
    ("line", "hint"),
    [("open('data/train.csv')", "reads the real data"), ("import absent_package", "Install it")],
)
def test_what_is_missing_gets_the_scripts_own_error_and_a_hint(run, line, hint):
    (finding,) = run(f"{line}  # error: crash", head="").findings
    assert hint in finding.details[0]


def test_a_missing_argument_is_a_usage_error(run, forks):
    text = "import argparse\np = argparse.ArgumentParser()\np.add_argument('data')\np.parse_args()"
    with pytest.raises(ValueError, match="refused its arguments"):
        run(text, head="")
    assert "required: data" in forks.output


@pytest.mark.parametrize(
    "text",
    [
        "import sys, time\ntime.sleep(3600)\nsys.exit(0)\nundefined",
        "import sys\nsys.exit('no data')  # error: crash",
        "input()  # warning: inconclusive",
        "x = = 1  # error: syntax",
    ],
)
def test_endings(run, text):
    run(text, head="")


def test_the_end_of_the_budget_says_how_far_it_got(run):
    report = run("for n in range(10**12): pass  # warning: inconclusive", head="", time=3)
    assert report.findings[0].details[0].startswith("when: n ")
