"""Match one tensor or array against its type."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from shapesafe.runtime.bindings import Bindings, Mismatch
from shapesafe.runtime.hints import ArrayHint, TensorHint
from shapesafe.runtime.shapes import match_shape
from shapesafe.spec import misfits
from shapesafe.spec.tensor_type import TensorType
from shapesafe.torch_compat.autograd import is_grad_flag_hidden

_LAZY = (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer)


def match_tensor(
    hint: TensorHint, tensor: Tensor, path: str, bindings: Bindings
) -> Mismatch | None:
    expected = hint.tensor_type
    if hint.dtypes is not None and tensor.dtype not in hint.dtypes:
        return Mismatch("dtype", misfits.DTYPE, tensor.dtype, expected.dtype.name)
    if has_sizes(tensor):
        mismatch = match_shape(expected.shape, tensor.shape, path, bindings)
        if mismatch is not None:
            return mismatch
    for match in (_match_dtype_var, _match_device, _match_grad, _match_layout):
        mismatch = match(expected, tensor, path, bindings)
        if mismatch is not None:
            return mismatch
    return None


def match_array(hint: ArrayHint, array: Any, path: str, bindings: Bindings) -> Mismatch | None:
    is_of_dtype = is_dynamo_compiling() or isinstance(array, hint.kind)  # not traceable
    if not is_of_dtype:
        name = hint.text.partition("[")[0]
        return Mismatch("dtype", misfits.DTYPE, array.dtype, name)
    return match_shape(hint.shape, array.shape, path, bindings)


def has_sizes(tensor: Tensor) -> bool:
    ragged = tensor.is_nested and tensor.layout == torch.strided
    return not ragged and not isinstance(tensor, _LAZY)


def _match_dtype_var(
    expected: TensorType, tensor: Tensor, path: str, bindings: Bindings
) -> Mismatch | None:
    if expected.dtype_var is None:
        return None
    key = f"dtype {expected.dtype_var.name}"
    if key not in bindings.values:
        bindings.bind(key, tensor.dtype, path)
    bound = bindings.values[key]
    if tensor.dtype == bound or _autocast_mixes(tensor, bound):
        return None
    template = misfits.DTYPE + misfits.LIKE
    return Mismatch("dtype", template, tensor.dtype, bound, bindings.origins[key])


def _autocast_mixes(tensor: Tensor, other: torch.dtype) -> bool:
    kind = tensor.device.type
    if not (torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)):
        return False
    mixed = (torch.float32, torch.get_autocast_dtype(kind))
    return tensor.dtype in mixed and other in mixed


def _match_device(
    expected: TensorType, tensor: Tensor, path: str, bindings: Bindings
) -> Mismatch | None:
    if expected.device is None and expected.device_var is None:
        return None
    device = tensor.device
    if expected.device is not None and not expected.device.admits(device.type, device.index):
        return Mismatch("device", misfits.DEVICE, device, expected.device)
    if expected.device_var is None:
        return None
    key = f"device {expected.device_var.name}"
    if key not in bindings.values:
        bindings.bind(key, device, path)
    if device == bindings.values[key]:
        return None
    template = misfits.DEVICE + misfits.LIKE
    return Mismatch("device", template, device, bindings.values[key], bindings.origins[key])


def _match_grad(
    expected: TensorType, tensor: Tensor, path: str, bindings: Bindings
) -> Mismatch | None:
    if expected.grad is None or tensor.requires_grad == expected.grad.required:
        return None
    if not expected.grad.required:
        return Mismatch("grad", misfits.HAS_GRAD)
    if (bindings.in_result and not torch.is_grad_enabled()) or is_grad_flag_hidden():
        return None
    return Mismatch("grad", misfits.NEEDS_GRAD)


def _match_layout(
    expected: TensorType, tensor: Tensor, path: str, bindings: Bindings
) -> Mismatch | None:
    if expected.layout is None or tensor.layout == getattr(torch, expected.layout.name):
        return None
    return Mismatch("layout", misfits.LAYOUT, tensor.layout, expected.layout.name)
