"""After a pass, a failure or an interrupt, everything is as it was."""

import functools
import os
import pickle
import random
import signal
import sys
import threading
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import shapesafe as ss
from shapesafe.torch_compat.tensors import default_device
from tests.dryrun.correct import ROWS, Net

pytestmark = pytest.mark.usefixtures("anywhere")


class Restless(nn.Module):
    """It changes all that a model can, and then ends as `finish` says."""

    def __init__(self, finish=lambda: None):
        super().__init__()
        self.finish = finish
        self.body = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout())
        self.frozen = nn.BatchNorm1d(8).eval()
        self.lock, self.history, self.counts = threading.Lock(), [], np.zeros(1)
        self.generators = torch.Generator().manual_seed(1), np.random.default_rng(1)
        self.plain = torch.zeros(())

    def forward(self, x):
        self.history.append(len(x))
        self.counts += 1
        self.plain += 1
        self.body[0].weight.data.mul_(0.99)
        noise = torch.randn(8, generator=self.generators[0]).to(x.device)
        scale = random.random() + np.random.rand() + self.generators[1].random()
        self.last = self.frozen(self.body(x + noise)) * (scale + len(self.history) + self.plain)
        self.finish()
        return self.last * self.counts[0]


def global_state():
    hooks = nn.modules.module
    return (
        torch.get_rng_state().tolist(),
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
        (default_device(), torch.get_float32_matmul_precision()),
        (torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark),
        [(torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in ("cpu", "cuda")],
        (torch._C._len_torch_dispatch_stack(), torch._C._len_torch_function_stack()),
        str(
            (torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set())
        ),
        (torch.cuda.is_available, torch.cuda.manual_seed_all, torch.cuda.is_bf16_supported),
        [len(table) for name, table in vars(hooks).items() if name.startswith("_global_forward")],
        (sys.getprofile(), signal.getsignal(signal.SIGINT), list(warnings.filters)),
    )


def fail():
    torch.manual_seed(5)
    torch.set_default_dtype(torch.float64)
    torch.ones(2) + torch.ones(3)


def interrupt():
    raise KeyboardInterrupt


def trained(finish):
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    model = Restless()
    state = ss.init_optimizer(ss.AdamW(), model)
    ss.run_step(model, state, model(ROWS).square().mean())
    if finish is not None:
        model.finish, before = finish, global_state()
        try:
            ss.preflight(model, ROWS, optimizer=state, device="cuda", autocast=torch.float16)
        except (ss.PreflightError, KeyboardInterrupt):
            assert finish is not int
        assert global_state() == before
        model.finish = int
    gradients = [parameter.grad.clone() for parameter in model.parameters()]
    for _ in range(2):
        ss.run_step(model, state, model(ROWS).square().mean())
    return [*gradients, *model.state_dict().values()]


@pytest.mark.parametrize("finish", [int, fail, interrupt])
def test_training_is_bit_identical_with_and_without(finish):
    ss.preflight(nn.Linear(8, 8), ROWS)  # Imports add warning filters, once.
    torch.testing.assert_close(trained(finish), trained(None), rtol=0, atol=0)


@pytest.mark.skipif(os.name == "nt", reason="sends a signal")
@pytest.mark.parametrize("delay", [0.001, 0.004, 0.01, 0.03])
def test_a_real_interrupt_at_any_moment(request, delay):
    # A shell's background job ignores the signal, and the loop below would never end.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(30)))
    ss.preflight(model, ROWS)
    before, parameters = global_state(), list(model.parameters())
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        while True:
            ss.preflight(model, ROWS, device="cuda")
    timer.join()
    assert global_state() == before
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))


def test_a_lazy_model_stays_lazy():
    model = nn.Sequential(nn.LazyLinear(3))
    ss.preflight(model, ROWS, optimizer=ss.SGD())
    assert model[0].has_uninitialized_params()
    assert model(torch.ones(2, 5)).shape == (2, 3)


