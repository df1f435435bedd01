"""Syntax and semantics that Python 3.11 lacks, in all three checks."""

import runpy
import sys

import pytest
import torch

import shapesafe as ss
from tests.static.harness import analyse, write

ALIASES = """
    from jaxtyping import Float
    from torch import Tensor

    type Rows = Float[Tensor, "batch 4"]
"""
USER = """
    import shapesafe as ss
    from aliases import Rows

    type Result = Rows | None

    @ss.checked
    def halve[T](x: Rows, other: T) -> Result:
        return x[:, :2]
"""
DEFERRED = """
    from typing import TYPE_CHECKING

    from jaxtyping import Float
    from torch import Tensor, nn

    if TYPE_CHECKING:
        from decimal import Decimal

    def build(scale: Decimal | None = None):
        return nn.Linear(3, 1)

    def loss(model, x: Float[Tensor, "batch 3"], scale: Decimal | None = None):
        return model(x).sum()
"""


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the type statement")
def test_a_type_statement_is_an_annotation(tmp_path, monkeypatch):
    _, user = write(tmp_path, {"aliases.py": ALIASES, "user.py": USER})
    assert [(finding.line, finding.code) for finding in analyse(user).findings] == [(9, "shape")]
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ss.TensorTypeError, match="size 2 on axis 1"):
        runpy.run_path(user)["halve"](torch.ones(2, 4), 1)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs deferred annotations")
def test_a_name_that_only_mypy_imports_stops_nothing(tmp_path):
    [path] = write(tmp_path, {"deferred.py": DEFERRED})
    names = runpy.run_path(str(path))
    build, loss = names["build"], names["loss"]
    assert ss.preflight(build, loss=loss).status == "passed"
    with pytest.raises(ss.PreflightError, match="x has size 5"):
        ss.preflight(build, torch.ones(2, 5), loss=loss)
    run = ss.train(build(), ss.SGD(), loss=loss, data=(torch.ones(4, 3),), steps=1, progress=False)
    assert run.step == 1
