"""`shapesafe preflight`"""

import json
import subprocess
import sys

import pytest

from shapesafe.cli import main

MODEL = """\
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHIFT = torch.ones(8).to(DEVICE) * 2
MEAN = torch.tensor([1.0, 2.0]).numpy().mean()
TEACHER = nn.Linear(8, 8).to(DEVICE)
print("imported")


class Net(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.head = nn.Linear(width, 1)

    def forward(self, x: Float[Tensor, "batch 8"]):
        return self.head(TEACHER(x) + SHIFT + torch.zeros(8, device=DEVICE))


def wrong():
    return Net(9)


def raises():
    return {}["width"]


def nothing():
    Net()


def bare():
    return nn.Linear(8, 1)


def broadcasts(model, x: Float[Tensor, "batch 8"], y: Float[Tensor, "batch"]):
    return (model(x) - y).square().mean()
"""


@pytest.fixture
def preflight(tmp_path, monkeypatch, capsys):
    (tmp_path / "a_model.py").write_text(MODEL)
    (tmp_path / "a_broken_model.py").write_text("import no_such_library\n")
    (tmp_path / "a_script.py").write_text("raise SystemExit(0)\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        try:
            return main(["preflight", *line.split()]), *capsys.readouterr()
        finally:
            sys.modules.pop("a_model", None)

    return run


@pytest.mark.parametrize("target", ["a_model.py:Net", "a_model:Net"])
def test_a_file_that_picks_its_device_passes_on_cuda(preflight, target):
    options = "--size batch=3 --device cuda --autocast bfloat16 --optimizer AdamW --strict"
    status, out, _ = preflight(f"{target} {options}")
    assert status == 0
    assert "bfloat16[batch, 1]" in out
    assert out.endswith("Preflight of Net on cuda at batch=3: passed\n")


SCRIPT = """\
import argparse, torch
from jaxtyping import Float

parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, default=8)
WIDTH = parser.parse_args().width
torch.save(torch.ones(WIDTH), "mean.pt")
MEAN = torch.load("mean.pt", map_location="cuda", weights_only=True)
with torch.device("cuda"):
    SCALE = torch.tensor([2.0])

def build():
    return torch.nn.Linear(WIDTH, 1)

def loss(model, x: Float[torch.Tensor, "batch 8"]):
    return model((x - MEAN) * SCALE).sum()
"""


def test_a_script_that_parses_options_and_fills_the_gpu(preflight, tmp_path, monkeypatch):
    (tmp_path / "a_model.py").write_text(SCRIPT)
    monkeypatch.setattr(sys, "argv", ["shapesafe", "preflight"])
    assert preflight("a_model.py:build --loss loss --device cuda --strict")[0] == 0
    assert sys.argv == ["shapesafe", "preflight"]


def test_an_error_is_one_json_line_and_nothing_else(preflight):
    status, out, err = preflight("a_model.py:wrong --output json")
    row = json.loads(out)
    assert (status, row["file"], row["line"], row["code"]) == (1, "a_model.py", 18, "shape")
    assert "imported" in err


def test_a_warning_fails_only_when_strict(preflight):
    assert preflight("a_model.py:Net --loss broadcasts")[0] == 0
    status, out, _ = preflight("a_model.py:Net --loss broadcasts --strict --output github")
    assert status == 1
    assert out.startswith("::warning")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("missing.py:build", "no such file: missing.py"),
        ("missing.module:build", "no such file or module"),
        ("a_model.py", "names no factory"),
        ("a_model.py:wrung", "did you mean `wrong`?"),
        ("a_model.py:DEVICE", "is a str, not a function"),
        ("a_model.py:raises", "raises raised KeyError at"),
        ("a_model.py:nothing", "nothing returned None"),
        ("a_model.py:broadcasts", "cannot be called with no arguments"),
        ("a_model.py:bare", "neither a tensor annotation nor an example"),
        ("a_model.py:Net --size seq=3", "no axis 'seq'. They have: batch"),
        ("a_model.py:Net --device gpu", "unknown device 'gpu'"),
        ("a_model.py:Net --autocast bf16", "unknown autocast dtype"),
        ("a_model.py:Net --optimizer adamww", "did you mean `adamw`?"),
        ("a_broken_model.py:build", "No module named 'no_such_library'"),
        ("a_script.py:build", "__main__"),
    ],
)
def test_bad_input_is_exit_status_2(preflight, line, words):
    status, _, err = preflight(line)
    assert status == 2
    assert words in err
    assert "Traceback" not in err


def test_a_file_within_a_package_as_a_process(tmp_path):
    package = tmp_path / "project"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "parts.py").write_text(MODEL)
    (package / "models.py").write_text("from .parts import wrong\n")
    command = [sys.executable, "-m", "shapesafe", "preflight", f"{package}/models.py:wrong"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "self.head expects 9 features, got 8" in done.stdout
