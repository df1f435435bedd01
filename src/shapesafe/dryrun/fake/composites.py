"""Operators that torch builds from others, where CUDA builds them differently or values are read.

Each function takes the run, torch's own implementation, and the operator's arguments.
"""

from collections.abc import Callable
from typing import Any, Final

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from shapesafe.dryrun.fake import attention, recurrent, values
from shapesafe.dryrun.fake.devices import is_accelerator, shown
from shapesafe.dryrun.fake.dtype_rules import wrong_indices
from shapesafe.dryrun.fake.errors import MixedDevices, OutOfRange, Refusal, Undecidable
from shapesafe.dryrun.fake.layout import dtype_name
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.torch_compat import dryrun as internals
from shapesafe.torch_compat.dryrun import aten, place_of

Kernel = Callable[..., Any]
_TRANSFORMS: Final = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")


def _known(tensor: Tensor) -> Tensor | None:
    with internals.really():
        return values.values_of(tensor) if isinstance(tensor, FakeTensor) else None


def _dropout(machine: Machine, proceed: Kernel, x: Tensor, p: float, train: bool) -> Any:
    """CUDA keeps a mask of bools, where the CPU keeps one of floats."""
    if train and 0 < p < 1 and x.numel() and is_accelerator(place_of(x)):
        return aten.native_dropout(x, p, train)[0]
    return proceed(x, p, train)


def _attention(
    machine: Machine,
    proceed: Kernel,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    **options: Any,
) -> Any:
    """CUDA's fused kernels never hold the matrix of scores."""
    tensors = [query, key, value, *([] if mask is None else [mask])]
    if len(devices := {str(shown(place_of(t))) for t in tensors if t.dim()}) > 1:
        raise MixedDevices(devices)
    if not query.dtype.is_floating_point:
        raise Refusal(f"expects floating-point tensors, got {dtype_name(query.dtype)}", "dtype")
    if mask is not None and query.dim() == key.dim() >= 2:
        _check_mask(query, key, mask)
    grouped = options.get("enable_gqa", False)
    if not is_accelerator(place_of(query)):
        return proceed(query, key, value, mask, dropout, causal, **options)
    heads = attention.Heads(query, key, value, mask, grouped)
    if (result := attention.fused(heads, dropout, causal, machine.gpu_model)) is not None:
        return result
    with sdpa_kernel(SDPBackend.MATH):  # The stand-in would get the CPU's fused kernel.
        return proceed(query, key, value, mask, dropout, causal, **options)


def _check_mask(query: Tensor, key: Tensor, mask: Tensor) -> None:
    batch = [max(sizes) for sizes in zip(query.shape[:-2], key.shape[:-2], strict=True)]
    scores = [*batch, query.size(-2), key.size(-2)]
    pairs = zip(scores[::-1], mask.shape[::-1], strict=False)
    if mask.dim() > len(scores) or any(got not in (size, 1) for size, got in pairs):
        raise Refusal(f"expects a mask that broadcasts to {scores}, got {list(mask.shape)}")


def _one_hot(machine: Machine, proceed: Kernel, labels: Tensor, classes: int = -1) -> Any:
    if labels.dtype != torch.int64:
        raise Refusal(wrong_indices("classes as int64", labels.dtype), "dtype")
    known = None if getattr(labels, "is_made_up", False) else _known(labels)
    with internals.really():
        top = int(known.max()) if known is not None and known.numel() else None
    if classes == -1:
        classes = int(labels.max().item()) + 1
    elif top is not None and top >= classes:
        raise OutOfRange(f"has {classes} classes, so index {top} is out of range")
    return (labels.unsqueeze(-1) == torch.arange(classes, device=place_of(labels))).long()


def _tensor_split(machine: Machine, proceed: Kernel, x: Tensor, at: Tensor, axis: int = 0) -> Any:
    if is_accelerator(place_of(at)):
        raise Refusal("needs its indices on the CPU", "device")
    if (known := _known(at)) is None:
        raise Undecidable("the sizes of the pieces depend on a tensor's values")
    with internals.really():
        indices = known.tolist()
    return x.tensor_split(indices, axis)


def _pad_packed(
    machine: Machine,
    proceed: Kernel,
    data: Tensor,
    sizes: Tensor,
    batch_first: bool,
    _: Any,
    total: int,
) -> tuple[Tensor, Tensor]:
    if (known := _known(sizes)) is None:
        raise Undecidable("the lengths of the packed sequences are not known")
    with internals.really():
        steps, batch = len(known), int(known[0])
        lengths = (known > torch.arange(batch)[:, None]).sum(1)
    shape = [max(steps, total), batch, *data.shape[1:]]
    padded = recurrent.connected([data], [shape], data.dtype)[0]
    return (padded.transpose(0, 1) if batch_first else padded), machine.imitate(lengths)


def _fourier(machine: Machine, proceed: Kernel, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The CPU has no transforms in float16. CUDA has those whose lengths are powers of two."""
    if x.dtype not in (torch.float16, torch.complex32) or not is_accelerator(place_of(x)):
        return proceed(x, *args, **kwargs)
    result = proceed(x.to(torch.complex64 if x.is_complex() else torch.float32), *args, **kwargs)
    return result.to(torch.complex32 if result.is_complex() else torch.float16)


def _fourier_along_one(
    machine: Machine,
    proceed: Kernel,
    x: Tensor,
    length: int | None = None,
    axis: int = -1,
    *rest: Any,
) -> Any:
    result = _fourier(machine, proceed, x, length, axis, *rest)
    size = length or max(x.size(axis), result.size(axis))
    if result.dtype in (torch.float16, torch.complex32) and size.bit_count() != 1:
        raise Refusal(f"in float16 needs a length that is a power of two, got {size}", "dtype")
    return result


def _ctc_loss(
    machine: Machine, proceed: Kernel, scores: Tensor, targets: Tensor, *rest: Any
) -> Any:
    """The lengths may be on any device, but torch sees to that only for real tensors."""
    lengths = [tensor.to(place_of(scores)) for tensor in rest[:2]]
    return proceed(scores, targets, *lengths, *rest[2:])


def _pack_backward(machine: Machine, proceed: Kernel, grad: Tensor, shape: Any, *_: Any) -> Tensor:
    return grad.new_empty(shape)


COMPOSITES: Final[dict[str, Kernel]] = {
    "dropout": _dropout,
    "scaled_dot_product_attention": _attention,
    "one_hot": _one_hot,
    "ctc_loss.Tensor": _ctc_loss,
    "tensor_split.tensor_indices_or_sections": _tensor_split,
    "_pad_packed_sequence": _pad_packed,
    "_pack_padded_sequence_backward": _pack_backward,
    **{f"fft_{kind}": _fourier_along_one for kind in _TRANSFORMS},
    **{f"fft_{kind}{axes}": _fourier for kind in _TRANSFORMS for axes in "2n"},
    **recurrent.LAYERS,
}
