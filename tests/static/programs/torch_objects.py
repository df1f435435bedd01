"""Modules, containers, distributions and autograd, where torch has rules of its own."""

from collections import OrderedDict

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.distributions import Bernoulli, Beta, Normal, Uniform
from torch.utils.checkpoint import checkpoint_sequential


def good_gaps_in_containers(x: Float[Tensor, "batch 8"]):
    for norm, layer in zip(
        nn.ModuleList([None, nn.LayerNorm(4)]),
        nn.ModuleList([nn.Linear(8, 4), nn.Linear(4, 2)]),
        strict=True,
    ):
        x = layer(x if norm is None else norm(x))
    return x[:, : len(nn.ModuleDict({"gap": None}))]  # type is float32[batch, 1]


def good_children_come_once(x: Float[Tensor, "batch 8"]):
    act = nn.ReLU()
    model = nn.Sequential(act, nn.Linear(8, 4), act)
    return model(x)[:, : len(list(model.children()))]  # type is float32[batch, 2]


class Conditioned(nn.Sequential):
    def forward(self, x, scale):
        return super().forward(x) * scale


def good_slices_keep_class_and_names(x: Float[Tensor, "batch 8"]):
    model = Conditioned(OrderedDict(body=nn.Linear(8, 4), head=nn.Linear(4, 2)))
    return model[1:].head(model[:1](x, 2))  # type is float32[batch, 2]


def good_surgery(x: Float[Tensor, "batch 8"]):
    model = nn.Sequential(nn.Linear(2, 4), nn.Sequential(nn.Linear(5, 2)))
    model[0]._parameters["weight"] = nn.Parameter(torch.ones(4, 8))
    model.set_submodule("1.0", nn.Linear(4, 3))
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    return checkpoint_sequential(model, 2, x, use_reentrant=False)  # type is float32[batch, 3]


def good_replaced_wholesale(x: Float[Tensor, "batch 8"]):
    one, other = nn.Sequential(nn.Linear(2, 2)), nn.Sequential(nn.Linear(2, 2))
    one._modules = OrderedDict(act=nn.ReLU())
    other._modules.clear()
    return one(x), other(x)


class MovesItsOwn(nn.Module):
    def __init__(self):
        super().__init__()
        self.ramp = torch.arange(8.0)

    def _apply(self, fn):
        self.ramp = fn(self.ramp)
        return super()._apply(fn)

    def forward(self, x: Float[Tensor, "batch 8"]):
        return x + self.ramp


def good_own_way_to_move(x: Float[Tensor, "batch 8"]):
    layer = nn.Linear(8, 2)._apply(lambda t: t.double())
    return layer(MovesItsOwn().to(x.device)(x).double())


def good_distributions_of_numbers():
    noise = Normal(0, 1).sample((3, 8))  # type is float32[3, 8]
    mix = Beta(1, 1).sample((3, 1)) + Uniform(0, 1).rsample((8,))  # type is float32[3, 8]
    keep = Bernoulli(probs=mix / 2).sample()  # type is float32[3, 8]
    return nn.Linear(8, 2)(Normal(noise, 1).variance * keep)  # type is float32[3, 2]


def good_gradient_penalty(x: Float[Tensor, "batch 8"]):
    x = torch.autograd.Variable(x, requires_grad=True)
    (slope,) = torch.autograd.grad(nn.Linear(8, 1)(x).square().sum(), x, create_graph=True)
    slope.norm(dim=1).mean().backward()
    return slope  # type is float[batch, 8]


def good_written_through_a_view(x: Float[Tensor, "batch 8"]):
    table = x.new_zeros(2, 3, 4)
    table[0].T[1][2] = nn.Linear(8, 1)(x).sum()
    table.sum().backward()


def bad_written_to_a_copy(x: Float[Tensor, "batch 8"]):
    table = x.new_zeros(2, 3)
    table.clone()[0][1] = nn.Linear(8, 1)(x).sum()
    table.sum().backward()  # error: grad


def good_older_spellings(x: Float[Tensor, "batch 8"]):
    noise = x.new(x.size()).normal_()  # type is float[batch, 8]
    noise = torch.add(noise, 1, out=None)
    return torch.polar(abs=noise, angle=x).real  # type is float[batch, 8]


def good_graph_convolution(x: Float[Tensor, "n 8"]):
    edges = torch.eye(len(x), device=x.device).to_sparse()
    return torch.spmm(edges, torch.sparse.mm(edges, x))  # type is float32[n, 8]


def good_reparametrised(x: Float[Tensor, "batch 8"]):
    first = nn.utils.spectral_norm(nn.Linear(8, 4))
    second = nn.utils.parametrizations.weight_norm(nn.Linear(4, 2))
    model = nn.Sequential(first, second).double()
    model(x.double()).sum().backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # type is float[]
    return first.weight_orig * norm  # type is float64[4, 8]


def bad_results_indexed_as_one(x: Float[Tensor, "batch n 8"]):
    return nn.LSTM(8, 3)(x)[:, -1]  # error: shape, got a tuple of 2; unpack it


def bad_results_used_as_one(x: Float[Tensor, "batch n 8"]):
    return nn.GRU(8, 3)(x).mean(1)  # error: shape, got a tuple of 2; unpack it


def bad_maximum_used_as_one(x: Float[Tensor, "batch n 8"]):
    return x.max(1).unsqueeze(1)  # error: shape, take its .values


def good_tuples_with_methods(x: Float[Tensor, "batch n 8"]):
    best = x.max(1)
    packed = nn.utils.rnn.pack_padded_sequence(x, [1] * len(x), batch_first=True)
    return best.sum() if hasattr(best, "sum") else packed.float()
