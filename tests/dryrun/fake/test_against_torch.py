"""The fake machine against real torch, and the private parts of torch that it leans on."""

import re
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from shapesafe.dryrun.fake.devices import stand_in
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.session import Session
from shapesafe.spec.autocast import POLICIES
from shapesafe.torch_compat import dryrun as internals

CUDA = stand_in(torch.device("cuda"))


def test_the_autocast_table_has_every_operator_that_torch_casts():
    # Recurrent layers are replaced whole, so cuDNN's operator is never reached.
    cast = internals._cuda_autocast_operators() - {"_cudnn_rnn"}
    assert cast <= POLICIES.keys()


@pytest.mark.parametrize(
    ("macro", "policy"),
    [
        ("LOWER_PRECISION_FP", "lower"),
        ("FP32", "float32"),
        ("FP32_SET_OPT_DTYPE", "float32 result"),
        ("PROMOTE", "widest"),
    ],
)
def test_each_operator_has_the_policy_in_torchs_header(macro, policy):
    roots = torch.__path__[0], sys.prefix  # a wheel's, and conda's
    paths = (Path(root, "include/ATen/autocast_mode.h") for root in roots)
    header = next(filter(Path.exists, paths)).read_text()
    body = header.partition(f"#define AT_FORALL_{macro}(_)")[2].partition("\n\n")[0]
    names = [name.replace(", ", ".") for name in re.findall(r"_\(([\w, ]+)\)", body)]
    assert {POLICIES[name] for name in names} == {policy}


def shifted():
    x = torch.zeros(2, 4, dtype=torch.int64)
    x[:, 1:] = torch.arange(3)
    x[0].add_(5)
    return x.T


@pytest.mark.parametrize(
    "make",
    [
        shifted,
        lambda: torch.empty(3).fill_(2).long().cumsum(0),
        lambda: torch.tensor([3, 0, 3]).nonzero(),
        lambda: torch.arange(6)[torch.arange(6) % 2 == 0].flip(0),
        lambda: torch.ones_like(torch.randn(2)).unsqueeze_(0),
        lambda: F.one_hot(torch.tensor([0, 2])),
        lambda: torch.arange(3).repeat_interleave(torch.tensor([2, 0, 1])),
    ],
)
def test_constants_keep_their_values(make):
    with Session():
        fake = make()
        assert isinstance(fake, FakeTensor)
        values = fake.tolist()
    assert values == make().tolist()


def test_writing_unknown_values_through_a_view_forgets_the_known():
    with Session():
        x = torch.zeros(4)
        x[:2].copy_(torch.randn(2))
    assert x.block.values is None


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_give_torchs_shapes(layer, bidirectional, batch_first):
    def shapes(x):
        rnn = layer(5, 3, 2, batch_first=batch_first, bidirectional=bidirectional)
        output, state = rnn(x)
        output.sum().backward()
        states = state if isinstance(state, tuple) else [state]
        return [t.shape for t in [output, *states, *(p.grad for p in rnn.parameters())]]

    for x in (torch.ones(6, 2, 5), torch.ones(6, 5)):
        with Session():
            fake = shapes(x)
        assert fake == shapes(x)


def test_attention_on_cuda_never_holds_the_scores():
    run = Session(CUDA)
    with run:
        q = torch.ones(1, 1, 4096, 8, device="cuda", requires_grad=True)
        F.scaled_dot_product_attention(q, q, q, dropout_p=0.1).sum().backward()
    assert 0 < run.ledger.peak < 4096 * 4096


def test_half_precision_transforms_on_cuda_need_a_power_of_two():
    with Session(CUDA):
        assert torch.fft.rfft(torch.ones(8, device="cuda").half()).dtype == torch.complex32
        with pytest.raises(RuntimeError, match="power of two"):
            torch.fft.rfft(torch.ones(6, device="cuda").half())


def test_the_hooks_sleep_between_runs():
    with Session(CUDA):
        F.one_hot(torch.tensor([1]), 2)
    with pytest.raises(RuntimeError, match="smaller than num_classes"):
        F.one_hot(torch.tensor([2]), 2)


def test_a_fake_tensor_outside_a_run_says_what_it_is():
    with Session():
        fake = torch.ones(2)
    with pytest.raises(RuntimeError, match="made during a preflight"):
        fake + 1
