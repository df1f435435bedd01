"""A Llama-style decoder with a key/value cache. See its types with `shapesafe shapes`."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import shapesafe as ss
from shapesafe import Dim, Float, Int


@dataclass(frozen=True)
class Config:
    vocab: Dim = 100
    heads: Dim = 4
    kv_heads: Dim = 2
    pairs: Dim = 4
    """Rotary embeddings turn pairs of features, so a head is `2*pairs` wide."""
    layers: Dim = 2


Hidden = Float[Tensor, "batch seq heads*2*pairs"]
Past = Float[Tensor, "batch kv_heads past 2*pairs"]
Present = Float[Tensor, "batch kv_heads past+seq 2*pairs"]


class Cache(NamedTuple):
    """The keys and values of the tokens so far, in every layer."""

    keys: Float[Tensor, "layers batch kv_heads past 2*pairs"]
    values: Float[Tensor, "layers batch kv_heads past 2*pairs"]


@ss.checked
def rotate(
    x: Float[Tensor, "batch any_heads seq head_width"], start: int
) -> Float[Tensor, "batch any_heads seq head_width"]:
    seq, width = x.shape[-2:]
    assert width % 2 == 0
    rates = 10_000 ** -(torch.arange(width // 2, device=x.device) / (width // 2))
    angles = torch.outer(start + torch.arange(seq, device=x.device), rates).to(x.dtype)
    first, second = x[..., : width // 2], x[..., width // 2 :]
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


@ss.checked
class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        assert config.heads % config.kv_heads == 0
        self.config = config
        width = config.heads * 2 * config.pairs
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, config.kv_heads * 2 * config.pairs, bias=False)
        self.value = nn.Linear(width, config.kv_heads * 2 * config.pairs, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(
        self, x: Hidden, past_keys: Past, past_values: Past
    ) -> tuple[Hidden, Present, Present]:
        batch, seq, width = x.shape
        heads, kv_heads, past = self.config.heads, self.config.kv_heads, past_keys.shape[2]
        queries = self.query(x).view(batch, seq, heads, -1).transpose(1, 2)
        keys = self.key(x).view(batch, seq, kv_heads, -1).transpose(1, 2)
        values = self.value(x).view(batch, seq, kv_heads, -1).transpose(1, 2)
        keys = torch.cat([past_keys, rotate(keys, past)], dim=2)
        values = torch.cat([past_values, values], dim=2)
        visible = torch.ones(seq, past + seq, dtype=torch.bool, device=x.device).tril(past)
        mixed = F.scaled_dot_product_attention(
            rotate(queries, past),
            keys.repeat_interleave(heads // kv_heads, dim=1),
            values.repeat_interleave(heads // kv_heads, dim=1),
            attn_mask=visible,
        )
        return self.out(mixed.transpose(1, 2).reshape(batch, seq, width)), keys, values


@ss.checked
class FeedForward(nn.Module):
    def __init__(self, width: Dim) -> None:
        super().__init__()
        self.gate = nn.Linear(width, 3 * width, bias=False)
        self.up = nn.Linear(width, 3 * width, bias=False)
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, x: Float[Tensor, "batch seq width"]) -> Float[Tensor, "batch seq width"]:
        hidden = F.silu(self.gate(x)) * self.up(x)
        return self.down(hidden)


@ss.checked
class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.heads * 2 * config.pairs
        self.attention_norm = nn.RMSNorm(width)
        self.attention = Attention(config)
        self.feed_forward_norm = nn.RMSNorm(width)
        self.feed_forward = FeedForward(width)

    def forward(self, x: Hidden, keys: Past, values: Past) -> tuple[Hidden, Present, Present]:
        mixed, keys, values = self.attention(self.attention_norm(x), keys, values)
        x = x + mixed
        return x + self.feed_forward(self.feed_forward_norm(x)), keys, values


@ss.checked
class Llama(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        width = config.heads * 2 * config.pairs
        self.embedding = nn.Embedding(config.vocab, width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.RMSNorm(width)
        self.head = nn.Linear(width, config.vocab, bias=False)

    def empty_cache(self, batch: Dim) -> Cache:
        config = self.config
        shape = (config.layers, batch, config.kv_heads, 0, 2 * config.pairs)
        return Cache(self.head.weight.new_zeros(shape), self.head.weight.new_zeros(shape))

    def forward(
        self, tokens: Int[Tensor, "batch seq"], cache: Cache
    ) -> tuple[
        Float[Tensor, "batch seq vocab"],
        Float[Tensor, "layers batch kv_heads past+seq 2*pairs"],
        Float[Tensor, "layers batch kv_heads past+seq 2*pairs"],
    ]:
        x = self.embedding(tokens)
        all_keys, all_values = [], []
        for index, block in enumerate(self.blocks):
            x, keys, values = block(x, cache.keys[index], cache.values[index])
            all_keys.append(keys)
            all_values.append(values)
        logits = self.head(self.norm(x))
        return logits, torch.stack(all_keys), torch.stack(all_values)


@torch.no_grad()
def main() -> float:
    """Decode token by token, and return how far that is from decoding all at once."""
    model = Llama(Config())
    tokens = torch.randint(100, (2, 6))
    at_once, _, _ = model(tokens, model.empty_cache(2))
    cache, steps = model.empty_cache(2), []
    for position in range(6):
        logits, keys, values = model(tokens[:, position : position + 1], cache)
        cache = Cache(keys, values)
        steps.append(logits)
    return float((torch.cat(steps, dim=1) - at_once).abs().max())


if __name__ == "__main__":
    print(f"cached and uncached logits differ by {main():.1e}")
