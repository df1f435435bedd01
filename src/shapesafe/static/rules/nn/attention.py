"""Scaled dot-product and multi-head attention."""

from typing import Final

from shapesafe.spec.conditions import divisible
from shapesafe.spec.sizes import Size
from shapesafe.static.rules.arguments import (
    Part,
    parts_of,
    read_flag,
    read_sequence,
    read_size,
    read_tensor,
)
from shapesafe.static.rules.axes import split_last, with_rank
from shapesafe.static.rules.broadcasting import broadcast, require_expands
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.nn.layer_helpers import require_divisible
from shapesafe.static.rules.nn.operands import (
    assume_nonempty,
    expect_rank,
    expect_shape,
    expect_size,
    full_precision,
    functional,
    helper,
    is_empty,
    low_precision,
    present,
    read_optional,
)
from shapesafe.static.rules.promotion import restrict, restrict_unless_empty, same_dtype
from shapesafe.static.rules.wording import size_text
from shapesafe.static.values import (
    FLOATING,
    UNKNOWN,
    Axes,
    TensorValue,
    Value,
    shape_of,
)

_MASKS: Final = FLOATING.members | {"bool"}


def _read_mask(call: OperatorCall, value: Value) -> TensorValue | None:
    mask = read_optional(value)
    if mask and mask.dtype and mask.dtype.members.isdisjoint(_MASKS):
        call.fail(
            "dtype",
            f"{call.subject} expects a bool or floating-point mask, got {mask.dtype}; "
            "convert it with `.bool()`",
        )
    return mask


@functional("scaled_dot_product_attention")
def scaled_dot_product_attention(
    call: OperatorCall,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value = None,
    dropout_p: Value = None,
    is_causal: Value = None,
    scale: Value = None,
    enable_gqa: Value = False,
) -> TensorValue:
    q, k, v = (low_precision(call, tensor) for tensor in (query, key, value))
    if any(map(is_empty, (q, k, v))):  # torch answers at once, and checks little
        return call.result(
            shape_of([*split_last(call, q, 1)[0], *split_last(call, v, 1)[1]]), q.dtype, q
        )
    q_batch, (length, width) = split_last(call, q, 2)
    k_batch, (keys, key_width) = split_last(call, k, 2)
    v_batch, (values, value_width) = split_last(call, v, 2)
    if (key_width, values) != (width, keys):
        assume_nonempty(call, q, k, v)
    expect_size(call, key_width, width, "features in each key, as in each query")
    expect_size(call, values, keys, "values, one for each key")
    if enable_gqa is not False:
        k_batch, v_batch = (_share_heads(call, q_batch, b, enable_gqa) for b in (k_batch, v_batch))
    scores = broadcast(call, shape_of(q_batch), shape_of(k_batch))
    if mask := _read_mask(call, attn_mask):
        require_expands(call, mask.shape, shape_of([*parts_of(scores), length, keys]), "a mask")
    batch = parts_of(broadcast(call, scores, shape_of(v_batch)))
    dtype = restrict_unless_empty(call, same_dtype(call, q, k, v), FLOATING, q, k, v)
    return call.result(shape_of([*batch, length, value_width]), dtype, *present(q, k, v, mask))


def _share_heads(
    call: OperatorCall, queries: list[Part], keys: list[Part], grouped: Value
) -> list[Part]:
    """With `enable_gqa`, each head of the keys serves several heads of the queries."""
    if not queries or not keys:
        return keys
    many, few = queries[-1], keys[-1]
    if isinstance(many, Axes) or isinstance(few, Axes):
        return queries
    if grouped is True:
        call.require(
            divisible(many, few),
            "shape",
            lambda: (
                f"{call.subject} cannot share {size_text(call, few)} heads of keys and values "
                f"among {size_text(call, many)} heads of queries"
            ),
            domain=True,
        )
    return [*keys[:-1], many]


