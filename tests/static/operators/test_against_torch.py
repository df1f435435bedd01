"""Every rule and stub outside torch.nn, against real torch."""

import os
import random

import pytest

from shapesafe.static.rules.factories import LEGACY_TYPES
from tests.static.operators import oracle, variations
from tests.static.operators.table import FILES, REMOVED, known_names, read_cases

# `make sweep-operators` raises this, to try every variation.
SAMPLE = int(os.environ.get("OPERATOR_SAMPLE", "1500"))

families = pytest.mark.parametrize("family", FILES, ids=lambda path: path.stem)


def sample(cases):
    distinct = list(dict.fromkeys(cases))
    return random.Random(0).sample(distinct, min(SAMPLE, len(distinct)))


def working(family):
    return [case for case in read_cases(family) if not isinstance(oracle.run(case), Exception)]


def test_every_operator_has_a_case_that_runs():
    covered = {case.name for family in FILES for case in working(family)}
    # These need a GPU to run: test_findings.py has them.
    on_gpu = {f"torch.{name}" for name in LEGACY_TYPES if name.startswith("cuda.")}
    on_gpu |= {"torch.Tensor.cuda", "torch.Tensor.pin_memory"}
    assert known_names() - covered - REMOVED == on_gpu


@families
def test_results_and_errors_are_torchs(family, tmp_path):
    result = oracle.compare(read_cases(family), tmp_path)
    assert result.wrong + result.vague == []


@families
def test_symbolic_sizes(family, tmp_path):
    result = oracle.compare(sample(working(family)), tmp_path, oracle.named_axes)
    assert result.wrong == []
    assert result.counts["right"] > 0.8 * result.counts.total()


@families
@pytest.mark.parametrize("axes", [oracle.open_front, oracle.open_back])
def test_unknown_ranks(family, axes, tmp_path):
    assert oracle.compare(sample(working(family)), tmp_path, axes).wrong == []


@families
def test_gradient_flags(family, tmp_path):
    assert oracle.compare(sample(working(family)), tmp_path, grad=True).wrong == []


@families
@pytest.mark.parametrize("vary", [variations.other_shapes, variations.other_dtypes])
def test_variations(family, vary, tmp_path):
    cases = sample(varied for case in read_cases(family) for varied in vary(case))
    result = oracle.compare(cases, tmp_path)
    assert result.wrong == []
    assert result.counts["right"] > 0.8 * (result.counts["right"] + result.counts["unknown"])
