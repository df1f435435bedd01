"""Common mistakes with layers, and the words that they get."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shapesafe import CUDA, Bool, Float, Int


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(8))
        self.head = nn.Linear(128, 10)
        self.rnn = nn.LSTM(32, 64, batch_first=True)
        self.attend = nn.MultiheadAttention(32, 4)
        self.embed = nn.Embedding(10, 4)
        self.layer = nn.TransformerEncoderLayer(64, 4)
        self.act = nn.GELU()

    def width(self, x: Float[Tensor, "b 64"]):
        return self.head(x)  # error: shape, self.head expects 128 features, got 64

    def norm(self, x: Float[Tensor, "b 3 h w"]):
        return self.net(x)  # error: shape, self.net[1] expects 8 channels, got 16

    def channels_last(self, x: Float[Tensor, "b 28 28 3"]):
        return self.net(x)  # error: shape, self.net[0] expects 3 channels, got 28

    def too_small(self, x: Float[Tensor, "b 3 2 2"]):
        return self.net(x)  # error: shape, needs a size of at least 3 to fit its kernel, got 2

    def not_unpacked(self, x: Float[Tensor, "b t 32"]):
        return self.head(self.rnn(x))  # error: shape, expects a tensor, got a tuple

    def state_batch_first(self, x: Float[Tensor, "4 t 32"]):
        state = x.new_zeros(4, 1, 64)
        return self.rnn(x, (state, state))  # error: shape, hidden state of shape [1, 4, 64]

    def time_first(self, x: Float[Tensor, "b t 32"], pad: Bool[Tensor, "b t"]):
        return self.attend(x, x, x, pad)  # warning: shape, unless batch_first=True

    def int_mask(self, x: Float[Tensor, "t b 32"], pad: Int[Tensor, "b t"]):
        return self.attend(x, x, x, pad)  # error: dtype, a bool or floating-point mask

    def float_indices(self, x: Float[Tensor, "b t"]):
        return self.embed(x)  # error: dtype, expects indices as int32 or int64, got float

    def inside(self, x: Float[Tensor, "b t 32"]):
        return self.layer(x)  # error: shape, self.layer.self_attn expects 64 features, got 32

    def int_activation(self, x: Int[Tensor, "b"]):
        return self.act(x)  # error: dtype, has dtype int, expected Float


def heads() -> None:
    nn.MultiheadAttention(30, 4)  # error: shape, embed_dim (30) to be divisible by num_heads (4)


def projection() -> None:
    nn.LSTM(2, 3, proj_size=3)  # error: shape, needs a proj_size (3) below hidden_size (3)


def initialise() -> None:
    nn.init.xavier_uniform_(nn.Linear(2, 3).bias)  # error: shape, at least 2 axes


def column_of_classes(x: Float[Tensor, "b 10"], y: Int[Tensor, "b 1"]):
    return F.cross_entropy(x, y)  # error: shape, expects targets of shape [b], got [b, 1]


def classes_last(x: Float[Tensor, "b 16 65"], y: Int[Tensor, "b 16"]):
    return F.cross_entropy(x, y)  # error: shape, it takes axis 1 of its input for the classes


def all_pairs(x: Float[Tensor, "b 1"], y: Float[Tensor, "b"]):
    return F.mse_loss(x, y)  # warning: broadcast, [b, 1] and [b] to [b, b]


def one_target(x: Float[Tensor, "b n"], y: Float[Tensor, "n"]):
    return F.mse_loss(x, y)


def int_labels(x: Float[Tensor, "b"], y: Int[Tensor, "b"]):
    return F.binary_cross_entropy_with_logits(x, y)  # error: dtype, `.float()`


def unsafe_under_autocast(x: Float[Tensor, "b", CUDA]):
    with torch.autocast("cuda", torch.float16):
        return F.binary_cross_entropy(x, x)  # error: dtype, BCEWithLogitsLoss


def lengths_on_the_gpu(x: Float[Tensor, "t b 3", CUDA], n: Int[Tensor, "b", CUDA]):
    return nn.utils.rnn.pack_padded_sequence(x, n)  # error: device, lengths on the CPU