@helper("multi_head_attention")
def multi_head_attention(
    call: OperatorCall,
    query: Value,
    key: Value,
    value: Value,
    *,
    widths: Value,
    num_heads: Value,
    out_weight: Value,
    bias_k: Value,
    add_zero_attn: Value,
    batch_first: Value,
    key_padding_mask: Value,
    need_weights: Value,
    attn_mask: Value,
    average_attn_weights: Value,
    is_causal: Value,
) -> Value:
    """`widths` are those that query, key and value must have."""
    q, k, v, weight = (low_precision(call, tensor) for tensor in (query, key, value, out_weight))
    padding, mask = _read_mask(call, key_padding_mask), _read_mask(call, attn_mask)
    expect_rank(call, q, (2, 3), "a query")
    nouns = ("features", "features in each key", "features in each value")
    for tensor, width, noun in zip((q, k, v), read_sequence(widths), nouns, strict=True):
        expect_size(call, split_last(call, tensor, 1)[1][0], read_size(call, width), noun)
    outputs, _ = with_rank(call, weight, 2, "an output weight")
    dtype = restrict(call, same_dtype(call, q, k, v, weight), FLOATING)
    shape = shape_of([*split_last(call, q, 1)[0], outputs])
    output = call.result(shape, dtype, *present(q, k, v, weight, padding, mask))
    if q.rank is None or not isinstance(batch_first, int):
        return output, None if need_weights is False else UNKNOWN

    def layout(tensor: TensorValue, what: str) -> tuple[list[Size], Size]:
        sizes = with_rank(call, tensor, q.rank or 0, what)[:-1]
        return (sizes[:-1], sizes[-1]) if batch_first else (sizes[1:], sizes[0])

    (batch, length), (_, keys) = layout(q, "a query"), layout(k, "a key")
    advice = "" if batch_first or not batch else "axis 1 is the batch unless batch_first=True"
    leading = [*batch, keys] if batch_first else [keys, *batch]
    for tensor, what in ((k, "a key"), (v, "a value")):
        expect_shape(call, tensor.shape, [*leading, *split_last(call, tensor, 1)[1]], what, advice)
    heads = read_size(call, num_heads)
    if padding:
        expect_shape(call, padding.shape, [*batch, keys], "a key_padding_mask", advice)
    # A causal mask is not looked at if the kernel can make its own.
    if mask and (is_causal is False or is_causal is None or padding or need_weights is True):
        expect_rank(call, mask, (2, 3), "an attention mask")
        stacked = [heads * (batch[0] if batch else 1)] if mask.rank == 3 else []
        if mask.rank is not None:
            expect_shape(call, mask.shape, [*stacked, length, keys], "an attention mask", advice)
    options = (need_weights, average_attn_weights, add_zero_attn)
    if need_weights is False:
        return output, None
    if bias_k is UNKNOWN or not all(isinstance(option, int) for option in options):
        return output, UNKNOWN
    columns = keys + (bias_k is not None) + bool(add_zero_attn)
    weights = (*batch, *([] if average_attn_weights else [heads]), length, columns)
    return output, call.result(weights, full_precision(call, output).dtype, output)


@functional("multi_head_attention_forward")
def multi_head_attention_forward(
    call: OperatorCall,
    query: Value,
    key: Value,
    value: Value,
    embed_dim_to_check: Value,
    num_heads: Value,
    in_proj_weight: Value,
    in_proj_bias: Value,
    bias_k: Value,
    bias_v: Value,
    add_zero_attn: Value,
    dropout_p: Value,
    out_proj_weight: Value,
    out_proj_bias: Value,
    training: Value = True,
    key_padding_mask: Value = None,
    need_weights: Value = True,
    attn_mask: Value = None,
    use_separate_proj_weight: Value = False,
    q_proj_weight: Value = None,
    k_proj_weight: Value = None,
    v_proj_weight: Value = None,
    static_k: Value = None,
    static_v: Value = None,
    average_attn_weights: Value = True,
    is_causal: Value = False,
) -> Value:
    if static_k is not None or static_v is not None:
        raise NotUnderstood
    width = read_size(call, embed_dim_to_check)
    require_divisible(call, width, "embed_dim", num_heads, "num_heads")
    widths = [width] * 3
    if read_flag(use_separate_proj_weight):
        matrices = [read_tensor(w) for w in (q_proj_weight, k_proj_weight, v_proj_weight)]
        widths[1:] = [with_rank(call, matrix, 2, "a weight")[1] for matrix in matrices[1:]]
        for matrix, inputs in zip(matrices, widths, strict=True):
            expect_shape(call, matrix.shape, [width, inputs], "a projection")
    else:
        matrices = [read_tensor(in_proj_weight)]
        expect_shape(call, matrices[0].shape, [3 * width, width], "an in_proj_weight")
    outputs, inputs = with_rank(call, read_tensor(out_proj_weight), 2, "an output weight")
    expect_size(call, inputs, width, "columns in its output weight")
    if bias := read_optional(in_proj_bias):
        require_expands(call, (bias.sizes or ())[-1:], (3 * width,), "a bias")
    if bias := read_optional(out_proj_bias):
        require_expands(call, (bias.sizes or ())[-1:], (outputs,), "a bias")
    for extra in present(read_optional(bias_k), read_optional(bias_v)):
        expect_size(call, split_last(call, extra, 1)[1][0], width, "features in bias_k and bias_v")
    return multi_head_attention(
        call,
        query,
        key,
        value,
        widths=widths,
        num_heads=num_heads,
        out_weight=out_proj_weight,
        bias_k=bias_k,
        add_zero_attn=add_zero_attn,
        batch_first=False,
        key_padding_mask=key_padding_mask,
        need_weights=need_weights,
        attn_mask=attn_mask,
        average_attn_weights=average_attn_weights,
        is_causal=is_causal,
    )
