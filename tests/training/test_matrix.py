"""A sample of the matrix in one process. test_distributed.py has one in two."""

from dataclasses import replace

import pytest

from tests.training import matrix


@pytest.mark.parametrize("seed", range(len(matrix.KINDS)), ids=list(matrix.KINDS))
def test_train_follows_the_hand_written_loop(seed, tmp_path):
    matrix.check(matrix.generate(seed, ranks=1), tmp_path)


def test_workers_that_are_spawned():
    """As on macOS and Windows: all that a worker gets is pickled, and they persist."""
    case = matrix.generate(list(matrix.KINDS).index("concatenated"), ranks=1)
    case = replace(case, workers=0, cuts=(), epochs=2, validation="none", preflight=False)
    spawned = replace(case, workers=1, persistent=True, start_method="spawn")
    run = matrix.with_train(spawned, 0, None)
    matrix.assert_follows(run, case)


@pytest.mark.parametrize("kind", ["resumed_once", "counts_passes", "seekable"])
@pytest.mark.parametrize("cuts", [(3,), (3, 3), (3, 5)])
def test_a_resume_after_the_step_that_ran_a_stream_out(kind, cuts, tmp_path):
    case = replace(matrix.generate(0, ranks=1), kind=kind, count=26, size=6, accumulate=3, epochs=3)
    case = replace(case, workers=0, persistent=False, validation="none", every=None, save_every=2)
    matrix.check(replace(case, cuts=tuple(("crash", step) for step in cuts)), tmp_path)
