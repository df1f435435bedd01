"""Correct programs in many styles. Each case gives a model, its inputs, and perhaps a loss."""

import copy
import functools
import math
import random
from dataclasses import dataclass

import einops
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, rnn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

CASES = {}


class Net(nn.Module):
    """A model whose `forward` is a function, and whose parts are keyword arguments."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, torch.Tensor) and not isinstance(part, nn.Parameter):
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def case(*inputs, **parts):
    """`parts` are functions that build the model's parts; by default there is `fc`."""

    def register(function):
        def build():
            made = {name: make() for name, make in parts.items()} or {"fc": nn.Linear(8, 8)}
            return Net(function, **made)

        CASES[function.__name__] = build, inputs or (torch.randn(4, 8),)
        return function

    return register


ROWS, SEQUENCES, IMAGES = torch.randn(4, 8), torch.randn(4, 6, 8), torch.randn(4, 3, 8, 8)
LABELS, TOKENS = torch.tensor([0, 3, 1, 2]), torch.randint(1, 20, (4, 6))
LENGTHS = torch.tensor([6, 3, 5, 2])
linear = functools.partial(nn.Linear, 8, 8)
conv = functools.partial(nn.Conv2d, 3, 4, 3, padding=1)


@case()
def logs_numbers(self, x):
    loss = self.fc(x).square().mean()
    self.log = {"a": loss.item(), "b": f"{loss:.3f} {loss} {x!r:.1}", "c": math.exp(loss.item())}
    self.log["d"] = loss.detach().cpu().tolist(), float(loss), round(100 * loss.item() / 3, 2)
    return loss


@case()
def guards_values(self, x):
    assert torch.isfinite(x).all()
    y = self.fc(x)
    if y.isnan().any():
        raise ValueError("nan")
    assert not (y.abs() > 1e9).any(), f"too large: {y.max()}"
    return y


@case()
def branches_either_way(self, x):
    y = self.fc(x)
    return y * 2 if y.sum() > 0 or y.mean().item() < 1 else y


@case()
def loops_until_small(self, x):
    y = self.fc(x)
    while y.norm() > 1:
        y = y / 2
    return y


@case(ROWS, LABELS)
def selects_by_mask(self, x, y):
    keep = x[:, 0] > -100
    return F.cross_entropy(self.fc(x)[keep], y[keep]) + x.masked_select(x > 0).sum()


@case()
def assigns_by_mask(self, x):
    y, mask = self.fc(x).clone(), x > 0
    y[mask] = 0
    y[~mask] = y[~mask] * 2
    y[torch.where(x < 0)] += 1
    return y


@case(ROWS, a=linear, b=linear)
def drops_layers(self, x):
    for layer in (self.a, self.b):
        if not self.training or torch.rand([]) > 0.2:
            x = layer(x)
    return x + self.a.bias


@case(ROWS, a=linear, b=linear)
def chooses_with_python(self, x):
    return random.choice([self.a, self.b])(x) * np.random.beta(1, 1)


@case(SEQUENCES, LENGTHS, lstm=lambda: nn.LSTM(8, 5, 2, batch_first=True, bidirectional=True))
def packs_sequences(self, x, lengths):
    packed = rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
    states, (h, _) = self.lstm(packed)
    padded, _ = rnn.pad_packed_sequence(states, batch_first=True, total_length=x.size(1))
    return padded.mean(1) + torch.cat([h[-2], h[-1]], dim=1)


@case(SEQUENCES, cell=lambda: nn.LSTMCell(8, 5), gru=lambda: nn.GRUCell(5, 5))
def steps_cells(self, x):
    h = c = g = x.new_zeros(len(x), 5)
    for step in x.unbind(1):
        h, c = self.cell(step, (h, c))
        g = self.gru(h, g)
    return g


@case(SEQUENCES, lstm=lambda: nn.LSTM(8, 6, proj_size=3), plain=lambda: nn.RNN(3, 4))
def projects_states(self, x):
    self.lstm.flatten_parameters()
    return self.plain(self.lstm(x)[0])[0]


@case(SEQUENCES, net=lambda: nn.Transformer(8, 2, 1, 1, 16, batch_first=True))
def transformer(self, x):
    mask = nn.Transformer.generate_square_subsequent_mask(x.size(1), device=x.device)
    padding = x[..., 0] > 100
    return self.net(x, x, tgt_mask=mask, src_key_padding_mask=padding)


