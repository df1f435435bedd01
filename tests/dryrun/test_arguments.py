"""Preflight takes what a plain training loop has: torch's optimizers, and a dict as the batch."""

import copy
from collections import UserDict

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import shapesafe as ss
from tests.dryrun.correct import LABELS, ROWS, Net


class Wrapping(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.base = torch.optim.Adam(self.param_groups)

    def step(self, closure=None):
        self.base.step()


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Adagrad, Wrapping])
@pytest.mark.parametrize("device", [None, "cuda"])
def test_a_torch_optimizer_is_stepped_as_a_copy(kind, device, unforked):
    model = nn.Linear(8, 8)
    optimizer = kind(model.parameters())
    inner = getattr(optimizer, "base", optimizer)
    torch.optim.lr_scheduler.StepLR(inner, 1)
    model(ROWS).sum().backward()
    optimizer.step()
    before = copy.deepcopy([model.state_dict(), inner.state_dict()["state"]])
    report = ss.preflight(model, ROWS, optimizer=optimizer, device=device)
    assert report.problems() == ""
    torch.testing.assert_close([model.state_dict(), inner.state_dict()["state"]], before)


def test_its_state_counts_as_memory():
    model = nn.Linear(8, 8)
    report = ss.preflight(model, ROWS, optimizer=torch.optim.Adam(model.parameters()))
    assert report.memory.optimizer >= 2 * report.memory.parameters


def test_state_that_no_longer_fits_fails_the_step(report_of):
    model = nn.Linear(8, 8)
    optimizer = torch.optim.Adam(model.parameters())
    model(ROWS).sum().backward()
    optimizer.step()
    (finding,) = report_of(model.double(), ROWS.double(), optimizer=optimizer).findings
    assert (finding.code, finding.message[:23]) == ("dtype", "in the optimizer's step")


def test_the_optimizer_of_another_model_is_an_error(report_of):
    optimizer = torch.optim.SGD(nn.Linear(8, 8).parameters())
    (finding,) = report_of(nn.Linear(8, 8), ROWS, optimizer=optimizer).findings
    assert (finding.severity, finding.code) == ("error", "parameters")


def test_one_that_needs_a_closure_is_not_stepped():
    model = nn.Linear(8, 8)
    assert ss.preflight(model, ROWS, optimizer=torch.optim.LBFGS(model.parameters())).findings == []


class Keyed(nn.Linear):
    def forward(self, features, labels):
        return F.cross_entropy(super().forward(features), labels)  # here


def test_a_dict_of_parameters_is_spread(only_finding):
    assert ss.preflight(Keyed(8, 4), {"labels": LABELS, "features": ROWS}).problems() == ""
    assert only_finding(Keyed(8, 2), {"labels": LABELS, "features": ROWS}).severity == "error"


def test_a_dict_that_forward_takes_whole_is_not():
    class Whole(nn.Linear):
        def forward(self, x):
            return super().forward(x["x"])

    assert ss.preflight(Whole(8, 4), {"x": ROWS}).problems() == ""
    assert ss.preflight(Whole(8, 4), {"x": ROWS, "y": LABELS}).problems() == ""


def test_a_key_that_is_no_parameter_is_named():
    with pytest.raises(ValueError, match="label'"):
        ss.preflight(Keyed(8, 4), {"features": ROWS, "label": LABELS})


@pytest.mark.parametrize("mapping", [dict, UserDict])
def test_any_mapping_is_moved_and_spread_also_into_keywords_that_are_gathered(mapping, unforked):
    class Gathering(nn.Linear):
        def forward(self, **batch):
            return super().forward(batch["x"])

    assert ss.preflight(Gathering(8, 8), mapping(x=ROWS), device="cuda").problems() == ""


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: self.fc(x) * float(ROWS.numpy().size),
        lambda self, x: self.fc(x) + (ROWS + torch.ones(8)).mean(0).to(x.device),
        lambda self, x: self.fc(x) + ROWS.mean(0),
    ],
)
def test_an_input_that_is_also_a_global_may_be_on_either_device_as_that(forward, unforked):
    assert ss.preflight(Net(forward, fc=nn.Linear(8, 8)), ROWS, device="cuda").problems() == ""
