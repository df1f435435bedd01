"""An error is one of the real run too, and what no value could mend is an error."""

import json
import textwrap

import pytest

from tests.dryrun.script.programs import CORRECT, HEAD, PASSING, WRONG


@pytest.fixture
def dry_run(forks, tmp_path):
    def dry_run(text):
        (tmp_path / "train.py").write_text(HEAD + textwrap.dedent(text), encoding="utf-8")
        return forks.dry_run(tmp_path, "train.py", allowance=100, gpu_memory="8GiB")

    return dry_run


@pytest.mark.parametrize("name", PASSING)
def test_a_correct_script_passes(dry_run, name):
    assert dry_run(PASSING[name]).findings == ()


@pytest.mark.parametrize("name", CORRECT)
def test_what_the_dry_run_left_behind_is_no_error(dry_run, name):
    assert [f for f in dry_run(CORRECT[name]).findings if f.code != "inconclusive"] == []


@pytest.mark.parametrize("name", WRONG)
def test_a_mistake_beside_a_made_up_value_is_an_error(dry_run, name):
    (finding,) = dry_run(WRONG[name]).findings
    assert (finding.severity, finding.line) == ("error", (HEAD + WRONG[name]).count("\n"))
    assert "MadeUp" not in finding.message and "Fake" not in finding.message


def test_a_script_in_utf_16_is_told_so(forks, tmp_path):
    (tmp_path / "train.py").write_text("import torch", encoding="utf-16")
    assert "save it as UTF-8" in forks.dry_run(tmp_path, "train.py").findings[0].message


@pytest.mark.parametrize(
    ("cells", "status"),
    [
        (["%%writefile settings.py\nLR = 1", "import settings\nassert settings.LR == 1"], "passed"),
        (["%run settings.py", "print(LR)"], "inconclusive"),
        (["!pip install absent", "import absent"], "inconclusive"),
        (["files = !ls\nlen(files)"], "inconclusive"),
        (["import asyncio\nawait asyncio.sleep(0)"], "inconclusive"),
        (["%matplotlib inline", "print(LR)"], "failed"),
    ],
)
def test_a_notebooks_magics(forks, tmp_path, cells, status):
    notebook = {"nbformat": 4, "cells": [{"cell_type": "code", "source": cell} for cell in cells]}
    (tmp_path / "train.ipynb").write_text(json.dumps(notebook), encoding="utf-8")
    assert forks.dry_run(tmp_path, "train.ipynb").status == status