@case(SEQUENCES)
def attends_in_groups(self, x):
    q = einops.rearrange(self.fc(x), "b n (h d) -> b h n d", h=2)
    mask = torch.ones(6, 6, dtype=torch.bool, device=x.device).tril()
    y = F.scaled_dot_product_attention(q, q[:, :1], q[:, :1], enable_gqa=True, is_causal=True)
    return F.scaled_dot_product_attention(y, q, q, mask, 0.1).transpose(1, 2).reshape(x.shape)


@case(ROWS, net=lambda: nn.Sequential(linear(), nn.Dropout(), linear(), nn.GELU()))
def checkpoints(self, x):
    x = checkpoint(lambda x: self.net(x + torch.ones(8, device=x.device)), x, use_reentrant=False)
    return checkpoint_sequential(self.net, 2, x, use_reentrant=True)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x, scale):
        context.save_for_backward(scale)
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        one = torch.ones(gradient.shape, device=gradient.device)
        return -gradient * context.saved_tensors[0] * one, None


@case()
def reverses_gradients(self, x):
    return Reverse.apply(self.fc(x), torch.tensor([0.5], device=x.device))


@case()
def differentiates_inside(self, x):
    x = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(self.fc(x).tanh().sum(), x, create_graph=True)
    return slope.square().mean()


@case()
def uses_torch_func(self, x):
    jacobians = torch.vmap(torch.func.jacrev(lambda row: self.fc(row).tanh()))(x)
    return jacobians + torch.vmap(lambda row: row * torch.arange(8, device=row.device))(x)[:, None]


@case()
def pairwise_distances(self, x):
    z = self.fc(x)
    squares = z.pow(2).sum(1, keepdim=True)
    distances = squares + z.pow(2).sum(1) - 2 * z @ z.T
    ranking = (z[:, 0, None] - z[:, 1]).relu().mean()
    return distances.mean() + ranking + torch.cdist(z, z).mean()


@case(ROWS, LABELS)
def contrasts_labels(self, x, y):
    z, column = F.normalize(self.fc(x)), y.view(-1, 1)
    same = (column == y).float()
    targets = torch.arange(len(z), device=z.device)
    return (same * (z @ z.T).log_softmax(1)).mean() + F.cross_entropy(z @ z.T, targets)


@case(ROWS, codes=lambda: nn.Embedding(4, 8), fc=linear)
def quantizes(self, x):
    z, codes = self.fc(x), self.codes.weight
    distance = z.pow(2).sum(1, keepdim=True) + codes.pow(2).sum(1) - 2 * z @ codes.T
    chosen = F.one_hot(distance.argmin(1), 4).type_as(codes) @ codes
    return z + (chosen - z).detach() + F.mse_loss(chosen, z.detach().float())


@case(ROWS, LABELS)
def samples_distributions(self, x, y):
    mean, scale = self.fc(x).float().chunk(2, -1)
    normal = torch.distributions.Normal(mean, scale.exp())
    prior = torch.distributions.Normal(0.0, 1.0)
    policy = torch.distributions.Categorical(logits=normal.rsample())
    divergence = torch.distributions.kl_divergence(normal, prior).mean()
    return policy.log_prob(policy.sample()) + policy.log_prob(y) + policy.entropy() + divergence


@case(IMAGES, a=lambda: nn.LazyConv2d(4, 3), b=nn.LazyBatchNorm2d, c=lambda: nn.LazyLinear(2))
def lazy_layers(self, x):
    return self.c(self.b(self.a(x)).flatten(1))


@case(
    ROWS,
    a=lambda: parametrizations.weight_norm(linear()),
    b=lambda: parametrizations.spectral_norm(linear()),
    c=lambda: nn.utils.spectral_norm(linear()),
)
def reparametrized(self, x):
    return self.c(self.b(self.a(x)))


@case(
    ROWS, fc=linear, queue=lambda: torch.zeros(8, 64), at=lambda: torch.zeros(1, dtype=torch.long)
)
def keeps_a_queue(self, x):
    z, at = self.fc(x), int(self.at)
    logits = z @ self.queue.clone()
    with torch.no_grad():
        self.queue[:, at : at + len(z)] = z.T
        self.at[0] = (at + len(z)) % 32
    return logits


@case(ROWS, fc=linear, mean=lambda: torch.zeros(8), ready=lambda: torch.tensor(False))
def initialises_from_data(self, x):
    if not self.ready:
        self.fc.bias.data = -x.mean(0)
        self.fc.weight.data.clamp_(-1, 1)
        self.ready.fill_(True)
    self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
    return self.fc(x - self.mean)


