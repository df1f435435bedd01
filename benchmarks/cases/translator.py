"""An encoder-decoder transformer of about 200 lines, on which start-up time is measured."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional as F


@dataclass
class Config:
    vocabulary: int = 1000
    width: int = 64
    heads: int = 4
    hidden: int = 256
    layers: int = 3
    longest: int = 128
    dropout: float = 0.1
    padding: int = 0


def sinusoids(length: int, width: int) -> Tensor:
    positions = torch.arange(length).unsqueeze(1)
    rates = torch.exp(torch.arange(0, width, 2) * (-math.log(10_000.0) / width))
    table = torch.zeros(length, width)
    table[:, 0::2] = torch.sin(positions * rates)
    table[:, 1::2] = torch.cos(positions * rates)
    return table


class Embedding(nn.Module):
    positions: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.tokens = nn.Embedding(config.vocabulary, config.width, padding_idx=config.padding)
        self.register_buffer("positions", sinusoids(config.longest, config.width))
        self.dropout = nn.Dropout(config.dropout)
        self.longest = config.longest
        self.scale = math.sqrt(config.width)

    def forward(self, tokens: Int[Tensor, "batch length"]) -> Float[Tensor, "batch length width"]:
        length = tokens.size(1)
        assert length <= self.longest
        x = self.tokens(tokens) * self.scale
        return self.dropout(x + self.positions[:length])


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        assert config.width % config.heads == 0
        self.heads = config.heads
        self.query = nn.Linear(config.width, config.width)
        self.key_value = nn.Linear(config.width, 2 * config.width)
        self.output = nn.Linear(config.width, config.width)
        self.dropout = nn.Dropout(config.dropout)

    def split(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        return x.view(batch, length, self.heads, width // self.heads).transpose(1, 2)

    def forward(
        self,
        x: Float[Tensor, "batch queries width"],
        context: Float[Tensor, "batch keys width"],
        allowed: Bool[Tensor, "#batch #queries keys"],
    ) -> Float[Tensor, "batch queries width"]:
        keys, values = self.key_value(context).chunk(2, dim=-1)
        q, k, v = self.split(self.query(x)), self.split(keys), self.split(values)
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))
        scores = scores.masked_fill(~allowed.unsqueeze(1), float("-inf"))
        weights = self.dropout(scores.softmax(dim=-1))
        mixed = torch.einsum("bhqk,bhkd->bqhd", weights, v)
        return self.output(mixed.flatten(2))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(config.width, config.hidden),
            nn.GELU(),
            nn.Dropout(config.dropout),
            nn.Linear(config.hidden, config.width),
        )

    def forward(self, x: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch width"]:
        return self.layers(x)


class EncoderBlock(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.attention = Attention(config)
        self.feed_forward = FeedForward(config)
        self.norms = nn.ModuleList([nn.LayerNorm(config.width) for _ in range(2)])

    def forward(
        self, x: Float[Tensor, "batch source width"], present: Bool[Tensor, "batch source"]
    ) -> Float[Tensor, "batch source width"]:
        normed = self.norms[0](x)
        x = x + self.attention(normed, normed, present[:, None, :])
        return x + self.feed_forward(self.norms[1](x))


class DecoderBlock(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.attention = Attention(config)
        self.cross_attention = Attention(config)
        self.feed_forward = FeedForward(config)
        self.norms = nn.ModuleList([nn.LayerNorm(config.width) for _ in range(3)])

    def forward(
        self,
        x: Float[Tensor, "batch target width"],
        memory: Float[Tensor, "batch source width"],
        present: Bool[Tensor, "batch source"],
    ) -> Float[Tensor, "batch target width"]:
        length = x.shape[1]
        causal = torch.ones(length, length, dtype=torch.bool, device=x.device).tril()
        normed = self.norms[0](x)
        x = x + self.attention(normed, normed, causal[None])
        x = x + self.cross_attention(self.norms[1](x), memory, present[:, None, :])
        return x + self.feed_forward(self.norms[2](x))


class Translator(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embedding = Embedding(config)
        self.encoder = nn.ModuleList([EncoderBlock(config) for _ in range(config.layers)])
        self.decoder = nn.ModuleList([DecoderBlock(config) for _ in range(config.layers)])
        self.norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, config.vocabulary, bias=False)
        self.head.weight = self.embedding.tokens.weight

    def encode(self, source: Int[Tensor, "batch source"]) -> Float[Tensor, "batch source width"]:
        present = source != self.config.padding
        x = self.embedding(source)
        for block in self.encoder:
            x = block(x, present)
        return x

    def decode(
        self,
        target: Int[Tensor, "batch target"],
        memory: Float[Tensor, "batch source width"],
        present: Bool[Tensor, "batch source"],
    ) -> Float[Tensor, "batch target vocabulary"]:
        x = self.embedding(target)
        for block in self.decoder:
            x = block(x, memory, present)
        return self.head(self.norm(x))

    def forward(
        self, source: Int[Tensor, "batch source"], target: Int[Tensor, "batch target"]
    ) -> Float[Tensor, "batch target vocabulary"]:
        return self.decode(target, self.encode(source), source != self.config.padding)

    @torch.no_grad()
    def translate(
        self, source: Int[Tensor, "batch source"], start: int, steps: int
    ) -> Int[Tensor, "batch written"]:
        memory, present = self.encode(source), source != self.config.padding
        written = source.new_full((source.shape[0], 1), start)
        for _ in range(steps):
            scores = self.decode(written, memory, present)[:, -1]
            written = torch.cat([written, scores.argmax(dim=-1, keepdim=True)], dim=1)
        return written


def loss(
    model: Translator, source: Int[Tensor, "batch source"], target: Int[Tensor, "batch target"]
) -> Float[Tensor, ""]:
    scores = model(source, target[:, :-1])
    expected = target[:, 1:].flatten()
    return F.cross_entropy(scores.flatten(0, 1), expected, ignore_index=model.config.padding)


def main() -> None:
    config = Config()
    model = Translator(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    for _ in range(10):
        source = torch.randint(1, config.vocabulary, (8, 12))
        value = loss(model, source, source.flip(1))
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
    print(model.eval().translate(source, start=1, steps=12))


if __name__ == "__main__":
    main()
