"""A vision transformer for images of any size. See its types with `shapesafe shapes`."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import shapesafe as ss
from shapesafe import Dim, Float

GRID = 8


@ss.checked
class Block(nn.Module):
    def __init__(self, features: Dim, heads: int) -> None:
        super().__init__()
        assert features % heads == 0
        self.heads = heads
        self.attention_norm = nn.LayerNorm(features)
        self.qkv = nn.Linear(features, 3 * features)
        self.out = nn.Linear(features, features)
        self.mlp = nn.Sequential(
            nn.LayerNorm(features),
            nn.Linear(features, 4 * features),
            nn.GELU(),
            nn.Linear(4 * features, features),
        )

    def forward(
        self, x: Float[Tensor, "batch tokens features"]
    ) -> Float[Tensor, "batch tokens features"]:
        batch, tokens, features = x.shape
        qkv = self.qkv(self.attention_norm(x))
        qkv = qkv.view(batch, tokens, 3, self.heads, features // self.heads)
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4)
        scores = queries @ keys.transpose(-2, -1) * (features // self.heads) ** -0.5
        mixed = scores.softmax(dim=-1) @ values
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, tokens, features))
        return x + self.mlp(x)


@ss.checked
class ViT(nn.Module):
    def __init__(self, features: Dim, classes: Dim, heads: int = 4, depth: int = 2) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, features, kernel_size=4, stride=4)
        self.positions = nn.Parameter(0.02 * torch.randn(1, features, GRID, GRID))
        self.summary = nn.Parameter(torch.zeros(1, 1, features))
        self.blocks = nn.Sequential(*(Block(features, heads) for _ in range(depth)))
        self.head = nn.Linear(features, classes)

    def forward(
        self, image: Float[Tensor, "batch 3 height width"]
    ) -> Float[Tensor, "batch classes"]:
        grid = self.patches(image)
        grid = grid + F.interpolate(self.positions, size=grid.shape[-2:], mode="bilinear")
        x = grid.flatten(2).transpose(1, 2)
        x = torch.cat([self.summary.expand(image.shape[0], -1, -1), x], dim=1)
        x = self.blocks(x)
        return self.head(x[:, 0])


def main() -> tuple[int, ...]:
    logits = ViT(features=32, classes=10)(torch.randn(2, 3, 24, 40))
    return tuple(logits.shape)


if __name__ == "__main__":
    print(main())
