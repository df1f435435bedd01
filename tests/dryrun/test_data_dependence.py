"""What cannot be decided is inconclusive: never a pass, never an error."""

import math
import operator
import os
import pdb
import random
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import shapesafe as ss
from tests.dryrun.correct import ROWS, Net

pytestmark = pytest.mark.usefixtures("unforked")


def net(function):
    return Net(function, fc=nn.Linear(8, 8))


# fmt: off
UNDECIDABLE = [
    lambda m, x: m.fc(x if x.sum() > 0 else x.T),  # here
    lambda m, x: m.fc(x.T if x.sum() > 0 else x),  # here
    lambda m, x: m.fc(x.T if x.sum().item() * 2 > 5 else x),  # here
    lambda m, x: m.fc(x.T if float(x.sum()) > 5 else x),  # here
    lambda m, x: m.fc(x.T if int(x.sum()) == 5 else x),  # here
    lambda m, x: m.fc(x[x > 0].view(4, 8)),  # here
    lambda m, x: m.fc(x[:, : x.argmax().item()]),  # here
    lambda m, x: m.fc(torch.from_numpy(x.numpy())),  # here
    lambda m, x: m.fc(x) * sum([not (a := x.sum()), not a, not a, not a, not a]),  # here
    lambda m, x: m.fc(x) * [1.0][int(x.sigmoid().mean().item())],  # here
    lambda m, x: m.fc(x) * [1.0][math.floor(x.sigmoid().mean().item())],  # here
    lambda m, x: m.fc(x) * math.log(1 - x.sigmoid().mean().item()),  # here
    lambda m, x: F.dropout(m.fc(x), 1.5 * x.sigmoid().mean().item()),  # here
    lambda m, x: m.fc(torch.arange(x.max().item())),  # here
    # These need what only the job has, or real memory.
    lambda m, x: m.fc(x) / torch.distributed.get_world_size(),  # here
    lambda m, x: m.fc(x) * int(os.environ["SHAPESAFE_TESTS_RANK"]),  # here
    lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (m.fc(x),)),  # here
    lambda m, x: m.fc(torch.from_dlpack(torch.utils.dlpack.to_dlpack(x))),  # here
    lambda m, x: m.fc(x) * operator.methodcaller("data_ptr")(x),  # here
]
# fmt: on


@pytest.mark.parametrize("function", UNDECIDABLE)
def test_it_says_where_it_cannot_decide(only_finding, function):
    finding = only_finding(net(function), ROWS)
    assert (finding.severity, finding.code) == ("warning", "inconclusive")


def test_inconclusive_raises_only_when_strict():
    assert ss.preflight(net(UNDECIDABLE[0]), ROWS).status == "inconclusive"
    with pytest.raises(ss.PreflightError) as info:
        ss.preflight(net(UNDECIDABLE[0]), ROWS, strict=True)
    assert info.value.report.status == "inconclusive"


def test_a_fault_on_every_path_is_an_error(only_finding):
    def forward(self, x):
        assert x.isfinite().all()
        self.mean = x.mean().item()
        x = x[x[:, 0] > 0] if x.sum() > 0 else -x
        return self.fc(x[:, 1:])  # here

    assert only_finding(net(forward), ROWS).severity == "error"


def test_a_fault_that_a_random_draw_can_reach_is_an_error(only_finding):
    def forward(self, x):
        return self.fc(x.T if self.training and torch.rand(1) < 0.1 else x)  # here

    assert only_finding(net(forward), ROWS).severity == "error"


def test_catching_the_exception_does_not_make_a_pass(report_of):
    def forward(self, x):
        try:
            return self.fc(x).T @ torch.from_numpy(x.numpy())
        except Exception:
            return self.fc(x)

    assert report_of(net(forward), ROWS).status == "inconclusive"


def test_an_expert_that_the_guesses_never_chose_is_unchecked(only_finding):
    def forward(self, x):
        return self.experts[x.sum(0)[:4].argmax().item()](x)  # here

    experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(4))
    assert only_finding(Net(forward, experts=experts), ROWS).code == "inconclusive"


def test_an_operator_with_no_fake_form_is_not_run(only_finding):
    @torch.library.custom_op("shapesafe_tests::opaque", mutates_args=())
    def opaque(x: torch.Tensor) -> torch.Tensor:
        raise AssertionError("it was run")

    def forward(self, x):
        return self.fc(opaque(x))  # here

    assert only_finding(net(forward), ROWS).code == "inconclusive"


DRAWS = [lambda: torch.rand(()), lambda: random.random(), lambda: np.random.rand()]


@pytest.mark.parametrize("draw", DRAWS)
def test_a_branch_that_is_seldom_drawn_is_run(only_finding, draw):
    def forward(self, x):
        return self.fc(x[:, 1:] if draw() < 0.001 else x)  # here

    assert only_finding(Net(forward, fc=nn.Linear(8, 8)), ROWS).severity == "error"


@pytest.mark.parametrize("draw", DRAWS)
def test_layer_drop_is_not_taken_to_drop_every_layer(report_of, draw):
    def forward(self, x):
        for layer in self.layers:
            x = x if draw() < 0.1 else layer(x)
        return x

    model = Net(forward, layers=nn.ModuleList(nn.Linear(8, 8) for _ in range(6)))
    assert report_of(model, ROWS).problems() == ""


@pytest.mark.parametrize("way", ["sys.exit", "exit", "debugger"])
def test_a_guess_neither_ends_the_process_nor_opens_a_debugger(way):
    def forward(self, x):
        if x.isnan().any():
            {"sys.exit": sys.exit, "exit": exit, "debugger": pdb.Pdb().set_trace}[way]()
        return self.fc(x)

    assert ss.preflight(net(forward), ROWS).problems() == ""


def test_an_exit_that_is_certain_is_an_error(only_finding):
    def forward(self, x):
        sys.exit("no")  # here

    finding = only_finding(net(forward), ROWS)
    assert (finding.severity, finding.message[:26]) == ("error", "sys.exit stops the program")


def few_classes(self, x):
    logits = self.fc(x)
    if len(logits.argmax(1).unique()) > 2:
        raise ValueError("too many classes")
    return logits


def finite(self, x):
    is_finite = bool(x.isfinite().all())
    # However far the refusal is from the test,
    # and however
    # many
    # lines
    # lie
    # between.
    assert is_finite
    return self.fc(x)


def described(self, x):
    if x.min() < 0:
        raise ValueError(f"down to {x.min()}: {x.numpy()}")
    return self.fc(x)


@pytest.mark.parametrize("validated", [few_classes, finite, described])
def test_a_guess_that_a_validation_refuses_hides_nothing(only_finding, validated):
    assert ss.preflight(net(validated), ROWS).problems() == ""
    faulty = net(lambda m, x: validated(m, x) @ torch.ones(5, 1))  # here
    assert only_finding(faulty, ROWS).severity == "error"


def test_a_small_guess_proves_nothing_about_the_guessed_size(report_of):
    def forward(self, x):
        kept = self.fc(x)[x[:, 0] > 0]
        assert len(kept) < 2
        return kept.view(0, 8)

    assert report_of(net(forward), ROWS).status == "inconclusive"
