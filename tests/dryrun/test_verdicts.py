"""Preflight says what a GPU would do."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import shapesafe as ss


def test_module_that_moves_its_own_tensors():
    """A module's own _apply is honoured, as torchmetrics and Lightning need."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.offset = nn.Linear(4, 3), torch.ones(3)

        def _apply(self, fn, recurse=True):
            self.offset = fn(self.offset)
            return super()._apply(fn, recurse)

        def forward(self, x):
            return self.layer(x) + self.offset

    assert ss.preflight(Net(), torch.ones(5, 4), device="cuda").status == "passed"


def test_guess_that_trips_a_validation_hides_nothing():
    """The bug after a check on made-up values is still found."""

    def loss(model, x):
        logits = model(x)
        if len(logits.argmax(1).unique()) > 3:
            raise ValueError("too many classes")
        return (logits @ torch.ones(5, 1)).sum()

    with pytest.raises(ss.PreflightError):
        ss.preflight(nn.Linear(4, 3), torch.ones(8, 4), loss=loss)


def test_labels_out_of_range_in_a_large_mask():
    """A mask of 0 and 255 for two classes is found at any size."""
    x, y = torch.ones(4, 1, 640, 960), torch.randint(2, (4, 640, 960)) * 255
    with pytest.raises(ss.PreflightError):
        ss.preflight(nn.Conv2d(1, 2, 1), x, y, loss=lambda m, x, y: F.cross_entropy(m(x), y))


def test_write_to_overlapping_memory():
    """Preflight fails an in-place write whose source overlaps its target, as torch does."""

    class Shift(nn.Linear):
        def forward(self, x):
            hidden = super().forward(x).clone()
            hidden[1:] += hidden[:-1]
            return hidden

    with pytest.raises(RuntimeError, match="memory location"):
        Shift(4, 4)(torch.ones(5, 4))
    with pytest.raises(ss.PreflightError):
        ss.preflight(Shift(4, 4), torch.ones(5, 4))


def test_cpu_generator_on_cuda():
    """Preflight for CUDA fails a draw on the GPU from a generator of the CPU."""
    generator = torch.Generator()

    class Noisy(nn.Linear):
        def forward(self, x):
            return super().forward(x + torch.randn(x.shape, generator=generator, device=x.device))

    assert ss.preflight(Noisy(4, 4), torch.ones(5, 4)).status == "passed"
    with pytest.raises(ss.PreflightError, match="generator"):
        ss.preflight(Noisy(4, 4), torch.ones(5, 4), device="cuda")
