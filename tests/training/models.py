"""Small models, data and callbacks that the training tests share."""

import torch
from torch import nn
from torch.nn import functional as F

import shapesafe as ss


def plain_model(seed=0, hidden=8):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, hidden), nn.Tanh(), nn.Linear(hidden, 1))


def noisy_model(seed=0):
    """Has running statistics, and draws random numbers."""
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))


def examples(count=22, seed=1):
    x = torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))
    return x, x.sum(1, keepdim=True).sin()


def batches(count=22, size=5):
    return list(zip(*(tensor.split(size) for tensor in examples(count)), strict=True))


def mse(model, x, y):
    return F.mse_loss(model(x), y)


def mse_and_mae(model, x, y):
    prediction = model(x)
    return F.mse_loss(prediction, y), {"mae": F.l1_loss(prediction, y)}


def fit(model=None, optimizer=None, **options):
    """`train` with defaults, and with no preflight, which would take most of the time."""
    options = {"loss": mse, "data": batches(), "preflight": False} | options
    if "steps" not in options:
        options.setdefault("epochs", 1)
    model = plain_model() if model is None else model
    return ss.train(model, optimizer or ss.SGD(lr=0.1), **options)


def on(**hooks):
    """A callback made of functions, as in `on(batch_end=print)`."""
    methods = {f"on_{name}": staticmethod(hook) for name, hook in hooks.items()}
    return type("Hooks", (ss.Callback,), methods)()


def snapshot(model):
    return {name: value.clone() for name, value in model.state_dict().items()}


def assert_identical(actual, expected):
    actual, expected = (
        each.state_dict() if isinstance(each, nn.Module) else each for each in (actual, expected)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
