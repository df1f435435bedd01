import math

from jaxtyping import Float
from torch import Tensor, nn

SIZES = {"batch": 4, "seq": 10}


class SelfAttention(nn.Module):
    def __init__(self, dim: int, n_heads: int, head_dim: int):
        super().__init__()
        self.n_heads = n_heads
        self.head_dim = head_dim
        self.norm = nn.LayerNorm(dim)
        self.qkv = nn.Linear(dim, 3 * n_heads * head_dim, bias=False)
        self.proj = nn.Linear(n_heads * head_dim, dim)

    def forward(self, x: Float[Tensor, "batch seq 32"]) -> Float[Tensor, "batch seq 32"]:
        B, T, _ = x.shape
        qkv = self.qkv(self.norm(x)).view(B, T, 3, self.n_heads, self.head_dim)
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        scores = q @ k.transpose(-2, -1) / math.sqrt(self.head_dim)
        y = scores.softmax(dim=-1) @ v
        y = y.transpose(1, 2).reshape(B, T, self.n_heads * self.head_dim)
        return x + self.proj(y)


def build() -> SelfAttention:
    return SelfAttention(dim=32, n_heads=4, head_dim=12)
