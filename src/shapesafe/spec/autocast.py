"""What CUDA's autocast does to each operator, by its name in ATen."""

from typing import Final

_LOWER: Final = """
    _convolution _convolution.deprecated convolution conv1d conv2d conv3d conv_tbc conv_transpose1d
    conv_transpose2d.input conv_transpose3d.input cudnn_convolution cudnn_convolution_transpose
    mm bmm mv addmm addbmm baddbmm addmv addr matmul linear einsum chain_matmul linalg_multi_dot
    linalg_vecdot prelu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell _thnn_fused_lstm_cell
    _thnn_fused_gru_cell scaled_dot_product_attention _scaled_dot_product_flash_attention
"""
_FLOAT32: Final = """
    exp expm1 log log2 log10 log1p logsumexp softplus reciprocal rsqrt erfinv acos asin tan sinh
    cosh pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar
    layer_norm native_layer_norm group_norm rms_norm renorm frobenius_norm.dim nuclear_norm
    nuclear_norm.dim norm.Scalar norm.ScalarOpt_dim dist cdist pdist cosine_similarity
    l1_loss mse_loss smooth_l1_loss huber_loss kl_div nll_loss nll_loss2d poisson_nll_loss
    binary_cross_entropy_with_logits cosine_embedding_loss hinge_embedding_loss soft_margin_loss
    margin_ranking_loss multi_margin_loss multilabel_margin_loss triplet_margin_loss
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    linalg_matrix_sqrth norm.names_ScalarOpt_dim
"""
_FLOAT32_RESULT: Final = """
    sum sum.dim_IntList prod prod.dim_int cumsum cumprod softmax.int log_softmax.int
    linalg_vector_norm linalg_matrix_norm linalg_matrix_norm.str_ord
    sum.dim_DimnameList prod.dim_Dimname cumsum.dimname cumprod.dimname softmax.Dimname
    log_softmax.Dimname
"""
_WIDEST: Final = """
    addcmul addcdiv atan2 bilinear cross dot vdot tensordot grid_sampler index_put scatter_add
"""
POLICIES: Final = {
    name: policy
    for policy, names in {
        "lower": _LOWER,
        "float32": _FLOAT32,
        "float32 result": _FLOAT32_RESULT,
        "widest": _WIDEST,
        "refused": "binary_cross_entropy",
    }.items()
    for name in names.split()
}


# What the CPU's autocast runs in float32 or in the widest dtype, and CUDA's leaves alone.
CPU_ONLY: Final = frozenset(
    {"trace", "quantile", "nanquantile", "polar", "view_as_complex", "stft", "pinverse", "inverse"}
    | {"index_copy"}
)


def functions_with(*policies: str) -> set[str]:
    """Return the operators that have one of these policies, by their short names in Python."""
    names = (name for name, policy in POLICIES.items() if policy in policies)
    return {name.partition(".")[0].removeprefix("linalg_") for name in names}