def test_a_module_that_the_factory_borrows_is_given_back():
    backbone = nn.Sequential(nn.Linear(8, 8))
    before = pickle.dumps(backbone)

    def build():
        return backbone.requires_grad_(False).append(nn.Linear(8, 2)).double()

    assert ss.preflight(build, ROWS.double()).findings == []
    assert pickle.dumps(backbone) == before


TABLES, LATEST = {}, None


@functools.cache
def cached_ones(size):
    return torch.ones(size)


class Caching(nn.Linear):
    shared = None

    def forward(self, x):
        global LATEST
        if LATEST is None:
            LATEST = torch.ones(8)
        if Caching.shared is None:
            Caching.shared = torch.ones(8)
        total = TABLES.setdefault(8, torch.ones(8)) + cached_ones(8) + LATEST + self.shared
        return super().forward(x) + total


def test_no_fake_tensor_stays_in_a_cache():
    model = Caching(8, 8)
    assert ss.preflight(model, ROWS).findings == []
    torch.testing.assert_close(model(ROWS), nn.Linear.forward(model, ROWS) + 4)


def test_a_real_tensor_given_to_a_custom_function_keeps_its_gradient():
    outside = torch.ones(8, requires_grad=True)
    outside.grad = gradient = torch.zeros(8)

    class Add(torch.autograd.Function):
        forward = staticmethod(lambda context, x, y: x + y)
        backward = staticmethod(lambda context, g: (g, g.sum(0)))

    ss.preflight(Net(lambda m, x: Add.apply(m.fc(x), outside), fc=nn.Linear(8, 8)), ROWS)
    assert outside.grad is gradient
    assert not gradient.any()


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_it_works_where_autograd_is_off(context):
    model = nn.Linear(8, 8)
    with context():
        assert ss.preflight(model, ROWS, optimizer=ss.Adam()).memory.optimizer > 0
        assert not torch.is_grad_enabled()


def test_what_a_factory_sets_for_the_process_is_put_back(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)

    def build():
        torch.set_float32_matmul_precision("high")
        torch.use_deterministic_algorithms(True)
        torch.backends.cudnn.benchmark = True
        torch.set_default_device("cuda")
        return nn.Linear(8, 8)

    ss.preflight(nn.Linear(8, 8), ROWS)
    before = global_state()
    assert ss.preflight(build, ROWS, device="cuda").findings == []
    assert global_state() == before


@dataclass(slots=True)
class Counter:
    steps: int = 0


class Annealed:
    def __init__(self):
        self.counter, self.average, self.log = Counter(), 0.0, []

    def __call__(self, model, x):
        self.counter.steps += 1
        loss = model(x).mean() * self.counter.steps
        self.average = 0.9 * self.average + 0.1 * loss.detach()
        self.log.append(loss.detach())
        return loss


@pytest.mark.parametrize("form", [lambda o: o, lambda o: o.__call__, lambda o: lambda *a: o(*a)])
def test_a_loss_with_a_state_of_its_own_is_put_back(form):
    loss = Annealed()
    assert ss.preflight(nn.Linear(8, 8), ROWS, loss=form(loss)).findings == []
    assert vars(loss) == vars(Annealed())


def test_no_fake_tensor_stays_in_the_closure_of_a_loss_or_a_hook():
    model, baseline, features = nn.Linear(8, 8), 0.0, ["earlier"]
    model.register_forward_hook(lambda module, inputs, output: features.append(output))

    def loss(model, x):
        nonlocal baseline
        reward = model(x).mean()
        baseline = 0.9 * baseline + 0.1 * reward.detach()
        return reward - baseline

    ss.preflight(model, ROWS, loss=loss)
    assert (baseline, features) == (0.0, ["earlier"])


def test_an_attribute_with_slots_is_put_back():
    def forward(self, x):
        self.counter.steps += 1
        return self.fc(x)

    model = Net(forward, fc=nn.Linear(8, 8), counter=Counter())
    ss.preflight(model, ROWS)
    assert model.counter == Counter()
