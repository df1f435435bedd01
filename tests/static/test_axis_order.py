"""A reshape that runs, but mixes the elements of two axes."""

import pytest

from tests.static.harness import mismatches, write

MIXES = "  # warning: shape, across another axis"


@pytest.mark.parametrize(
    ("shape", "code"),
    [
        ("batch 4 seq 8", f"x.reshape(len(x), x.size(2), 32){MIXES}"),
        ("batch seq 32", f"x.view(len(x), 4, -1, 8){MIXES}"),
        ("seq batch 8", f"x.reshape(x.size(1), x.size(0), 8){MIXES}"),
        ("batch 3 seq", f"x.view(len(x), -1, 3){MIXES}"),
        ("batch 4 seq 8", "x.transpose(1, 2).reshape(len(x), x.size(2), 32)"),
        ("batch 4 seq 8", "x.view(-1, x.size(2), 8)"),
        ("batch seq 32", "x.view(len(x), -1, 4, 8)"),
        ("batch 1 seq 8", "x.view(len(x), x.size(2), 1, 8)"),
        ("batch seq seq", "x.view(-1, x.size(2))"),
        ("batch q k", "F.pad(x, (1, 0)).view(len(x), x.size(2) + 1, x.size(1))"),
        ("batch 4 8", "x.view(-1, 8, 4)"),
    ],
)
def test_only_a_move_across_another_axis_is_reported(tmp_path, shape, code):
    head = (
        "from jaxtyping import Float\nfrom torch import Tensor\nimport torch.nn.functional as F\n"
    )
    program = f"{head}def merge(x: Float[Tensor, {shape!r}]):\n    return {code}\n"
    assert mismatches(write(tmp_path, {"program.py": program})[0]) == []
