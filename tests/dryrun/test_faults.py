"""Errors: each is one that real torch raises too, or one of CUDA's rules."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence

import shapesafe as ss
from tests.dryrun.correct import IMAGES, LABELS, ROWS, SEQUENCES, Net

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("unforked")]


def net(function):
    return Net(function, fc=nn.Linear(8, 8), table=nn.Embedding(4, 8), scale=torch.ones(8))


BCE = F.binary_cross_entropy_with_logits
LOWEST = torch.finfo(torch.float32).min
# fmt: off
ON_ANY_DEVICE = [
    ("shape", "expects 8 features, got 4", lambda m, x, y: m.fc(x.T)),  # here
    ("shape", "`+` cannot broadcast [batch, 8] with [batch]", lambda m, x, y: m.fc(x) + y),  # here
    ("shape", "view size", lambda m, x, y: m.fc(x).T.view(-1)),  # here
    ("shape", "only along dim 0", lambda m, x, y: torch.cat([m.fc(x), x[:, 1:]])),  # here
    ("shape", "mask of shape", lambda m, x, y: m.fc(x)[x.T > 0]),  # here
    ("shape", "one truth value", lambda m, x, y: m.fc(x) if x > 0 else x),  # here
    ("shape", "has 4 rows", lambda m, x, y: m.table(y + 1)),  # here
    ("shape", "has 3 classes", lambda m, x, y: F.cross_entropy(m.fc(x)[:, :3], y)),  # here
    ("shape", "has 8 entries", lambda m, x, y: m.fc(x).gather(1, 3 * y[:, None])),  # here
    ("shape", "has 4 entries", lambda m, x, y: m.fc(x)[torch.arange(5)]),  # here
    ("shape", "expanded", lambda m, x, y: x[:1].expand(4, 8).add_(m.fc(x))),  # here
    ("shape", "cannot write", lambda m, x, y: x[:1].clone().add_(m.fc(x))),  # here
    ("shape", "got dim 2", lambda m, x, y: m.fc(x).softmax(2)),  # here
    ("shape", "got dim -3", lambda m, x, y: m.fc(x).sort(-3)[0]),  # here
    ("shape", "cannot draw 9", lambda m, x, y: m.fc(x).exp().multinomial(9)),  # here
    ("shape", "a weight that", lambda m, x, y: BCE(m.fc(x), x, x[None])),  # here
    ("shape", "unpack", lambda m, x, y: [a for a, b, c in [m.fc(x).shape]]),  # here
    ("dtype", "float64", lambda m, x, y: m.fc(x.double())),  # here
    ("dtype", "bfloat16", lambda m, x, y: m.fc(x) @ x.T.bfloat16()),  # here
    ("dtype", "got int32", lambda m, x, y: F.cross_entropy(m.fc(x), y.int())),  # here
    ("dtype", "got float32", lambda m, x, y: m.table(x)),  # here
    ("dtype", "Long", lambda m, x, y: m.fc(x) + y.mean()),  # here
    ("dtype", "bool", lambda m, x, y: m.fc(x).masked_fill(x, 0)),  # here
    ("dtype", "bool", lambda m, x, y: m.fc(x) * (1 - (x > 0))),  # here
    ("dtype", "float16", lambda m, x, y: m.fc(x).half().masked_fill(x > 0, -1e9)),  # here
    ("dtype", "into bfloat16", lambda m, x, y: x.bfloat16().masked_fill(x > 0, LOWEST)),  # here
    ("dtype", "got int64", lambda m, x, y: F.unfold(y.view(1, 1, 2, 2), 2)),  # here
    ("dtype", "cast", lambda m, x, y: y.clone().add_(m.fc(x)[:, 0])),  # here
    ("grad", "leaf", lambda m, x, y: m.fc.weight.mul_(2)),  # here
    ("grad", "NumPy", lambda m, x, y: m.fc(x).cpu().numpy()),  # here
    ("grad", "in place", lambda m, x, y: m.fc(x).sigmoid().mul_(2)),  # here
    ("grad", "in place", lambda m, x, y: m.fc(x) * m.scale + m.scale.add_(1)),  # here
    ("grad", "backward pass of", lambda m, x, y: torch.igamma(m.fc(x), x)),  # here
]
ONLY_ON_CUDA = [
    ("device", "device=", lambda m, x, y: m.fc(x) + torch.zeros(8)),  # here
    ("device", "cuda:0 and cpu", lambda m, x, y: m.table(torch.arange(4))),  # here
    ("device", "cuda:0 and cpu", lambda m, x, y: m.fc(x.type(torch.FloatTensor))),  # here
    ("device", "cuda:1 and cuda:0", lambda m, x, y: m.fc(x if x.is_cpu else x.to(1))),  # here
    ("device", "NumPy", lambda m, x, y: m.fc(x) + y.numpy().sum()),  # here
    ("device", "lengths", lambda m, x, y: pack_padded_sequence(m.fc(x), y * 0 + 1, True)),  # here
    ("dtype", "on cuda", lambda m, x, y: m.fc(x) + y @ y),  # here
]
# fmt: on


@pytest.mark.parametrize(("code", "words", "function"), ON_ANY_DEVICE)
@pytest.mark.parametrize("device", [None, "cuda"])
def test_what_torch_refuses_is_an_error_on_its_line(only_finding, code, words, function, device):
    with pytest.raises((RuntimeError, IndexError, ValueError)):
        net(function)(ROWS, LABELS).sum().backward()
    finding = only_finding(net(function), ROWS, LABELS, device=device)
    assert (finding.severity, finding.code) == ("error", code)
    assert words in finding.message


@pytest.mark.parametrize(("code", "words", "function"), ONLY_ON_CUDA)
def test_what_only_cuda_refuses(only_finding, code, words, function):
    assert ss.preflight(net(function), ROWS, LABELS).status == "passed"
    finding = only_finding(net(function), ROWS, LABELS, device="cuda")
    assert (finding.severity, finding.code) == ("error", code)
    assert words in "".join([finding.message, *finding.details])


def test_a_message_has_the_path_the_types_and_the_sizes(only_finding):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(4, 2)

        def forward(self, x):
            doubled = 2 * x
            return self.head(doubled)  # here

    finding = only_finding(nn.Sequential(nn.Linear(8, 8), Block()), torch.ones(8, 8, 8))
    assert finding.message == (
        "self.head expects 4 features, got 8 (in model[1].head; float32[batch, 8, 8]; batch=8)"
    )
    assert (finding.column, finding.end_column) == (20, 38)
    assert f"doubled: float32[batch, 8, 8], from line {finding.line - 1}" in finding.details


def test_with_no_line_of_the_users_the_call_of_preflight_is_blamed():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(5, 4, 3))
    with pytest.raises(
        ss.PreflightError, match=r"model\[1\] \(Conv2d\) expects 5 channels"
    ) as info:
        ss.preflight(model, IMAGES)
    assert info.value.report.findings[0].file == __file__


def test_a_fault_in_eval_mode_says_so(only_finding):
    def forward(self, x):
        return self.fc(x if self.training else x[:, 1:])  # here

    finding = only_finding(Net(forward, fc=nn.Linear(8, 8)), ROWS)
    assert finding.severity == "error"
    assert finding.message.startswith("in eval mode, self.fc expects")


def test_a_loss_that_only_works_in_train_mode_is_not_run_in_eval_mode():
    def forward(self, x):
        return (self.fc(x), x) if self.training else self.fc(x)

    def loss(model, x):
        main, extra = model(x)
        return (main + extra).sum()

    model = Net(forward, fc=nn.Linear(8, 8))
    assert ss.preflight(model, ROWS, loss=loss, strict=True).status == "passed"


def test_a_wrong_custom_gradient_blames_the_forward_call(only_finding):
    class Wrong(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.sum(1)

        @staticmethod
        def backward(context, gradient):
            return gradient[:3]

    def forward(self, x):
        y = self.fc(x)
        y = Wrong.apply(y)  # here
        return y * 2

    assert "invalid gradient" in only_finding(Net(forward, fc=nn.Linear(8, 8)), ROWS).message


def test_a_state_kept_across_steps_without_detach_is_a_warning(only_finding):
    def forward(self, x):
        y, self.state = self.rnn(x, self.state)  # here
        return y

    finding = only_finding(Net(forward, rnn=nn.GRU(8, 4), state=None), SEQUENCES)
    assert (finding.severity, finding.code) == ("warning", "grad")
    assert finding.message.startswith("in the second step")


def test_adam_refuses_sparse_gradients_and_sgd_does_not(report_of):
    model = nn.Embedding(4, 8, sparse=True)
    assert ss.preflight(model, LABELS, optimizer=ss.SGD()).status == "passed"
    (finding,) = report_of(model, LABELS, optimizer=ss.Adam()).findings
    assert (finding.severity, finding.code) == ("error", "layout")


def test_a_scripted_model_is_checked_and_left_alone(report_of):
    model = torch.jit.script(nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4)).eval())
    before = list(model.parameters())
    state = ss.init_optimizer(ss.Adam(), model)
    assert ss.preflight(model, ROWS, optimizer=state, device="cuda").status == "passed"
    assert report_of(model, ROWS.T).status == "failed"
    assert all(a is b for a, b in zip(before, model.parameters(), strict=True))
    assert not model.training
    assert model(ROWS).isfinite().all()
