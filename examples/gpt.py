"""Train a small byte-level GPT on the language reference that ships with Python: `make gpt`."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import shapesafe as ss
from shapesafe import Dim, Float, Int

BYTE_VALUES = 256


@dataclass(frozen=True)
class Config:
    vocab: Dim = BYTE_VALUES
    width: Dim = 96
    heads: int = 4
    layers: int = 3
    context: int = 64


@ss.checked
class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        assert config.width % config.heads == 0
        self.heads = config.heads
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.out = nn.Linear(config.width, config.width)

    def forward(self, x: Float[Tensor, "batch seq width"]) -> Float[Tensor, "batch seq width"]:
        batch, seq, width = x.shape
        qkv = self.qkv(x).view(batch, seq, 3, self.heads, width // self.heads)
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(mixed.transpose(1, 2).reshape(batch, seq, width))


@ss.checked
class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(config.width)
        self.attention = Attention(config)
        self.mlp = nn.Sequential(
            nn.LayerNorm(config.width),
            nn.Linear(config.width, 4 * config.width),
            nn.GELU(),
            nn.Linear(4 * config.width, config.width),
        )

    def forward(self, x: Float[Tensor, "batch seq width"]) -> Float[Tensor, "batch seq width"]:
        x = x + self.attention(self.attention_norm(x))
        return x + self.mlp(x)


@ss.checked
class GPT(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.context = config.context
        self.tokens = nn.Embedding(config.vocab, config.width)
        self.positions = nn.Embedding(config.context, config.width)
        self.blocks = nn.ModuleList([Block(config) for _ in range(config.layers)])
        self.norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, config.vocab, bias=False)
        self.head.weight = self.tokens.weight
        nn.init.normal_(self.tokens.weight, std=0.02)
        nn.init.normal_(self.positions.weight, std=0.02)

    def forward(self, text: Int[Tensor, "batch seq"]) -> Float[Tensor, "batch seq vocab"]:
        seq = text.shape[1]
        assert seq <= self.context
        x = self.tokens(text) + self.positions(torch.arange(seq, device=text.device))
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


@ss.checked
def loss(
    model: GPT, text: Int[Tensor, "batch seq"], following: Int[Tensor, "batch seq"]
) -> Float[Tensor, ""]:
    return F.cross_entropy(model(text).flatten(0, 1), following.flatten())


@ss.checked
def windows(
    text: Int[Tensor, "length"], context: Dim, stride: int
) -> tuple[Int[Tensor, "windows context"], Int[Tensor, "windows context"]]:
    """Stretches of the text, and the same stretches one byte further on."""
    assert len(text) > context
    rows = text.unfold(0, context + 1, stride)
    return rows[:, :-1], rows[:, 1:]


def load_text() -> Tensor:
    # Some topics quote others whole. Left in, they would be in both halves of the split.
    paragraphs = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    return torch.tensor(list("\n".join(dict.fromkeys(paragraphs)).encode()))


def fit(config: Config, steps: int, checkpoint: Path | None = None) -> ss.Run[ss.AdamW, GPT]:
    text = load_text()
    cut = len(text) * 19 // 20
    torch.manual_seed(0)
    model = GPT(config)
    undecayed = ss.Group(lambda name, parameter: parameter.ndim < 2, weight_decay=0)
    return ss.train(
        model,
        ss.init_optimizer(ss.AdamW(lr=4e-3, weight_decay=0.1), model, groups=[undecayed]),
        loss=loss,
        data=windows(text[:cut], config.context, stride=1),
        validation=windows(text[cut:], config.context, stride=config.context),
        steps=steps,
        every=max(steps // 4, 1),
        batch_size=32,
        schedule=ss.schedules.warmup(steps // 10, then=ss.schedules.cosine(steps, end=0.1)),
        clip_norm=1.0,
        checkpoint=checkpoint,
    )


@torch.no_grad()
def continue_text(model: GPT, prompt: str, length: int, temperature: float = 0.7) -> str:
    text = list(prompt.encode())
    for _ in range(length):
        logits = model(torch.tensor([text[-model.context :]]))[0, -1]
        text.append(int(torch.multinomial((logits / temperature).softmax(-1), 1)))
    return bytes(text).decode(errors="replace")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--checkpoint", type=Path, help="a file to save to and resume from")
    options = parser.parse_args()
    run = fit(Config(), options.steps, options.checkpoint)
    if run.rank == 0:
        print("held-out loss per byte:", *(f"{mean:.2f}" for mean in run.history["val_loss"]))
        print(continue_text(run.model.eval(), "The class ", 300))


if __name__ == "__main__":
    main()
