"""No false alarm, and nothing left undecided, on programs that run for real."""

import io

import pytest
import torch
from torch import nn
from torch.nn.attention.flex_attention import flex_attention

import shapesafe as ss
from tests.dryrun.correct import CASES, ROWS, SEQUENCES, Net

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("unforked")]


@pytest.mark.parametrize("name", CASES)
def test_a_model_that_runs_for_real_passes(name):
    build, inputs = CASES[name]
    with torch.compiler.set_stance("force_eager"):
        build()(*inputs)
    assert ss.preflight(build(), *inputs, optimizer=ss.AdamW()).problems() == ""


@pytest.mark.parametrize("name", CASES)
def test_its_factory_passes_on_cuda_under_autocast(name):
    build, inputs = CASES[name]
    report = ss.preflight(build, *inputs, device="cuda", autocast=torch.bfloat16)
    assert report.problems() == ""


def test_an_exported_model_has_no_modes_to_switch():
    model = torch.export.export(nn.Linear(8, 4), (ROWS,)).module()
    assert ss.preflight(model, ROWS, device="cuda").problems() == ""


def test_what_torch_refuses_only_on_the_cpu_is_no_error_on_cuda(report_of):
    def forward(self, x):
        heads = self.fc(x)[:, None]
        return flex_attention(heads, heads, heads)

    model = Net(forward, fc=nn.Linear(8, 16))
    assert report_of(model, SEQUENCES, device="cuda").status == "inconclusive"


def test_a_loss_that_calls_other_methods_need_not_work_in_eval_mode():
    def encode(self, x):
        return (self.fc(x), x) if self.training else self.fc(x)

    def loss(model, x):
        main, extra = model.forward(x)
        return (main + extra).sum()

    assert ss.preflight(Net(encode, fc=nn.Linear(8, 8)), ROWS, loss=loss).problems() == ""


def test_a_leading_axis_may_be_time_over_which_a_loop_takes_no_turn():
    def loss(model, x):
        steps = torch.zeros_like(x)
        for time in range(1, len(x)):
            steps[time] = model(x[time])
        return steps.sum()

    assert ss.preflight(nn.Linear(8, 8), SEQUENCES, loss=loss).problems() == ""


def test_anomaly_detection_has_no_values_to_look_at():
    with torch.autograd.detect_anomaly():
        assert ss.preflight(nn.Linear(8, 8), ROWS).problems() == ""
        assert torch.is_anomaly_enabled()


def test_the_cpu_converts_the_bias_of_a_transposed_convolution(report_of):
    model, x = nn.ConvTranspose2d(1, 1, 3).double(), torch.ones(2, 1, 4, 4).double()
    model.bias = nn.Parameter(torch.ones(1))
    model(x).sum().backward()
    assert ss.preflight(model, x).problems() == ""
    assert report_of(model, x, device="cuda").findings[0].code == "dtype"


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(("location", "assign"), [("cpu", False), ("cpu", True), ("cuda", True)])
def test_a_factory_may_load_weights(location, assign, zipped):
    file = io.BytesIO()
    torch.save(nn.Linear(8, 8).state_dict(), file, _use_new_zipfile_serialization=zipped)

    def build():
        file.seek(0)
        model, weights = nn.Linear(8, 8), torch.load(file, location, weights_only=True)
        assert weights["bias"].device.type == location
        model.load_state_dict(weights, assign=assign)
        return model.double()

    assert ss.preflight(build, ROWS.double(), device="cuda").problems() == ""
