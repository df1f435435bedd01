"""Small models with the traits that trouble parameter handling."""

import torch
from torch import nn


class MLP(nn.Module):
    def __init__(self, features=4, hidden=6, classes=3):
        super().__init__()
        self.body = nn.Linear(features, hidden)
        self.head = nn.Linear(hidden, classes)

    def forward(self, x):
        return self.head(self.body(x).tanh())


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 4)
        self.head = nn.Linear(4, 5)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.embed(tokens).tanh())


class Mixed(nn.Module):
    """Every kind of parameter at once. The loss does not reach `spare`."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0))
        self.wide = nn.Parameter(torch.randn(2, 3, dtype=torch.float64))
        self.narrow = nn.Parameter(torch.randn(3, dtype=torch.bfloat16))
        self.phase = nn.Parameter(torch.randn(2, dtype=torch.complex64))
        self.frozen = nn.Parameter(torch.randn(3), requires_grad=False)
        self.counts = nn.Parameter(torch.arange(3), requires_grad=False)
        self.empty = nn.Parameter(torch.zeros(0, 2))
        self.spare = nn.Parameter(torch.randn(2, 2))

    def forward(self):
        terms = self.wide * self.narrow * self.frozen + self.counts
        return self.scale * terms.square().sum() + self.phase.abs().sum() + self.empty.sum()


def snapshot(model):
    """Each parameter's identity, value and gradient, in a form that `==` compares."""
    return [
        (name, id(p), p.dtype, _values(p), _values(p.grad)) for name, p in model.named_parameters()
    ]


def _values(tensor):
    return None if tensor is None or tensor.is_meta else tensor.to_dense().tolist()
