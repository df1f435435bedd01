"""What a user's strict mypy, with no plugin, says about the small programs beside this file.

A line that mypy must reject ends in `# error: <code>`. Types are pinned with `assert_type`.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
EXAMPLES = [ROOT / "examples" / f"{name}.py" for name in ("gan", "lbfgs_fit", "maml")]
PROGRAMS = [*sorted((HERE / "programs").glob("*.py")), *EXAMPLES]


def expected_errors(program):
    lines = enumerate(program.read_text(encoding="utf-8").splitlines(), 1)
    return {
        (program.name, number, marked[1])
        for number, line in lines
        if (marked := re.search(r"# error: ([\w-]+)", line))
    }


# One test, since one run of mypy over torch is what takes the time.
def test_mypy_rejects_exactly_the_marked_lines():
    command = [sys.executable, "-m", "mypy", "--output=json", *map(str, PROGRAMS)]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if run.returncode != 1:
        pytest.fail(f"mypy exited with {run.returncode}:\n{run.stdout}{run.stderr}")
    reports = [json.loads(line) for line in run.stdout.splitlines() if line]
    found = {
        (Path(report["file"]).name, report["line"], report["code"]): report["message"]
        for report in reports
        if report["severity"] == "error" and ROOT / report["file"] in PROGRAMS
    }
    expected = set().union(*map(expected_errors, PROGRAMS))
    marked = {place[:2] for place in expected}  # an older mypy may add a second error to one
    assert {place: message for place, message in found.items() if place[:2] not in marked} == {}
    assert expected - found.keys() == set()
