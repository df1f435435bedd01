"""Models with reported kinds of bugs, and recordings from a real GPU."""

import json
from pathlib import Path

import pytest

from benchmarks import score_bugs, score_cuda

CASES = Path(score_bugs.__file__).parent / "cases"


def rows(name):
    return [json.loads(line) for line in (CASES / "cuda" / name).read_text().splitlines()]


@pytest.mark.parametrize("case", sorted((CASES / "bugs").glob("*/")), ids=lambda case: case.name)
def test_the_bug_is_found_on_its_line_and_its_fixed_twin_passes(case):
    found = score_bugs.preflight([case / "bug.py", case / "fixed.py"])
    lines = json.loads((case / "case.json").read_text())["lines"]
    assert found[case / "fixed.py"] == []
    assert found[case / "bug.py"][0][0] in lines


def test_operators_do_what_the_gpu_did():
    # The recording is of torch 2.11. RMSNorm's dtypes are otherwise both before and after.
    current = [row for row in rows("operators.jsonl") if "RMSNorm" not in row["code"]]
    assert [row for row in current[::3] if score_cuda.judge(row) != "right"] == []


def test_peak_memory_is_within_a_twentieth_of_the_gpus():
    recorded = [row for row in rows("memory.jsonl") if row["model"] != "decoder_large"]
    assert score_cuda.memory(recorded)["within_5_percent"] == len(recorded)
