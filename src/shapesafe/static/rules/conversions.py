"""Changing a tensor's dtype, device or place in the graph, and asking about whole tensors."""

from dataclasses import replace
from typing import Final

from shapesafe.static.rules.arguments import (
    detached,
    read_device,
    read_dtype,
    read_tensor,
)
from shapesafe.static.rules.broadcasting import broadcast
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.rules.naming import function, function_and_method, method, short_name
from shapesafe.static.rules.promotion import promote, promote_types
from shapesafe.static.values import (
    CPU,
    SOME_BOOL,
    SOME_STR,
    UNKNOWN,
    DeviceValue,
    DType,
    TensorValue,
    Value,
)

_CASTS: Final = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "bfloat16": "bfloat16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
    "byte": "uint8",
    "bool": "bool",
    "cfloat": "complex64",
    "cdouble": "complex128",
    "chalf": "complex32",
}


def converted(
    call: OperatorCall, tensor: TensorValue, dtype: DType | None, device: DeviceValue | None
) -> TensorValue:
    flag = call.gradient_flag(dtype, tensor)
    if call.grad_enabled is False and tensor.requires_grad is not False:
        flag = None  # with nothing to change, torch returns the tensor itself
    return replace(tensor, dtype=dtype, device=device, requires_grad=flag)


@method(" ".join(_CASTS))
def cast(call: OperatorCall, input: Value, memory_format: Value = None) -> Value:
    tensor = read_tensor(input)
    return converted(call, tensor, DType.named(_CASTS[short_name(call)]), tensor.device)


@method("to")
def to(call: OperatorCall, input: Value, *args: Value, **kwargs: Value) -> Value:
    tensor = read_tensor(input)
    dtype, device = tensor.dtype, tensor.device
    first = args[0] if args else kwargs.get("other", kwargs.get("tensor"))
    if isinstance(first, TensorValue):
        return converted(call, tensor, first.dtype, first.device)
    if isinstance(first, DType | type):
        return converted(
            call, tensor, read_dtype(first, dtype), read_device(kwargs.get("device"), device)
        )
    second = args[1] if len(args) > 1 and not isinstance(args[1], bool) else kwargs.get("dtype")
    if first is UNKNOWN and second is None:
        dtype = None  # it may be a device, a dtype or a tensor
    device = read_device(kwargs.get("device", first), device)
    return converted(call, tensor, read_dtype(second, dtype), device)


@method("type_as")
def type_as(call: OperatorCall, input: Value, other: Value) -> Value:
    tensor, model = read_tensor(input), read_tensor(other)
    return converted(call, tensor, model.dtype, model.device)


@method("type")
def type_(
    call: OperatorCall, input: Value, dtype: Value = None, non_blocking: Value = False
) -> Value:
    tensor = read_tensor(input)
    if dtype is None:
        return SOME_STR
    if isinstance(dtype, DType):
        return converted(call, tensor, dtype, tensor.device)
    if isinstance(dtype, TensorValue):  # as `torch.FloatTensor` is passed on
        return converted(call, tensor, dtype.dtype, dtype.device)
    return converted(call, tensor, None, None)


@method("cpu")
def cpu(call: OperatorCall, input: Value, memory_format: Value = None) -> Value:
    tensor = read_tensor(input)
    return converted(call, tensor, tensor.dtype, CPU)


@method("cuda")
def cuda(
    call: OperatorCall, input: Value, device: Value = None, *args: Value, **kwargs: Value
) -> Value:
    tensor = read_tensor(input)
    chosen = read_device(device, None)
    target = chosen if chosen and chosen.kind == "cuda" else DeviceValue("cuda")
    return converted(call, tensor, tensor.dtype, target)


@function_and_method("detach detach_")
@method("data")
def detach(call: OperatorCall, input: Value) -> Value:
    return detached(read_tensor(input))


@method("pin_memory")
def same_tensor(call: OperatorCall, input: Value) -> Value:
    return read_tensor(input)


@method("to_dense to_sparse to_sparse_csr")
def change_layout(call: OperatorCall, input: Value) -> Value:
    layouts = {"to_dense": "strided", "to_sparse": "sparse_coo", "to_sparse_csr": "sparse_csr"}
    return replace(read_tensor(input), layout=layouts[short_name(call)])


@function_and_method("equal is_same_size")
@method("is_contiguous")
def question(call: OperatorCall, input: Value, *args: Value, **kwargs: Value) -> Value:
    return SOME_BOOL


@function_and_method("allclose")
def allclose(
    call: OperatorCall, input: Value, other: Value, *args: Value, **kwargs: Value
) -> Value:
    broadcast(call, read_tensor(input).shape, read_tensor(other).shape)
    return SOME_BOOL


@function("result_type")
def result_type(call: OperatorCall, tensor: Value, other: Value) -> Value:
    return promote(call, tensor, other) or UNKNOWN


@function("promote_types")
def common_type(call: OperatorCall, type1: Value, type2: Value) -> Value:
    return promote_types(read_dtype(type1, None), read_dtype(type2, None)) or UNKNOWN
