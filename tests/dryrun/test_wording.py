"""A fault reads the same from preflight as from the static checker."""

import json
import runpy

import pytest

from shapesafe.cli import main

pytestmark = pytest.mark.usefixtures("unforked")

PROGRAM = """
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 4)
        self.body = nn.Sequential(nn.Linear(8, 4), nn.Linear(6, 2))
        self.norm = nn.BatchNorm1d(6)
        self.rnn = nn.LSTM(6, 4)
        self.conv = nn.Conv2d(4, 4, 3)
        self.weight = nn.Parameter(torch.ones(6, 2))

    def forward(self, x: Float[Tensor, "batch 8"], y: Int[Tensor, "batch"]):
        return {}
"""


@pytest.mark.parametrize(
    "expression",
    [
        "self.fc(self.fc(x))",
        "self.body(x)",
        "self.norm(x)",
        "self.rnn(x)",
        "self.conv(x)",
        "x @ self.weight",
        "self.fc(x) + x",
        "torch.cat([self.fc(x), x])",
        "torch.stack([self.fc(x), x])",
        "self.fc(x).sum(2)",
        "self.fc(x).softmax(2)",
        "self.fc(x).permute(0, 2, 1)",
        "self.fc(x)[:, 7]",
        "self.fc(x).expand(2, 3)",
        "F.cross_entropy(self.fc(x), y.int())",
    ],
)
def test_both_checks_say_the_same(report_of, tmp_path, monkeypatch, capsys, expression):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "model.py"
    path.write_text(PROGRAM.format(expression))
    assert main(["check", "--output", "json", str(path)]) == 1
    static = json.loads(capsys.readouterr().out)

    (finding,) = report_of(runpy.run_path(str(path))["Model"], sizes={"batch": 5}).findings
    assert (finding.line, finding.code) == (static["line"], static["code"])
    assert finding.message.startswith(f"{static['message']} (")
