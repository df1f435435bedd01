import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

SIZES = {"batch": 4, "seq": 10}


def rotate_half(x):
    a, b = x.chunk(2, dim=-1)
    return torch.cat([-b, a], dim=-1)


def apply_rotary(x, cos, sin, rot_dim):
    front, rest = x[..., :rot_dim], x[..., rot_dim:]
    front = front * cos + rotate_half(front) * sin
    return torch.cat([front, rest], dim=-1)


class RotaryAttention(nn.Module):
    def __init__(self, dim: int, n_heads: int, rotary_fraction: float):
        super().__init__()
        self.n_heads = n_heads
        self.head_dim = dim // n_heads
        self.rot_dim = int(self.head_dim * rotary_fraction)
        exponents = torch.arange(0, self.rot_dim, 2) / self.rot_dim
        self.register_buffer("inv_freq", 10000.0**-exponents, persistent=False)
        self.qkv = nn.Linear(dim, 3 * dim)
        self.out = nn.Linear(dim, dim)

    def forward(self, x: Float[Tensor, "batch seq 48"]) -> Float[Tensor, "batch seq 48"]:
        b, t, d = x.shape
        q, k, v = self.qkv(x).view(b, t, 3, self.n_heads, self.head_dim).permute(2, 0, 3, 1, 4)
        angles = torch.outer(torch.arange(t, device=x.device, dtype=x.dtype), self.inv_freq)
        angles = torch.cat([angles, angles], dim=-1)
        cos, sin = angles.cos(), angles.sin()
        q = apply_rotary(q, cos, sin, self.rot_dim)
        k = apply_rotary(k, cos, sin, self.rot_dim)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(y.transpose(1, 2).reshape(b, t, d))


def build() -> RotaryAttention:
    return RotaryAttention(dim=48, n_heads=3, rotary_fraction=0.5)
