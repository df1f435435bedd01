"""Which of its fused kernels CUDA takes for `scaled_dot_product_attention`.

They never hold the matrix of scores, so the choice can change a model's memory several times over.
"""

from typing import Any, Final, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from shapesafe.dryrun.gpus import Gpu
from shapesafe.torch_compat.dryrun import EFFICIENT_ATTENTION_TAKES_GROUPS, aten

_HALVES: Final = (torch.float16, torch.bfloat16)
_WIDEST_FLASH_HEAD: Final = 256
_ALIGNMENT: Final = 8
_backends: Any = torch.backends.cuda


class Heads(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    is_grouped: bool


def fused(heads: Heads, dropout: float, causal: bool, gpu: Gpu) -> Tensor | None:
    """Return the result, or None if CUDA falls back to the plain formula."""
    if not _suits_any(heads):
        return None
    if _suits_flash(heads, causal, gpu):
        return _flash(heads, dropout, causal)
    if _suits_efficient(heads, gpu) or _suits_cudnn(heads, gpu):
        return _efficient(heads, dropout, causal)
    return None


def _suits_any(heads: Heads) -> bool:
    q, k, v, mask, is_grouped = heads
    if not (q.dim() == k.dim() == v.dim() == 4 and q.dtype == k.dtype == v.dtype):
        return False
    if mask is not None and mask.dtype not in (torch.bool, q.dtype):
        return False
    # A bias that was permuted into place, as T5's is, fails this.
    rows = (q, k, v) if mask is None or not mask.dim() else (q, k, v, mask)
    return (
        q.dtype != torch.float64
        and (q.size(1) == k.size(1) or (is_grouped and q.size(1) % max(k.size(1), 1) == 0))
        and (q.size(0), q.size(3)) == (k.size(0), k.size(3))
        and k.shape[:3] == v.shape[:3]
        and all(t.numel() and t.stride(-1) == 1 for t in rows)
    )


def _suits_flash(heads: Heads, causal: bool, gpu: Gpu) -> bool:
    q, k, v, mask, _ = heads
    return (
        _backends.flash_sdp_enabled()
        and gpu.capability >= (8, 0)
        and mask is None
        and q.dtype in _HALVES
        and q.size(3) == v.size(3) <= _WIDEST_FLASH_HEAD
        and (not causal or q.size(2) == k.size(2))
    )


def _suits_efficient(heads: Heads, gpu: Gpu) -> bool:
    q, k, v, _, _ = heads
    if q.dtype in _HALVES:
        alignment = _ALIGNMENT if gpu.capability >= (7, 0) else 1
    else:
        alignment = _ALIGNMENT // 2 if gpu.capability >= (8, 0) else 1
    return (
        _backends.mem_efficient_sdp_enabled()
        and (q.dtype != torch.bfloat16 or gpu.capability >= (8, 0))
        and (q.size(1) == k.size(1) or EFFICIENT_ATTENTION_TAKES_GROUPS)
        and q.size(3) % alignment == v.size(3) % alignment == 0
    )


def _suits_cudnn(heads: Heads, gpu: Gpu) -> bool:
    """It is tried before the plain formula only on Hopper and Blackwell."""
    q, _, v, mask, _ = heads
    return (
        _backends.cudnn_sdp_enabled()
        and gpu.capability[0] in (9, 10)
        and q.dtype in _HALVES
        and (mask is None or not mask.requires_grad)
        and all(t.size(3) % _ALIGNMENT == 0 and t.size(3) <= _WIDEST_FLASH_HEAD for t in (q, v))
    )


def _flash(heads: Heads, dropout: float, causal: bool) -> Tensor:
    width = heads.query.size(3)
    spare = -width % _ALIGNMENT
    operands = [pad(tensor, (0, spare)) if spare else tensor for tensor in heads[:3]]
    result: Tensor = aten._scaled_dot_product_flash_attention(*operands, dropout, causal)[0]
    return result[..., :width] if spare else result


def _efficient(heads: Heads, dropout: float, causal: bool) -> Tensor:
    q, k, v, mask, _ = heads
    if q.size(1) != k.size(1):  # Views, as the kernel reads each group's head where it is.
        k, v = (tensor[:, :1].expand(-1, q.size(1), -1, -1) for tensor in (k, v))
    if mask is not None:
        mask = mask.to(q.dtype).expand(*q.shape[:-1], k.size(2))
    kernel = aten._scaled_dot_product_efficient_attention
    result: Tensor = kernel(q, k, v, mask, True, dropout, causal)[0]
    return result
