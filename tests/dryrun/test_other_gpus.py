"""Preflight for Apple's and Intel's GPUs, where they differ from CUDA."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import shapesafe as ss

X = torch.ones(2, 4)


class Then(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.layer, self.step = nn.Linear(4, 4), step

    def forward(self, x):
        return self.step(self.layer(x))


def usual_choice(y):
    kinds = {"cuda": torch.cuda, "mps": torch.backends.mps, "xpu": torch.xpu}
    [kind] = [kind for kind, module in kinds.items() if module.is_available()]
    assert y.type() == f"torch.{kind}.FloatTensor"
    assert (y.is_cuda, y.is_mps, y.is_xpu) == tuple(kind == each for each in kinds)
    getattr(torch, kind).synchronize()
    return y + torch.ones(4, device=kind)


def own_autocast(y):
    with torch.autocast(y.device.type, torch.float16):
        return y.half() @ y.T


@pytest.mark.parametrize("device", ["cuda", "mps", "xpu"])
@pytest.mark.parametrize("step", [usual_choice, own_autocast])
def test_code_written_for_any_gpu_passes(step, device):
    assert ss.preflight(Then(step), X, device=device).status == "passed"


@pytest.mark.parametrize(
    "step",
    [
        lambda y: F.binary_cross_entropy(y.float().sigmoid(), torch.ones_like(y).float()),
        lambda y: y.sum() + (y.long() @ y.long().T).sum(),
    ],
)
def test_what_only_cuda_refuses_passes_on_mps(step):
    with pytest.raises(ss.PreflightError):
        ss.preflight(Then(step), X, device="cuda", autocast=torch.float16)
    assert ss.preflight(Then(step), X, device="mps", autocast=torch.float16).status == "passed"


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (Then(lambda y: y.double()), X),
        (Then(lambda y: y + torch.from_numpy(np.ones(4)).to(y.device)), X),
        (Then(lambda y: y + torch.zeros(4, dtype=torch.float64, device=y.device)), X),
        (nn.Linear(4, 4).double(), X.double()),
    ],
)
def test_mps_has_no_float64(model, x):
    assert ss.preflight(model, x, device="cuda").status == "passed"
    with pytest.raises(ss.PreflightError, match=r"float64 on mps.*\[dtype\]"):
        ss.preflight(model, x, device="mps")


@pytest.mark.parametrize(
    "step",
    [
        lambda y: y.cpu().double().sum().float().to(y.device),
        lambda y: y * torch.tensor(2.0, dtype=torch.float64),
    ],
)
def test_float64_on_the_cpu_is_allowed_beside_mps(step):
    assert ss.preflight(Then(step), X, device="mps").status == "passed"
