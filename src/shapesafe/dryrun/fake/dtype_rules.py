"""The dtype errors that meta kernels let through.

Where every size can be shrunk to 1, the real CPU kernel is asked. Tables cover the operators that
cannot be shrunk, and the places where CUDA differs from the CPU.
"""

import math
import re
from typing import Final

import torch
from torch import Tensor

from shapesafe.dryrun.fake.call import Call, Operand
from shapesafe.dryrun.fake.errors import Refusal
from shapesafe.dryrun.fake.layout import Spec, dtype_name


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PRODUCTS: Final = _names("mm addmm bmm baddbmm addbmm mv addmv dot vdot")
_FACTORISATIONS: Final = _names("""
    linalg_cholesky_ex cholesky cholesky_solve cholesky_inverse linalg_inv_ex _linalg_solve_ex
    _linalg_det _linalg_slogdet _linalg_svd _linalg_eigh linalg_eig _linalg_eigvals linalg_qr
    linalg_lu linalg_lu_factor_ex linalg_lu_solve linalg_solve_triangular triangular_solve
    linalg_pinv linalg_lstsq linalg_householder_product geqrf ormqr linalg_ldl_factor_ex
""")
_SHRINKABLE: Final = (
    _PRODUCTS
    | _FACTORISATIONS
    | _names("""
    addr _softmax _log_softmax _safe_softmax _softmax_backward_data _log_softmax_backward_data
    mse_loss smooth_l1_loss huber_loss soft_margin_loss binary_cross_entropy
    binary_cross_entropy_with_logits multi_margin_loss multilabel_margin_loss_forward
    mse_loss_backward smooth_l1_loss_backward huber_loss_backward soft_margin_loss_backward
    binary_cross_entropy_backward nll_loss_forward nll_loss2d_forward
    gather scatter scatter_add scatter_reduce index_select index_add index_copy index_fill
    index_reduce index_put _index_put_impl masked_fill masked_scatter put take fill embedding
    cumsum cumprod cummax cummin logcumsumexp sort median nanmedian mode kthvalue renorm dist
    polar complex _prelu_kernel log_sigmoid_forward hardswish hardsigmoid softplus elu gelu
    leaky_relu hardtanh threshold mish silu softshrink hardshrink rrelu_with_noise
    _cdist_forward _pdist_forward _euclidean_dist searchsorted bucketize histc trace isin
    normal uniform bernoulli exponential poisson multinomial
    floor_divide linalg_vector_norm norm _weight_norm_interface
""")
)

# The arguments that must have one dtype.
_ONE_DTYPE: Final = {
    "convolution": ("input", "weight", "bias"),
    "grid_sampler_2d": ("input", "grid"),
    "grid_sampler_3d": ("input", "grid"),
    "linalg_cross": ("self", "other"),
    "_trilinear": ("i1", "i2", "i3"),
    "_embedding_bag": ("weight", "per_sample_weights"),
    "_embedding_bag_forward_only": ("weight", "per_sample_weights"),
    **dict.fromkeys(_PRODUCTS, ("self", "mat1", "mat2", "batch1", "batch2", "mat", "vec")),
    **dict.fromkeys(("dot", "vdot"), ("self", "tensor", "other")),
}
_NORMS: Final = _names("native_layer_norm native_group_norm native_batch_norm")
_FLOATS_ONLY: Final = re.compile(
    r"(_?adaptive_(avg|max)_pool|fractional_max_pool|grid_sampler_|_?upsample_)(?!.*backward).*"
    r"|native_(layer|group|batch)_norm|native_dropout|glu|_embedding_bag(_forward_only)?|_ctc_loss"
    r"|max_unpool[23]d"
)
_FLOATS_ONLY_ON_CUDA: Final = _PRODUCTS | _names("""
    convolution _trilinear avg_pool2d avg_pool3d max_pool2d_with_indices max_pool3d_with_indices
""")
_NO_HALVES_ON_CUDA: Final = _FACTORISATIONS | _names(
    "_cdist_forward _pdist_forward polar _ctc_loss histc angle igamma igammac"
)
_HALVES: Final = (torch.float16, torch.bfloat16)
_INDICES: Final = (torch.int64, torch.int32)

