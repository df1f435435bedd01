"""Each recipe lets a good script through, and stops one that fails in its last epoch."""

import os
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from shapesafe.cli import main
from tests.docs.test_pages import ROOT, blocks

PAGE = ROOT / "docs/recipes.md"
SCRIPT = """\
import sys, torch
model = torch.nn.Linear(4, 2).cuda()
for epoch in range(int(sys.argv[2])):
    model(torch.ones(8, WIDTH if epoch == 89 else 4).cuda()).sum().backward()
"""


@pytest.fixture(params=[4, 5], ids=["right", "wrong"])
def is_right(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(SCRIPT.replace("WIDTH", str(request.param)), encoding="utf-8")
    return request.param == 4


@pytest.mark.skipif(os.name != "posix", reason="needs sh")
def test_before_sbatch(is_right):
    shapesafe = f'shapesafe() {{ {shlex.quote(sys.executable)} -m shapesafe "$@"; }}'
    script = "\n".join([shapesafe, "sbatch() { touch submitted; }", *blocks(PAGE, "sh")])
    subprocess.run(["sh", "-c", script], capture_output=True)
    assert Path("submitted").exists() == is_right


def test_as_a_pytest_test(is_right):
    Path("test_training.py").write_text(blocks(PAGE, "py")[0], encoding="utf-8")
    test = runpy.run_path("test_training.py")["test_training_reaches_its_end"]
    if is_right:
        test()
    else:
        with pytest.raises(AssertionError, match="expects 4 features"):
            test()


def test_in_github_actions(is_right, capsys):
    last = yaml.safe_load(blocks(PAGE, "yaml")[0])["jobs"]["run"]["steps"][-1]["run"]
    assert main(shlex.split(last)[1:]) == (0 if is_right else 1)
    assert ("::error file=train.py,line=4" in capsys.readouterr().out) != is_right
