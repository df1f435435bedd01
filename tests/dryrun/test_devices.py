"""What the user's code sees of a GPU that is not there."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import shapesafe as ss
from tests.dryrun.correct import LABELS, ROWS, Net

pytestmark = pytest.mark.usefixtures("unforked")

FALLBACK = torch.device("cpu")  # What `"cuda" if torch.cuda.is_available() else "cpu"` gave.


def net(function):
    return Net(function, fc=nn.Linear(8, 8))


@pytest.mark.parametrize(("device", "index"), [("cuda", 0), (torch.device("cuda:1"), 1)])
def test_user_code_sees_the_device(device, index):
    def forward(self, x):
        with torch.cuda.device(x.device):
            made = torch.ones(1).cuda(), torch.tensor([1], device="cuda")
        seen = {(t.device, t.is_cuda, t.get_device()) for t in (x, self.fc.weight, *made)}
        assert seen == {(torch.device("cuda", index), True, index)}
        assert torch.cuda.is_available() and x.type() == "torch.cuda.FloatTensor"
        return self.fc(x)

    assert ss.preflight(net(forward), ROWS, device=device).problems() == ""


@pytest.mark.parametrize(
    ("device", "expected"),
    [("cuda", [torch.bfloat16, torch.float32]), ("cpu", [torch.bfloat16, torch.bfloat16])],
)
def test_autocast_follows_the_devices_own_lists(device, expected):
    def forward(self, x):
        assert [self.fc(x).dtype, self.fc(x).softmax(1).dtype] == expected
        return self.fc(x)

    assert ss.preflight(net(forward), ROWS, device=device, autocast=torch.bfloat16).problems() == ""


def test_the_users_own_autocast_works():
    def forward(self, x):
        with torch.autocast("cuda", torch.bfloat16):
            assert self.fc(x).dtype == torch.bfloat16
            with torch.autocast(x.device.type, enabled=False):
                assert self.fc(x).dtype == torch.float32
            return self.fc(x)

    assert ss.preflight(net(forward), ROWS, device="cuda").findings == []


def test_the_usual_calls_into_cuda_are_answered():
    def forward(self, x):
        start, end, side = torch.cuda.Event(), torch.cuda.Event(), torch.cuda.Stream()
        torch.cuda.reset_peak_memory_stats()
        start.record()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side), torch.cuda.device(x.device), torch.cuda.nvtx.range("fc"):
            y = self.fc(x) + torch.ones(8, device=torch.accelerator.current_accelerator())
        with torch.random.fork_rng([x.device]):
            y = y + torch.cuda.FloatTensor(np.ones(8)) + torch.ones(8).type(torch.cuda.FloatTensor)
        end.record()
        torch.accelerator.synchronize()
        assert isinstance(y, torch.cuda.FloatTensor) and not isinstance(y, torch.cuda.LongTensor)
        assert torch.version.cuda.split(".") and torch.backends.cudnn.version() > 7000
        return y

    def members():
        return torch.cuda.Event, torch.cuda.FloatTensor, torch.version.cuda, type(torch.cuda)

    before = members()
    assert ss.preflight(net(forward), ROWS, device="cuda").problems() == ""
    assert members() == before


def test_data_goes_to_the_default_device():
    def forward(self, x):
        with torch.device("cuda"):
            return self.fc(x) + torch.tensor([1.0]) + torch.as_tensor([1.0])

    assert ss.preflight(net(forward), ROWS, device="cuda").problems() == ""


def test_the_tensor_on_the_cpu_is_shown_among_many_tensors(only_finding):
    def forward(self, x):
        return self.attend(x, x, x, attn_mask=torch.zeros(4, 4))  # here

    finding = only_finding(Net(forward, attend=nn.MultiheadAttention(8, 2)), ROWS, device="cuda")
    assert "float32[4, 4] on cpu" in finding.message.replace("batch", "4")


def test_a_factory_may_move_its_model():
    def build():
        return nn.LSTM(8, 4).to("cuda" if torch.cuda.is_available() else "cpu").half().float()

    assert ss.preflight(build, ROWS, device="cuda").findings == []


def test_with_no_device_tensors_stay_where_they_are(report_of):
    report = report_of(lambda: nn.Linear(8, 8).cuda(), ROWS)
    assert (report.device, report.findings[0].code) == ("cuda", "device")


def test_a_model_on_the_meta_device_counts_as_placed():
    assert ss.preflight(nn.Linear(8, 8, device="meta"), ROWS, device="cuda").findings == []


def test_what_the_loss_brings_counts_as_on_the_device():
    teacher, weights = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)), torch.ones(8)

    def loss(model, x, y):
        logits = model(x, weights)
        return F.cross_entropy(logits, y, weights) + F.mse_loss(logits, teacher(x))

    model = net(lambda self, x, scale: self.fc(x) * scale)
    assert ss.preflight(model, ROWS, LABELS, loss=loss, device="cuda").findings == []
    assert teacher[0].weight.grad is None
    assert teacher[1].num_batches_tracked == 0


def test_a_device_variable_that_fell_back_to_the_cpu_is_a_warning(only_finding):
    def forward(self, x):
        return self.fc(x) + torch.ones(8).to(FALLBACK)  # here

    finding = only_finding(net(forward), ROWS, device="cuda")
    assert (finding.severity, finding.code) == ("warning", "device")


@pytest.mark.parametrize("from_factory", [False, True])
def test_so_is_an_attribute_that_was_sent_there(only_finding, from_factory):
    class Model(nn.Linear):
        def __init__(self, device=FALLBACK):
            super().__init__(8, 8)
            self.shift = torch.ones(8).to(device)  # here

        def forward(self, x):
            return super().forward(x) + self.shift

    finding = only_finding(Model if from_factory else Model(), ROWS, device="cuda")
    assert (finding.severity, finding.code) == ("warning", "device")


@pytest.mark.gpu
def test_a_model_that_is_on_a_gpu_is_checked_there(report_of):
    model = net(lambda self, x: self.fc(x) + torch.ones(8)).cuda()
    used, state = torch.cuda.memory_allocated(), torch.cuda.get_rng_state()
    assert report_of(model, ROWS.cuda()).findings[0].code == "device"
    assert torch.cuda.memory_allocated() == used
    assert torch.equal(torch.cuda.get_rng_state(), state)


def test_a_factory_may_load_its_weights_in_a_pool_of_threads():
    def build():
        model = nn.Linear(8, 8)
        with ThreadPoolExecutor(2) as pool:
            moved = pool.map(lambda p: nn.Parameter(p.to(torch.device(0))), model.parameters())
            model.weight, model.bias = moved
        return model

    assert ss.preflight(build, ROWS, device="cuda").problems() == ""