_ABOUT_DTYPES: Final = re.compile(
    r"dtype|scalar ?type|not implemented for|floating.point|can't be cast|without overflow"
    r"|bool(ean)?\b|\b(Long|Int|Float|Double|Half|BFloat16|Byte|integral|complex)\b",
    re.IGNORECASE,
)
_MISSING_KERNEL: Final = re.compile(r"not implemented for '(\w+)'")
_EXOTIC: Final = ("ComplexHalf", "Float8", "UInt")
_MORE_ON_CUDA: Final = _names("abs trace histc")
_FILLS: Final = {
    **dict.fromkeys(("full", "full_like", "new_full"), "fill_value"),
    **dict.fromkeys(("fill", "masked_fill", "index_fill", "constant_pad_nd"), "value"),
}


def is_about_dtypes(message: str) -> bool:
    return _ABOUT_DTYPES.search(message) is not None


def check_dtypes(call: Call) -> list[torch.dtype] | None:
    """Raise `Refusal`, or return the dtypes of the results if the real kernel gave them."""
    family = call.traits.family
    if call.operands:
        _check_alike(call.operands_of(*_of_one_dtype(call)))
        _check_supported(call, call.operands[0])
    if family.startswith("_fft_") and call.operands[0].spec.dtype == torch.bfloat16:
        raise _refuse("has no bfloat16 kernel", call.operands[0])
    if family in _FILLS:
        _check_fill(call)
    if family in _NORMS:
        _check_norm(call)
    if family.startswith(("embedding", "_embedding_bag")) and "backward" not in family:
        _check_among(call.operands_of("indices", "offsets"), _INDICES, "indices as int32 or int64")
    if family in ("nll_loss_forward", "nll_loss2d_forward"):
        allowed = (torch.int64, torch.uint8) if family == "nll_loss_forward" else (torch.int64,)
        _check_among(call.operands_of("target"), allowed, "classes as int64")
    if family in ("rand_like", "randn_like"):
        dtype = call.named.get("dtype") or call.operands[0].spec.dtype
        if not (dtype.is_floating_point or dtype.is_complex):
            raise _refuse(f"has no kernel for {dtype_name(dtype)}", call.operands[0])
    if call.draws_globally:
        return None
    shrinkable = call.traits.pointwise or call.traits.reduction or family in _SHRINKABLE
    return _ask_the_kernel(call) if shrinkable and call.operands else None


def _of_one_dtype(call: Call) -> tuple[str, ...]:
    on_cpu = call.traits.family == "convolution" and not call.on_accelerator
    # Some of the CPU's kernels for these convert the bias, and the sizes choose the kernel.
    if on_cpu and (call.named["transposed"] or len(call.named["weight"].shape) == 5):
        return "input", "weight"
    return _ONE_DTYPE.get(call.traits.family, ())


def _refuse(message: str, *culprits: Operand) -> Refusal:
    return Refusal(message, "dtype", [operand.position for operand in culprits])


def _check_alike(operands: list[Operand]) -> None:
    dtypes = dict.fromkeys(dtype_name(operand.spec.dtype) for operand in operands)
    if len(dtypes) > 1:
        raise _refuse(f"needs tensors of one dtype, got {' and '.join(dtypes)}", *operands)


def _check_among(operands: list[Operand], allowed: tuple[torch.dtype, ...], role: str) -> None:
    for operand in operands:
        if operand.spec.dtype not in allowed:
            raise _refuse(wrong_indices(role, operand.spec.dtype), operand)


def wrong_indices(role: str, dtype: torch.dtype) -> str:
    return f"expects {role}, got {dtype_name(dtype)}; convert them with `.long()`"


