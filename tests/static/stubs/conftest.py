import textwrap

import pytest

from shapesafe.static.driver.checker import CheckOptions, check_files
from shapesafe.static.project.settings import ProjectSettings

IMPORTS = (
    "import torch; from torch import Tensor, nn; "
    "from typing import Literal, NamedTuple, overload, reveal_type; "
    "from shapesafe import CPU, CUDA, Bool, DeviceVar, Dim, DTypeVar, Float, Grad, Int, Int64, "
    "NoGrad, Shaped\n"
)


@pytest.fixture
def check(tmp_path):
    """Check a program with these stubs, by file name, and give the findings in order."""

    def run(program, stubs=(), imports=IMPORTS):
        folder, path = tmp_path / "shape_stubs", tmp_path / "model.py"
        for name, text in dict(stubs).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(imports + textwrap.dedent(text))
        path.write_text(imports + textwrap.dedent(program))
        outcome = check_files({path: ProjectSettings(tmp_path, stubs=(folder,))}, CheckOptions())
        assert not outcome.faults
        return list(outcome.findings)

    return run
