"""The import hook's `tensors_only`."""

import importlib
import sys

import numpy as np
import pytest
from torch import ones

from shapesafe import TensorTypeError, install_import_hook

SOURCE = """
from dataclasses import dataclass
from torch import Tensor
from shapesafe import Dim, Float

def repeat(x: Float[Tensor, "n"], n: Dim, times: int) -> tuple[Float[Tensor, "n"], int]:
    return x * times, times

def scale(x: Tensor, by: Float[Tensor, ""] | int, mask: Float[Tensor, "3"] | None = None) -> str:
    return 1

@dataclass
class Record:
    x: Float[Tensor, "3"]
    label: int
"""
ONE = np.int64(1)


@pytest.fixture
def load(tmp_path, monkeypatch):
    (tmp_path / "loose.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def load(**options):
        with install_import_hook("loose", **options):
            importlib.import_module("loose")
        return sys.modules.pop("loose")

    return load


def test_other_values_pass_only_with_it_and_each_mode_has_its_own_bytecode(load):
    for _ in range(2):
        assert load(tensors_only=True).repeat(ones(3), 3, ONE)[1] == 1
        with pytest.raises(TensorTypeError, match="times"):
            load().repeat(ones(3), 3, ONE)
    loose = load(tensors_only=True)
    assert loose.scale(ones(3), ONE) == 1
    assert loose.Record(ones(3), ONE).label == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda loose: loose.repeat(ones(3), 4, 1),
        lambda loose: loose.scale(np.ones(3), 1),
        lambda loose: loose.scale(ones(3), ones(3)),
        lambda loose: loose.scale(ones(3), 1, np.ones(3)),
        lambda loose: loose.Record(ones(4), 1),
    ],
)
def test_tensors_are_still_checked(load, call):
    with pytest.raises(TensorTypeError):
        call(load(tensors_only=True))
