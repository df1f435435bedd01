import warnings
from pathlib import Path

import pytest

from shapesafe.spec.findings import Finding, Revealed
from tests.static.soundness.generator import generate
from tests.static.soundness.judge import judge
from tests.static.soundness.programs import FAMILIES, HEADER, Program
from tests.static.soundness.sweep import describe, shares, sweep, tally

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


def test_programs_that_once_got_a_wrong_claim():
    """To add one, append what `sweep --show SEED` prints after the imports."""
    texts = Path(__file__).with_name("regressions.txt").read_text().split("\n# ----\n")
    programs = [
        Program(number, family, f"{HEADER}\n\n\n{text}\n")
        for number, text in enumerate(texts)
        for family in FAMILIES
        if f'x: Float[Tensor, "{family.x}"]' in text
    ]
    assert len(programs) == len(texts)
    assert [describe(p, fault) for p, verdict in sweep(programs) for fault in verdict.faults] == []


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
