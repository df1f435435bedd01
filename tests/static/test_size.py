"""The work of a check grows no faster than the file. It is counted in calls, not in seconds."""

import cProfile
import pstats

import pytest

from tests.static.harness import mismatches, write

HEADER = "import torch\nfrom jaxtyping import Float\n"
MISTAKE = "torch.nn.Linear(4, 2)(torch.ones(3, 8))  # error: shape\n"


def table(size):
    return "WORDS = {\n" + "".join(f"    'word{n}': {n},\n" for n in range(size)) + "}\n"


def chain(last):
    head = "def f{}(x: Float[torch.Tensor, 'batch 4']):\n".format

    def program(size):
        links = "".join(f"{head(n)}    return f{n + 1}(f{n + 1}(x))\n" for n in range(size))
        return f"{links}{head(size)}    return {last}\n"

    return program


@pytest.mark.parametrize(
    ("program", "size", "growth"),
    [(table, 5_000, 2.5), (chain("x + 1"), 20, 2.5), (chain("x"), 12, 5)],
    ids=["dict", "chain", "chain whose results cannot be remembered"],
)
def test_twice_the_program(tmp_path, program, size, growth):
    def calls(size):
        (path,) = write(tmp_path, {"program.py": HEADER + program(size) + MISTAKE})
        with cProfile.Profile() as profile:
            assert mismatches(path) == []
        return pstats.Stats(profile).total_calls

    calls(1)  # loads the rules
    assert calls(2 * size) < growth * calls(size)
