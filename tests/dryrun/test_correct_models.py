"""No false alarm, and nothing left undecided, on programs that run for real."""

import pytest
import torch

import shapesafe as ss
from tests.dryrun.correct import CASES

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", CASES)
def test_a_model_that_runs_for_real_passes(name):
    build, inputs = CASES[name]
    with torch.compiler.set_stance("force_eager"):
        build()(*inputs)
    assert ss.preflight(build(), *inputs, optimizer=ss.AdamW()).problems() == ""


@pytest.mark.parametrize("name", CASES)
def test_its_factory_passes_on_cuda_under_autocast(name):
    build, inputs = CASES[name]
    report = ss.preflight(build, *inputs, device="cuda", autocast=torch.bfloat16)
    assert report.problems() == ""