def _check_supported(call: Call, first: Operand) -> None:
    family, dtype = call.traits.family, first.spec.dtype
    name, device = dtype_name(dtype), first.spec.device.type
    if not (dtype.is_floating_point or dtype.is_complex):
        resizes_bytes = dtype == torch.uint8 and "upsample" in family
        if resizes_bytes and ("nearest" in family or not call.on_accelerator):
            return
        slides = family in ("im2col", "col2im") and dtype != torch.bool
        if slides or _FLOATS_ONLY.fullmatch(family):
            raise _refuse(f"expects a floating-point tensor, got {name}", first)
        if device == "cuda" and family in _FLOATS_ONLY_ON_CUDA:
            raise _refuse(f"expects a floating-point tensor on {device}, got {name}", first)
    elif dtype in _HALVES and device == "cuda" and _lacks_halves(family):
        raise _refuse(f"has no {name} kernel on {device}", first)


def _lacks_halves(family: str) -> bool:
    is_special = re.match(r"special_.*(bessel|polynomial|zeta|ndtr|erfcx|airy)", family)
    return family in _NO_HALVES_ON_CUDA or is_special is not None


def _check_norm(call: Call) -> None:
    """Half inputs may meet float32 parameters on the CPU; on CUDA, only in batch norm."""
    first, *parameters = call.operands
    may_mix = call.traits.family == "native_batch_norm" or not call.on_accelerator
    in_float32 = all(operand.spec.dtype == torch.float32 for operand in parameters)
    if not (may_mix and first.spec.dtype in _HALVES and in_float32):
        _check_alike([first, *call.operands_of("weight", "bias")])
        if not call.on_accelerator:
            _check_alike([first, *parameters])


def _check_fill(call: Call) -> None:
    value = call.named.get(_FILLS[call.traits.family])
    dtype = call.named.get("dtype") or (call.operands[0].spec.dtype if call.operands else None)
    shape = call.named["size"] if "size" in call.named else call.operands[0].spec.shape
    if dtype not in (*_HALVES, torch.float32) or not isinstance(value, int | float):
        return
    if torch.finfo(dtype).max < abs(value) < math.inf and math.prod(shape) > 1:
        advice = "Use torch.finfo(x.dtype).min or .max"
        raise _refuse(f"cannot put {value:g} into {dtype_name(dtype)}. {advice}")


def _tiny(spec: Spec) -> Tensor:
    shape = [min(size, 1) for size in spec.shape]
    return torch.full(shape, spec.dtype.is_floating_point, dtype=spec.dtype, device="cpu")


def _tiny_without_halves(spec: Spec) -> Tensor:
    return _tiny(spec._replace(dtype=torch.float32) if spec.dtype in _HALVES else spec)


def _ask_the_kernel(call: Call) -> list[torch.dtype] | None:
    try:
        result = call.run(_tiny, "cpu")
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        message = str(error).partition("\n")[0]
        if missing := _MISSING_KERNEL.search(message):
            if call.on_accelerator and _cuda_has_kernel(call, missing[1]):
                return None
            dtypes = dict.fromkeys(dtype_name(operand.spec.dtype) for operand in call.operands)
            raise _refuse(f"has no kernel for {' with '.join(dtypes)}", *call.operands) from None
        # CUDA's arithmetic takes its numbers in float32, and the rest is the shrinking's fault.
        if is_about_dtypes(message) and not (call.on_accelerator and "overflow" in message):
            positions = range(len(call.operands))
            raise Refusal(f"fails: {message}", "dtype", positions, quoted=message) from None
        return None
    results = result if isinstance(result, tuple | list) else [result]
    return [tensor.dtype for tensor in results if isinstance(tensor, Tensor)]


def _cuda_has_kernel(call: Call, missing_on_cpu: str) -> bool:
    """CUDA has half kernels wherever the CPU has a float32 one, but for `_NO_HALVES_ON_CUDA`."""
    if missing_on_cpu not in ("Half", "BFloat16"):
        return call.traits.family in _MORE_ON_CUDA or missing_on_cpu.startswith(_EXOTIC)
    try:
        call.run(_tiny_without_halves, "cpu")
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        return _MISSING_KERNEL.search(str(error)) is None
    return True
