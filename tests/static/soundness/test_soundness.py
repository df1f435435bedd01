import warnings

import pytest

from shapesafe.spec.findings import Finding, Revealed
from tests.static.soundness.generator import generate
from tests.static.soundness.judge import judge
from tests.static.soundness.programs import FAMILIES, HEADER, Program
from tests.static.soundness.sweep import shares, tally

MODEL = f"""{HEADER}
class Model(nn.Module):
    def __init__(self, d):
        super().__init__()
    def forward(self, x, ids, flag):
        y = x.sum(0); reveal_type(y)
        z = y.unflatten(0, (2, -1)); reveal_type(z)
"""
FIRST = len(HEADER.splitlines()) + 5


def test_the_checker_is_right_about_random_programs_and_not_by_silence():
    counts, faults = tally(range(300))
    assert faults == []
    assert shares(counts)["types with a known shape"] > 0.6
    assert shares(counts)["faults at every size, caught"] > 0.6
    assert counts["warnings"] > 10


def test_programs_that_work_only_where_an_axis_is_short():
    seeds = [798, 1101, 1374, 3198, 6286, 6708, 7466, 8296, 8606, 9079]
    seeds += [11073, 11176, 12321, 12440, 13857, 14120, 15419, 18360, 21232, 24944, 26521]
    seeds += [35876, 36674, 58065, 59275, 60432, 83532]
    assert tally(seeds)[1] == []


def test_a_seed_always_gives_the_same_program():
    with warnings.catch_warnings(action="ignore"):
        assert generate(5).text == generate(5).text != generate(6).text


def note(*shape, dtype="float32"):
    return Finding("p.py", FIRST, 1, "note", "shape", "", revealed=Revealed(shape, dtype, None))


def warning(witness):
    return Finding("p.py", FIRST + 1, 1, "warning", "shape", "", (f"fails with {witness}",))


@pytest.mark.parametrize(
    ("finding", "wrong"),
    [
        (note("seq", "d"), []),
        (note("seq", None, dtype=None), []),
        (note("batch", "d"), ["type"]),
        (note("seq"), ["type"]),
        (note("seq", "d", dtype="int64"), ["type"]),
        (warning("seq=3"), []),
        (warning("seq=4"), ["warning"]),
        (Finding("p.py", FIRST, 1, "error", "shape", ""), ["error"]),
        (Finding("p.py", FIRST + 1, 1, "error", "shape", ""), ["error"]),
    ],
)
def test_the_judge_tells_true_claims_from_false_ones(finding, wrong):
    verdict = judge(Program(0, FAMILIES[0], MODEL), [finding])
    assert [kind for kind, _, _ in verdict.faults] == wrong