@case()
def legacy_constructors(self, x):
    y = self.fc(x) + x.new(8).zero_() + x.new_tensor([1.0]) + x.new([2.0])
    y = y + torch.Tensor([1.0]).to(x) + torch.FloatTensor(8).fill_(1).type(x.type())
    y = y + torch.from_numpy(np.ones(8)).float().to(x.device) + torch.as_tensor(2, device=x.device)
    return torch.autograd.Variable(x.data) + y * torch.tensor(0.5) + torch.tensor([x.sum()]).to(y)


@case()
def indexes_from_the_cpu(self, x):
    y = self.fc(x)[torch.randperm(len(x))]
    return y[torch.arange(len(x)), [0]] + y[:, np.array([1, 2])].sum(1) + y[torch.tensor(0), 0]


@case()
def reshapes_in_place(self, x):
    y = self.fc(x).clone().unsqueeze_(1).transpose_(0, 1).squeeze_(0)
    return y + torch.add(x, 1, out=torch.empty(0, device=x.device))


@case(IMAGES, conv=conv)
def resamples(self, x):
    y = self.conv(x.contiguous(memory_format=torch.channels_last))
    theta = torch.eye(2, 3, device=x.device).expand(len(x), 2, 3)
    y = F.grid_sample(y, F.affine_grid(theta, y.shape, False), align_corners=False)
    y = F.interpolate(F.pixel_shuffle(y, 2), scale_factor=0.5, mode="bicubic")
    y, where = F.max_pool2d(F.pad(y, (1, 1, 1, 1), "reflect"), 2, return_indices=True)
    return F.fold(F.unfold(F.max_unpool2d(y, where, 2), 2), 10, 2)


@case(SEQUENCES)
def spectra(self, x):
    spectrum = torch.fft.rfft(self.fc(x).float(), dim=1)
    turned = spectrum * torch.polar(torch.ones(8), torch.ones(8)).to(x.device).conj()
    window = torch.hann_window(16, device=x.device)
    power = torch.stft(x.flatten(1), 16, window=window, return_complex=True).abs().mean()
    return torch.fft.irfft(turned, n=6, dim=1) + torch.view_as_real(turned).sum() + power


@case()
def factorises(self, x):
    with torch.autocast(x.device.type, enabled=False):
        weight = self.fc.weight.float()
        gram = weight @ weight.T + torch.eye(8, device=x.device)
        solved = torch.linalg.solve(gram, self.fc(x).T).sum() + torch.linalg.svdvals(gram).sum()
        return solved + torch.linalg.cholesky(gram).sum() + gram.slogdet()[1] + gram.inverse()


@case(SEQUENCES, TOKENS, LENGTHS, fc=lambda: nn.Linear(8, 20))
def transcribes(self, x, text, lengths):
    scores = self.fc(x).log_softmax(-1).transpose(0, 1)
    frames = torch.full((len(x),), 6)
    return F.ctc_loss(scores, text, frames, lengths, zero_infinity=True)


@case(TOKENS, bag=lambda: nn.EmbeddingBag(20, 8), table=lambda: nn.Embedding(20, 8, 0, max_norm=1))
def looks_up(self, tokens):
    return self.bag(tokens) + self.table(tokens).sum(1) / (tokens != 0).sum(1, keepdim=True)


@case(ROWS, fc=linear, edges=lambda: torch.eye(8).to_sparse())
def multiplies_sparse(self, x):
    with torch.autocast(x.device.type, enabled=False):
        return torch.sparse.mm(self.edges, self.fc(x).T) + self.edges @ x.T


@case(torch.randn(5, 8), torch.tensor([[0, 1, 4], [1, 2, 0]]))
def passes_messages(self, x, edges):
    messages = self.fc(x)[edges[0]].float()
    total = torch.zeros_like(x).index_add_(0, edges[1], messages)
    degree = torch.bincount(edges[1], minlength=len(x)).clamp(min=1)
    return total / degree[:, None] + len(edges.unique())


@case(ROWS, gate=lambda: nn.Linear(8, 2), experts=lambda: nn.ModuleList([linear(), linear()]))
def routes_to_experts(self, x):
    weights, chosen = self.gate(x).softmax(-1).max(-1)
    y = torch.zeros_like(x)
    for number, expert in enumerate(self.experts):
        (rows,) = torch.where(chosen == number)
        y.index_add_(0, rows, (expert(x[rows]) * weights[rows, None]).to(y.dtype))
    return y


