"""Nothing changes in a file but its signatures and imports, and a refusal changes nothing."""

import os
import subprocess
from pathlib import Path

import pytest

TRAIN = """\
import torch
from model import double
double(torch.ones(2, 3))
"""
PLAIN = "def double(x):\n    return 2 * x\n"
HINT = 'Float[Tensor, "n features"]'
IMPORTS = "from jaxtyping import Float\nfrom torch import Tensor\n"
UNTIDY = (
    '#!/bin/python\n# coding: {}\n"""Café."""\nimport os ; import sys   # why\n\n\f\n'
    "def double( x ,   # é\n\ty = 1,\n ) :  # note \n\treturn 2 * \\\n\t\tx"
)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("cp1252", "\r\n")]
)
def test_every_other_byte_stays(annotate, encoding, newline):
    def saved(text):
        return text.replace("\n", newline).encode(encoding)

    text = UNTIDY.format(encoding.removesuffix("-sig"))
    expected = text.replace("why\n", f"why\n{IMPORTS}").replace("( x", f"( x: {HINT}")
    expected = saved(expected.replace(" ) :", f" ) -> {HINT} :"))
    status, _, err = annotate({"train.py": TRAIN, "model.py": saved(text)}, "--write")
    assert (status, Path("model.py").read_bytes()) == (0, expected)
    assert "F722" in err


def test_the_diff_applies_and_changes_nothing_by_itself(annotate):
    before = PLAIN.replace("\n", "\r\n", 1) + "\nx = 1"
    status, diff, _ = annotate({"train.py": TRAIN, "model.py": before.encode()})
    assert (status, Path("model.py").read_bytes()) == (0, before.encode())
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=diff.encode(), check=True)
    signed = before.replace("(x)", f"(x: {HINT}) -> {HINT}")
    assert Path("model.py").read_bytes().decode() == IMPORTS.replace("\n", "\r\n") + signed


def test_annotations_and_names_that_are_there_are_respected(annotate):
    model = """\
        import torch
        from shapesafe import Float as F
        Tensor = torch.FloatTensor
        def double(x: F[torch.Tensor, "rows features"], y, z: torch.Tensor):
            return (x @ y).T
        @torch.jit.script
        def scripted(x):
            return helper(x)
        def helper(x):
            return x
    """
    train = """\
        import torch, model
        model.scripted(model.double(torch.ones(2, 3), torch.ones(3, 4), torch.ones(5)))
    """
    _, diff, err = annotate({"train.py": train, "model.py": model})
    assert "1 annotation that only says `Tensor` will stay" in err
    assert [line for line in diff.splitlines()[2:] if line.startswith("+")] == [
        '+def double(x: F[torch.Tensor, "rows features"], '
        'y: F[torch.Tensor, "features y_features"], '
        'z: torch.Tensor) -> F[torch.Tensor, "y_features rows"]:'
    ]


def test_what_check_would_refuse_is_left_out_and_told(annotate, project):
    model = f"{PLAIN}def half(x):\n    return x / 2\n"
    other = "import torch\nfrom model import double\ndouble(torch.ones(2))\n"
    train = f"{TRAIN}from model import half\nhalf(torch.ones(2))\n"
    files = {"train.py": train, "model.py": model, "other.py": other}
    status, _, err = annotate(files, "--write")
    assert status == 0
    assert "model.py:1: double is not annotated, as `check` would say of other.py" in err
    assert PLAIN in Path("model.py").read_text()
    assert "def half(x: Float" in Path("model.py").read_text()
    assert project.run("check")[0] == 0


def test_an_interrupted_write_leaves_the_file_whole(annotate, monkeypatch):
    def interrupt(handle):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    assert annotate({"train.py": TRAIN, "model.py": PLAIN}, "--write")[0] == 130
    assert Path("model.py").read_text() == PLAIN
    assert sorted(os.listdir()) == [".shapesafe_cache", "model.py", "train.py"]


def test_only_and_links_and_modes(annotate, project):
    train = f"{TRAIN}def own(x):\n    return x\ntorch.jit.script(own)(torch.ones(1))\n"
    project.write({"shared/real.py": PLAIN, "train.py": train})
    Path("model.py").symlink_to("shared/real.py")
    Path("model.py").chmod(0o750)
    status, _, err = annotate({}, "--write")
    assert status == 2
    assert "train.py:6 uses TorchScript" in err
    assert annotate({}, "--write", "--only", "shared")[0] == 0
    assert Path("train.py").read_text() == train
    assert HINT in Path("shared/real.py").read_text()
    assert Path("model.py").is_symlink()
    assert Path("model.py").stat().st_mode & 0o777 == 0o750
    assert annotate({}, "--only", "missing")[0] == 2


def test_a_run_that_fails_annotates_nothing(annotate):
    status, out, err = annotate({"train.py": f"{TRAIN}undefined\n", "model.py": PLAIN}, "--write")
    assert (status, out, Path("model.py").read_text()) == (1, "", PLAIN)
    assert "train.py:4:1: error: NameError" in err


def test_a_run_that_is_cut_short_annotates_nothing(annotate):
    train = f"{TRAIN}import os\nos.kill(os.getpid(), 9)\n"
    status, _, err = annotate({"train.py": train, "model.py": PLAIN}, "--write")
    assert (status, Path("model.py").read_text()) == (2, PLAIN)
    assert "Raise --time" in err
