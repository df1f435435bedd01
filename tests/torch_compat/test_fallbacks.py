"""What stands in for the parts that a version of torch lacks. Each runs on every version."""

import pytest
import torch
from torch import nn
from torch.distributed._composable import checkpoint as composable_checkpoint
from torch.utils.checkpoint import checkpoint

import shapesafe as ss
from shapesafe.spec.errors import UnsupportedTorchError
from shapesafe.torch_compat import autograd, optimizers, probes


def test_what_is_there_is_found():
    assert probes.require("torch.nn.functional.relu", "ReLU") is nn.functional.relu
    assert probes.function("torch.relu", "ReLU") is torch.relu


@pytest.mark.parametrize("path", ["torch._C._absent", "torch.absent.name"])
def test_only_the_use_of_what_is_missing_fails_and_says_why(path):
    assert probes.find(path) is None
    missing = probes.function(path, "Time travel")
    with pytest.raises(UnsupportedTorchError, match=f"Time travel needs {path}, which torch"):
        missing(1)


class Checkpointed(nn.Linear):
    def __call__(self, x):
        return checkpoint(super().__call__, x, use_reentrant=False)


@pytest.mark.parametrize("by_stack", [False, True])
def test_a_checkpoint_is_recognised_with_or_without_its_hooks(by_stack, monkeypatch):
    if by_stack:
        monkeypatch.setattr(autograd, "_top_hooks", None)
    x, tensors = torch.ones(2), ss.to_dependent(nn.Sequential(nn.Linear(2, 2)))
    plain = nn.Sequential(nn.Linear(2, 2))
    with torch.autograd.graph.save_on_cpu():
        assert ss.call_with(plain, tensors, x).requires_grad
    assert checkpoint(ss.call_with, plain, tensors, x, use_reentrant=False).requires_grad
    for layer in Checkpointed(2, 2), composable_checkpoint(nn.Linear(2, 2)):
        with pytest.raises(ss.TensorTypeError, match="under activation checkpointing"):
            ss.call_with(nn.Sequential(layer), tensors, x)


def test_an_adam_that_cannot_decouple_its_decay_refuses_to(monkeypatch):
    monkeypatch.setattr(optimizers, "_ADAM_DECOUPLES", False)
    model = nn.Linear(2, 2)
    state = ss.init_optimizer(ss.Adam(), model)
    saved = state.state_dict()
    saved["param_groups"][0]["decoupled_weight_decay"] = True
    for attempt in (
        lambda: ss.init_optimizer(ss.Adam(decoupled_weight_decay=True), model),
        lambda: ss.init_optimizer(
            ss.Adam(), model, [ss.Group("bias", decoupled_weight_decay=True)]
        ),
        lambda: state.load_state_dict(saved),
    ):
        with pytest.raises(UnsupportedTorchError, match="Use AdamW"):
            attempt()
