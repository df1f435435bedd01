"""Unannotated scripts, each run on real torch and checked, with its bug and with `FIXED` true."""

import runpy
import warnings
from pathlib import Path

import pytest

from tests.static.harness import analyse, mismatches, write

HEADER = """\
import os
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split
"""
SECTIONS = Path(__file__).with_name("cases.txt").read_text()[3:].split("\n== ")
CASES = dict(section.split("\n", 1) for section in SECTIONS)
BUGS = [title for title in CASES if not title.startswith("correct")]


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(title, fixed):
        return write(tmp_path, {"train.py": HEADER + CASES[title].replace("FIXED", str(fixed))})[0]

    return make


def run(path):
    with warnings.catch_warnings(action="ignore"):
        runpy.run_path(str(path))


@pytest.mark.parametrize("title", CASES)
def test_a_script_that_runs_gets_no_finding(script, title):
    path = script(title, fixed=True)
    assert analyse(path).findings == []
    run(path)


@pytest.mark.parametrize("title", BUGS)
def test_the_bug_is_found_on_its_line(script, title):
    path = script(title, fixed=False)
    assert mismatches(path) == []
    if "# error" in CASES[title]:
        with pytest.raises((RuntimeError, ValueError, AssertionError)):
            run(path)
