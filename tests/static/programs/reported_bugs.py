"""Mistakes that people often ask about, each beside its mended twin."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn


def some_view_after_transpose(x: Float[Tensor, "batch n 8"]):
    heads = nn.Linear(8, 8)(x).view(x.shape[0], -1, 2, 4).transpose(1, 2)
    mixed = (heads @ heads.mT) @ heads
    if x.shape[0] == 1:
        return mixed
    return mixed.transpose(1, 2).view(x.shape[0], -1, 8)  # warning: layout, use .reshape()


def good_view_after_transpose(x: Float[Tensor, "batch n 8"]):
    heads = nn.Linear(8, 8)(x).view(x.shape[0], -1, 2, 4).transpose(1, 2)
    apart = heads.view(x.shape[0], 2, -1, 2, 2)
    back = heads.transpose(1, 2).view(x.shape[0], -1, 8)
    return apart, back, (heads @ heads.mT).transpose(1, 2).contiguous().view(x.shape[0], -1)


class Recurrent(nn.Module):
    def __init__(self, hidden: int = 6, layers: int = 2):
        super().__init__()
        self.hidden, self.layers = hidden, layers
        self.lstm = nn.LSTM(8, hidden, layers, batch_first=True, bidirectional=True)

    def forward(self, x: Float[Tensor, "batch n 8"]):
        state = x.new_zeros(2 * self.layers, x.size(0), self.hidden)
        return self.lstm(x, (state, state))[0][:, -1]

    def one_direction(self, x: Float[Tensor, "batch n 8"]):
        state = x.new_zeros(self.layers, x.size(0), self.hidden)
        return self.lstm(x, (state, state))  # error: shape

    def on_the_cpu(self, x: Float[Tensor, "batch n 8"]):
        state = torch.zeros(2 * self.layers, x.size(0), self.hidden)
        return self.lstm(x, (state, state))  # warning: device


def good_recurrent(x: Float[Tensor, "batch n 8"]):
    return Recurrent()(x).float()  # type is float32[batch, 12]


def bad_recurrent(x: Float[Tensor, "batch n 8"]):
    return Recurrent().one_direction(x)


class Positions(nn.Module):
    def __init__(self, width=8, longest=32):
        super().__init__()
        table = torch.zeros(longest, width)
        angles = torch.arange(longest)[:, None] * torch.exp(
            torch.arange(0, width, 2) * -math.log(100) / width
        )
        table[:, 0::2], table[:, 1::2] = angles.sin(), angles.cos()
        self.register_buffer("table", table[None])
        self.register_buffer("causal", torch.ones(longest, longest).tril().bool())
        self.learned = nn.Embedding(longest, width)

    def forward(self, x: Float[Tensor, "batch n 8"], padding: Bool[Tensor, "batch n"]):
        n = x.size(1)
        x = x + self.table[:, :n] + self.learned(torch.arange(n, device=x.device))
        scores = (x @ x.mT).masked_fill(~self.causal[:n, :n], -1e9)
        return scores.masked_fill(padding[:, None, :], -1e9).softmax(-1) @ x

    def unaligned_mask(self, x: Float[Tensor, "batch n 8"], padding: Bool[Tensor, "batch n"]):
        return (x @ x.mT).masked_fill(padding, -1e9)  # warning: shape

    def sliced_by_batch(self, x: Float[Tensor, "batch n 8"]):
        return x + self.table[:, : x.size(0)]  # warning: shape


def good_positions(x: Float[Tensor, "batch n 8"], padding: Bool[Tensor, "batch n"]):
    return Positions()(x, padding)


class FreshLayer(nn.Module):
    def forward(self, x: Float[Tensor, "batch 8"]):
        head = nn.Linear(8, 2)  # warning: parameters, made anew
        return nn.ReLU()(head(x))


class PlainDict(nn.Module):
    def __init__(self, teacher):
        super().__init__()
        self.heads = {"a": nn.Linear(8, 2)}  # warning: parameters, not registered
        self.shared = nn.Linear(8, 8)
        self.order = [self.shared, nn.ReLU()]
        self.hidden = [teacher]

    def forward(self, x: Float[Tensor, "batch 8"]):
        for layer in self.order + self.hidden:
            x = layer(x)
        return self.heads["a"](x)


def good_but_never_trained(x: Float[Tensor, "batch 8"]):
    return PlainDict(nn.Linear(8, 8))(x)


class DropsInPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.unsafe = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Dropout(0.5, inplace=True))
        self.safe = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Dropout(0.5))

    def forward(self, x: Float[Tensor, "batch 8"]):
        y = self.safe(x)
        y += x
        return self.unsafe(y)  # warning: grad, overwrites the result of relu


def bad_backward(x: Float[Tensor, "batch 8"]):
    DropsInPlace()(x).sum().backward()


def bad_float_targets(logits: Float[Tensor, "batch 5"], labels: Int[Tensor, "batch"]):
    return F.cross_entropy(logits, labels.float())  # error: dtype


def some_item(logits: Float[Tensor, "batch 5"]):
    return logits.argmax(1).item()  # warning: shape, only when batch == 1


def some_last_batch(x: Float[Tensor, "batch 8"]):
    noise = torch.randn(4, 8, device=x.device)
    return torch.cat([x, noise], 1)  # warning: shape, only when batch == 4


def good_training_loop():
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Linear(4, 3)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(20):
        x, y = torch.randn(6, 8).to(device), torch.randint(3, (6,), device=device)
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        return model.eval()(x).cpu()  # type is float32[6, 3]


def bad_split(x: Float[Tensor, "batch 12"]):
    q, k, v = x.split(6, dim=1)  # error: shape, unpacks 3 tensors
    return q, k, v


def forgot_values(q: Float[Tensor, "batch 4"], rewards: Float[Tensor, "batch"]):
    return rewards + q.max(dim=1)  # error: shape, take its .values


def good_policy(x: Float[Tensor, "batch 4"]):
    normal = torch.distributions.Normal(x, x.new_ones(4))
    draws = normal.sample((3,))  # type is float[3, batch, 4]
    density = normal.log_prob(draws) + normal.entropy()  # type is float[3, batch, 4]
    discrete = torch.distributions.Categorical(logits=x)
    action = discrete.sample()  # type is int64[batch]
    return density.sum() + discrete.log_prob(action) + discrete.entropy()  # type is float[batch]


def bad_batches():
    data = torch.utils.data.TensorDataset(torch.ones(10, 8), torch.ones(10))
    for x, _ in torch.utils.data.DataLoader(data, batch_size=4):
        nn.Linear(7, 1)(x)  # error: shape


class AddsInPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.norm = nn.Linear(8, 8), nn.Linear(8, 8), nn.LayerNorm(8)

    def forward(self, x: Float[Tensor, "batch n 8"]):
        x = self.first(x)
        x += self.second(x)  # warning: grad, overwrites the input of linear
        x = self.first(x)
        x += self.second(self.norm(x))  # warning: grad, overwrites the input of layer_norm
        x = self.first(x)
        x /= x.norm(dim=-1, keepdim=True)  # warning: grad, overwrites the input of norm
        return x


class AddsToTheResult(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x: Float[Tensor, "batch n 8"]):
        x = self.first(x)
        if x.size(1) > 4:
            y = self.second(x)
        else:
            x *= 2
            y = self.second(x)
        y += x
        return y


def bad_residual_in_place(x: Float[Tensor, "batch n 8"]):
    AddsInPlace()(x).sum().backward()


def good_residual_in_place(x: Float[Tensor, "batch n 8"]):
    AddsToTheResult()(x).sum().backward()


def some_view_of_shifted_logits(logits: Float[Tensor, "batch n 8"]):
    return logits[:, :-1].view(-1, 8)  # warning: layout


def good_views_of_slices(x: Float[Tensor, "batch n 8"]):
    return x[1:].view(-1, 8), x[..., :4].view(-1, 4), x[:, 1:].view(len(x), -1), x[:, 1:] * 2


def some_view_of_feature_map(x: Float[Tensor, "batch 3 h w"]):
    features = nn.Conv2d(3, 4, 1)(x).relu()
    return features.permute(0, 2, 3, 1).view(-1, 4)  # warning: layout


def good_but_crossed_targets(q: Float[Tensor, "batch 4"], rewards: Float[Tensor, "batch"]):
    return (rewards + q.amax(1, keepdim=True)).mean()  # warning: broadcast


def crossed_targets(q: Float[Tensor, "batch 4"], rewards: Float[Tensor, "batch"]):
    return F.mse_loss(q[:, 0], rewards + q.amax(1).unsqueeze(1))  # warning: broadcast


def forgot_to_unpack(x: Float[Tensor, "n batch 8"]):
    return x + nn.MultiheadAttention(8, 2)(x, x, x)  # error: shape, got a tuple of 2


def some_condition(losses: Float[Tensor, "batch"]):
    return 0 if losses > 1 else 1  # warning: shape, only when batch == 1


class LooseTensors(nn.Module):
    def __init__(self):
        super().__init__()
        self.gates = [nn.Parameter(torch.ones(8))]  # warning: parameters, nn.ParameterList
        self.scale = torch.ones((), requires_grad=True)  # warning: parameters, no parameter
        self.shift = nn.Parameter(torch.ones(())) * 0.1  # warning: parameters, no parameter
        self.bias = nn.Parameter(torch.ones(8) * 0.1).float()
        self.groups = [self.bias]

    def forward(self, x: Float[Tensor, "batch 8"]):
        return x * self.gates[0] * self.scale + self.shift


def good_but_holds_loose_tensors(x: Float[Tensor, "batch 8"]):
    model = LooseTensors()
    assert [name for name, _ in model.named_parameters()] == ["bias"]
    return model(x)


class Thresholded(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(8, 1)

    def forward(self, x: Float[Tensor, "batch 8"], y: Float[Tensor, "batch 1"]):
        return F.mse_loss((self.score(x) > 0).float(), y)  # warning: grad, cut off


class Accuracy(Thresholded):
    @torch.no_grad()
    def forward(self, x: Float[Tensor, "batch 8"], y: Float[Tensor, "batch 1"]):
        return ((self.score(x) > 0) == y).float().mean()


def bad_loss_of_decisions(x: Float[Tensor, "batch 8"], y: Float[Tensor, "batch 1"]):
    Thresholded()(x, y).backward()


def good_metric(x: Float[Tensor, "batch 8"], y: Float[Tensor, "batch 1"]):
    return Accuracy()(x, y)


def bad_short_table():
    return nn.Embedding(8, 4)(torch.arange(0, 12)[None, :].expand(2, -1))  # error: shape, 8 rows


def good_short_table():
    positions, table = torch.arange(12), nn.Embedding(8, 4)
    first = table(positions[:8]), table(positions % 8)
    return first, table(positions.clamp_(max=7)), table(positions)


def bad_call_of_a_list(x: Float[Tensor, "batch 8"]):
    return nn.ModuleList([nn.Linear(8, 8)])(x)  # error: shape, cannot be called


class HitRate(Thresholded):
    def forward(self, x: Float[Tensor, "batch 8"], y: Float[Tensor, "batch 1"]):
        return ((self.score(x) > 0) == y).float().mean()
