"""The static checker and preflight word one fault alike, up to what only one of them knows."""

import re
import runpy

import pytest

import shapesafe as ss
from tests.static.harness import analyse, write

MODEL = """
    import torch
    from jaxtyping import Float32
    from torch import Tensor, nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.{}

        def forward(self, x: Float32[Tensor, "2 4"]):
            return {}
"""
LAYERS = ["Linear(5, 4)", "Conv1d(3, 3, 1)", "BatchNorm1d(3)", "Embedding(3, 3)", "LSTM(3, 3)"]
OPERATIONS = [
    *("x @ x", "x @ x.T.double()", "x + x.T", "x[5]", "x.sum(3)", "x.view(3, 3)", "x.expand(3, 4)"),
    *("x.permute(0, 2, 1)", "torch.cat([x, x.T])", "torch.stack([x, x.T])"),
    "nn.functional.cross_entropy(x[None], x[:1, :2].long())",
    "nn.functional.binary_cross_entropy_with_logits(x, x.T)",
]


@pytest.mark.parametrize(
    ("layer", "code"),
    [*((layer, "self.layer(x)") for layer in LAYERS), *((LAYERS[0], code) for code in OPERATIONS)],
)
def test_one_fault_has_one_code_line_and_wording(tmp_path, layer, code):
    [path] = write(tmp_path, {"net.py": MODEL.format(layer, code)})
    [static] = analyse(path).findings
    with pytest.raises(ss.PreflightError) as caught:
        ss.preflight(runpy.run_path(str(path))["Net"]())
    [dry] = caught.value.report.findings
    assert (dry.code, dry.line) == (static.code, static.line)
    assert dry.message.startswith(re.split("[:;] ", static.message)[0])
