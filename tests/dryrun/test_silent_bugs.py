"""Mistakes that torch runs without a word."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import shapesafe as ss
from tests.dryrun.correct import LABELS, ROWS, Net

pytestmark = pytest.mark.usefixtures("unforked")

TARGETS = torch.randn(4)

# fmt: off
BROADCASTS = [
    lambda m, x, y: (m(x) - y).square().mean(),  # here
    lambda m, x, y: (y - m(x)).abs().sum(1).mean(),  # here
    lambda m, x, y: F.mse_loss(m(x), y),  # here
    lambda m, x, y: nn.L1Loss()(m(x), y),  # here
    lambda m, x, y: F.smooth_l1_loss(m(x), x),  # here
    lambda m, x, y: (m(x)[:, 0] - y.unsqueeze(1)).pow(2).mean(),  # here
    lambda m, x, y: -torch.min(m(x).exp() * y, m(x).clamp(0, 1) * y[:, None]).mean(),  # here
    lambda m, x, y: (m(x) - (y + 0.9 * m(x).detach())).pow(2).mean(),  # here
    lambda m, x, y: torch.where(y > 0, m(x), 0).mean(),  # here
]
CUTS = [
    lambda m, x, y: F.mse_loss(m(x).detach()[:, 0], y),  # here
    lambda m, x, y: (m(x).argmax(1) == y).float().mean(),  # here
    lambda m, x, y: torch.tensor(m(x).sum().item()),  # here
    lambda m, x, y: torch.tensor([m(x).sum(), m(x).mean()], requires_grad=True).sum(),  # here
    lambda m, x, y: m(x).sum().data.requires_grad_(),  # here
    lambda m, x, y: m(x).sum().item(),  # here
]
# fmt: on


@pytest.mark.parametrize("loss", BROADCASTS)
def test_a_broadcast_into_the_loss_is_a_warning(only_finding, loss):
    finding = only_finding(nn.Linear(8, 1), ROWS, TARGETS, loss=loss)
    assert (finding.severity, finding.code) == ("warning", "broadcast")


def test_sizes_that_agree_by_chance_are_no_broadcast():
    def loss(model, x):
        return (model(x) * torch.arange(4.0)).mean()

    assert ss.preflight(nn.Linear(8, 1), ROWS, loss=loss).findings == []


def test_strict_makes_a_warning_fail():
    with pytest.raises(ss.PreflightError, match="broadcasts") as info:
        ss.preflight(nn.Linear(8, 1), ROWS, TARGETS, loss=BROADCASTS[0], strict=True)
    assert info.value.report.status == "failed"


@pytest.mark.parametrize("loss", CUTS)
def test_a_loss_cut_off_from_the_graph_is_an_error(only_finding, loss):
    finding = only_finding(nn.Linear(8, 1), ROWS, TARGETS, loss=loss)
    assert (finding.severity, finding.code) == ("error", "grad")


def test_a_loss_must_be_a_scalar(only_finding):
    def loss(model, x, y):
        return F.cross_entropy(model(x), y, reduction="none")  # here

    assert "must be a scalar" in only_finding(nn.Linear(8, 4), ROWS, LABELS, loss=loss).message


class Hiding(nn.Module):
    def __init__(self, make, use):
        super().__init__()
        self.fc, self.use = nn.Linear(8, 8), use
        self.extra = make()  # here

    def forward(self, x):
        return self.use(self.extra, self.fc(x))


@pytest.mark.parametrize("device", [None, "cuda"])
@pytest.mark.parametrize("from_factory", [False, True])
@pytest.mark.parametrize(
    ("make", "use", "advice"),
    [
        (lambda: [nn.Linear(8, 8)], lambda extra, x: extra[0](x), "nn.ModuleList"),
        (lambda: {"a": nn.LayerNorm(8)}, lambda extra, x: extra["a"](x), "nn.ModuleDict"),
        (lambda: [nn.Parameter(torch.ones(8))], lambda extra, x: x + extra[0], "nn.ParameterList"),
        (lambda: torch.ones(8, requires_grad=True), torch.mul, "nn.Parameter"),
        (lambda: nn.Parameter(torch.ones(8)) * 0.1, torch.mul, "nn.Parameter"),
        (lambda: nn.Parameter(torch.ones(8)) * 0.1, lambda e, x: x * e.exp(), "nn.Parameter"),
    ],
)
def test_unregistered_trainable_tensors(only_finding, make, use, advice, device, from_factory):
    model = (lambda: Hiding(make, use)) if from_factory else Hiding(make, use)
    finding = only_finding(model, ROWS, device=device)
    assert (finding.severity, finding.code) == ("error", "parameters")
    assert advice in finding.details[-1]


def test_a_list_of_registered_layers_is_fine():
    model = Hiding(list, lambda extra, x: extra[0](x))
    model.extra.append(model.fc)
    assert ss.preflight(model, ROWS, device="cuda").findings == []


def test_parameters_that_the_loss_never_reaches(only_finding):
    model = Hiding(lambda: nn.Linear(8, 8), lambda extra, x: x)
    finding = only_finding(model, ROWS)
    assert finding.severity == "warning"
    assert "never reaches extra.weight, extra.bias" in finding.message


@pytest.mark.parametrize("cut", [torch.Tensor.detach, torch.tensor])
def test_the_line_that_cuts_some_parameters_off_is_blamed(only_finding, cut):
    def forward(self, x):
        features = self.body(x)
        return self.head(cut(features))  # here

    finding = only_finding(Net(forward, body=nn.Linear(8, 8), head=nn.Linear(8, 2)), ROWS)
    assert "never reaches body.weight, body.bias" in finding.message


def test_frozen_parameters_and_another_optimizers_need_no_gradient():
    model = Hiding(lambda: nn.Linear(8, 8), lambda extra, x: x)
    state = ss.adopt(torch.optim.NAdam(model.fc.parameters()), model)
    assert ss.preflight(model, ROWS, optimizer=state).findings == []
    model.extra.requires_grad_(False)
    assert ss.preflight(model, ROWS).findings == []


def test_a_layer_made_in_forward(only_finding):
    def forward(self, x):
        head = nn.Linear(8, 2).to(x.device)  # here
        return head(self.fc(x))

    finding = only_finding(Net(forward, fc=nn.Linear(8, 8)), ROWS, device="cuda")
    assert (finding.severity, finding.code) == ("warning", "parameters")


class WarmsUp(nn.Module):
    def __init__(self):
        super().__init__()
        self.step, self.fc, self.late = 0, nn.Linear(8, 8), nn.Linear(8, 8)
        self.forgotten = nn.Linear(8, 8)  # here

    def forward(self, x):
        self.step += 1
        return self.late(self.fc(x)) if self.step > 1000 else self.fc(x)


def test_a_layer_that_waits_for_a_warm_up_is_not_called_unreached(only_finding):
    assert "reaches forgotten.weight, forgotten.bias, so" in only_finding(WarmsUp, ROWS).message