@case(ROWS, fc=linear, frozen=lambda: [linear().requires_grad_(False)])
def hides_a_frozen_teacher(self, x):
    teacher = self.frozen[0].to(x.device)
    return self.fc(x) - teacher(x)


@case()
def copies_itself(self, x):
    with torch.no_grad():
        target = copy.deepcopy(self.fc)(x)
    return F.mse_loss(self.fc(x), target)


@dataclass
class Output:
    logits: torch.Tensor
    extras: dict


@case()
def returns_a_dataclass(self, x):
    return Output(self.fc(x), {"best": x.argmax(1), "none": None})


@case()
def returns_a_distribution(self, x):
    return torch.distributions.Normal(self.fc(x), 1.0)


@case()
def catches_errors(self, x):
    try:
        return self.fc(x.view(-1, 7))
    except RuntimeError:
        return self.fc(x)


@case(ROWS, fc=lambda: torch.compile(linear()))
def compiled_part(self, x):
    return self.fc(x)


@case(ROWS, fc=lambda: nn.DataParallel(linear()))
def parallel_part(self, x):
    return self.fc(x)


def initialised():
    layer = linear()
    rates = [rate.item() for rate in torch.linspace(0, 0.1, 3)]
    nn.init.trunc_normal_(layer.weight, std=rates[1])
    nn.init.orthogonal_(layer.weight)
    layer.bias.data.copy_(torch.tensor(np.arange(8.0)))
    layer.load_state_dict(copy.deepcopy(layer).state_dict())
    return layer.double().float()


@case(ROWS, fc=initialised)
def initialises_with_care(self, x):
    with torch.device(x.device):
        return self.fc(x) + torch.ones(8)


@case(ROWS, experts=lambda: nn.Parameter(torch.randn(2, 8, 8)))
def multiplies_in_groups(self, x):
    offsets = torch.tensor([1, len(x)], dtype=torch.int32, device=x.device)
    return F.grouped_mm(x, self.experts, offs=offsets).square()


@case(ROWS, torch.rand(4, 4))
def takes_an_adjacency_matrix(self, nodes, adjacency):
    return adjacency @ self.fc(nodes)


@case(ROWS, parts=lambda: nn.ModuleList(linear() for _ in range(3)))
def draws_one_of_three_layers(self, x):
    draw = torch.rand(())
    return self.parts[0 if draw < 0.3 else 1 if draw < 0.6 else 2](x)


@case(SEQUENCES, TOKENS, fc=lambda: nn.Linear(8, 20))
def keeps_ctc_lengths_on_the_cpu(self, x, text):
    scores, lengths = self.fc(x).log_softmax(-1).transpose(0, 1), torch.full((len(x),), 6)
    return F.ctc_loss(scores, text.cpu(), lengths, lengths // 2)


@case()
def draws_an_index(self, x):
    scales = (0.5,)
    return self.fc(x) * scales[int(torch.empty(1).uniform_(0.0, len(scales)).item())]


@case()
def has_torch_validate_a_variance(self, x):
    return F.gaussian_nll_loss(self.fc(x), x, self.fc(x).exp())


@case()
def describes_bad_data_before_raising(self, x):
    if (x > 100).any():
        row = x[:1][torch.where(x > 100)[0][0]]
        raise ValueError(f"out of range: {row.cpu().numpy()}")
    return self.fc(x)


@case(ROWS, ("a", "bb", "c", "dd"))
def takes_a_name_for_each_sample(self, x, names):
    return self.fc(x) * x.new_tensor([len(name) for name in names])[:, None]


@case(ROWS, np.ones(4, "float32"))
def takes_an_array_with_the_batch(self, x, weights):
    return self.fc(x) * torch.as_tensor(weights, device=x.device)[:, None]


@case()
def compares_storages(self, x):
    assert x.untyped_storage().data_ptr() != self.fc.weight.untyped_storage().data_ptr()
    return self.fc(x)


@case()
def describes_what_it_asserts(self, x):
    assert x.abs().max() < 1e6, f"up to {x.max()} in rows {x.amax(1).argsort()}"
    return self.fc(x)


if not hasattr(F, "grouped_mm"):  # Older versions of torch lack it.
    del CASES["multiplies_in_groups"]
