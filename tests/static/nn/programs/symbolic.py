"""Layers whose sizes and options are not known numbers."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from shapesafe import CUDA, Bool, Dim, Float, Float32, Int


class Sequences(nn.Module):
    def __init__(self, d: Dim, heads: int, layers: int, k: int, bias: bool):
        super().__init__()
        layer = nn.TransformerEncoderLayer(d, heads, 4 * d, batch_first=True, bias=bias)
        self.encoder = nn.TransformerEncoder(layer, layers)
        self.rnn = nn.LSTM(d, 2 * d, layers, batch_first=True, bias=bias, bidirectional=True)
        self.causal = nn.Conv1d(d, d, k, padding=k - 1, groups=d, bias=bias)
        self.lazy = nn.LazyLinear(3)

    def forward(self, x: Float[Tensor, "b t d"], pad: Bool[Tensor, "b t"], n: Int[Tensor, "b"]):
        x = self.encoder(x, src_key_padding_mask=pad)  # type is float[b, t, d]
        y = self.rnn(x)[0]  # type is float[b, t, 4*d]
        packed, (state, _) = self.rnn(pack_padded_sequence(x, n.cpu(), True, False))
        y = state  # type is float[2*layers, b, 2*d]
        y = pad_packed_sequence(packed, True, total_length=x.size(1))[0]  # type is float[b, t, 4*d]
        y = self.causal(x.mT)[..., : x.size(1)]  # type is float[b, d, t]
        self.lazy(x)
        y = self.lazy.weight  # type is float[3, d]
        return y


def any_batch(x: Float32[Tensor, "*lead 8"], w: Float32[Tensor, "4 8"]):
    y = F.gelu(F.layer_norm(F.linear(x, w), [4]))  # type is float32[*lead, 4]
    return F.glu(F.pad(y, (1, 1)))  # type is float32[*lead, 3]


def any_padding(x: Float32[Tensor, "b 3 h w"], w: Float32[Tensor, "3 3 2 2"], padding):
    return x + F.conv2d(x, w, padding=padding)  # type is float32[b, 3, h, w]


def windows(x: Float32[Tensor, "b 3 h w"]):
    y = F.max_pool2d(x, 3, 2, 1)  # type is float32[b, 3, (h+1)//2, (w+1)//2]
    y = F.avg_pool2d(x, x.shape[2:])  # type is float32[b, 3, 1, 1]
    y = F.interpolate(x, scale_factor=0.5)  # type is float32[b, 3, h//2, w//2]
    return y


def mixed_precision(x: Float32[Tensor, "b 8", CUDA]):
    layer = nn.Linear(8, 8).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        y = F.gelu(layer(x))  # type is bfloat16[b, 8] on cuda
        y = layer(y)  # type is bfloat16[b, 8] on cuda
    return layer(y)  # warning: dtype, only if it is called under torch.autocast
