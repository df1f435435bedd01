"""The `torch.*` functions behind `torch.nn.functional` that take other arguments than it does."""

from shapesafe.static.rules.call import NotUnderstood, OperatorCall, rule
from shapesafe.static.rules.nn import embedding, normalization, padding
from shapesafe.static.rules.nn.operands import read_input
from shapesafe.static.values import UNKNOWN, TensorValue, Value


@rule("torch.embedding")
def embedding_kernel(
    call: OperatorCall, weight: Value, indices: Value, *options: Value, **more: Value
) -> TensorValue:
    return embedding.embedding(call, indices, weight)


@rule("torch.constant_pad_nd")
def constant_pad_nd(call: OperatorCall, input: Value, pad: Value, value: Value = 0) -> TensorValue:
    return padding.pad(call, input, pad)


@rule("torch.dropout", "torch.alpha_dropout", "torch.feature_dropout")
def dropout(call: OperatorCall, input: Value, p: Value, train: Value) -> TensorValue:
    x = read_input(call, input)
    return call.result(x.shape, x.dtype, x)


@rule("torch.batch_norm")
def batch_norm(
    call: OperatorCall,
    input: Value,
    weight: Value,
    bias: Value,
    mean: Value,
    var: Value,
    *options: Value,
) -> Value:
    return normalization.batch_norm(call, input, mean, var, weight, bias)


@rule("torch.native_batch_norm")
def native_batch_norm(
    call: OperatorCall, input: Value, weight: Value, bias: Value, *rest: Value
) -> Value:
    """Unlike `batch_norm`, it does not check the lengths of its weights."""
    x = read_input(call, input)
    return _native(call.result(x.shape, x.dtype, x, weight, bias))


@rule("torch.group_norm")
def group_norm(
    call: OperatorCall,
    input: Value,
    num_groups: Value,
    weight: Value = None,
    bias: Value = None,
    *options: Value,
    **more: Value,
) -> TensorValue:
    return normalization.group_norm(call, input, num_groups, weight, bias)


@rule("torch.native_group_norm")
def native_group_norm(
    call: OperatorCall,
    input: Value,
    weight: Value,
    bias: Value,
    N: Value,
    C: Value,
    HxW: Value,
    group: Value,
    eps: Value,
) -> Value:
    if read_input(call, input).size(1) != C:
        raise NotUnderstood  # it goes by N and C, and not by the shape
    return _native(normalization.group_norm(call, input, group, weight, bias))


@rule("torch.native_layer_norm")
def native_layer_norm(
    call: OperatorCall,
    input: Value,
    normalized_shape: Value,
    weight: Value,
    bias: Value,
    eps: Value,
) -> Value:
    return _native(normalization.layer_norm(call, input, normalized_shape, weight, bias))


def _native(output: TensorValue) -> Value:
    """A `native_` norm also returns two statistics, whose shapes differ between devices."""
    return output, UNKNOWN, UNKNOWN
