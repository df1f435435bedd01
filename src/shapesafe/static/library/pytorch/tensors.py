"""What a program can ask of a tensor, a dtype or a device."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Final

from shapesafe.spec.conditions import all_of, equal
from shapesafe.spec.sizes import opaque, product
from shapesafe.static.language.kinds import is_instance
from shapesafe.static.language.truth import over_options
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native, native_property
from shapesafe.static.machine.operators import lower
from shapesafe.static.machine.requirements import CallSite
from shapesafe.static.objects.callables import External
from shapesafe.static.objects.definitions import ClassValue, Instance
from shapesafe.static.objects.heap import MAX_ITEMS, Conditional
from shapesafe.static.objects.truths import Flag, WhyUndecided, lost
from shapesafe.static.reporting.wording import value_text
from shapesafe.static.rules.arguments import read_device
from shapesafe.static.rules.call import Failed
from shapesafe.static.state.branching import each_option
from shapesafe.static.values import (
    SOME_FLOAT,
    SOME_STR,
    UNKNOWN,
    DeviceValue,
    DType,
    Many,
    OpenShape,
    TensorValue,
    TorchSize,
    Value,
    is_size,
)

_TENSOR: Final = "torch.Tensor"


def _complaint(site: CallSite, need: str, tensor: TensorValue) -> str:
    return f"{site.subject} needs {need}, got {value_text(site.facts, tensor)}"


def _require_one_element(site: CallSite, tensor: TensorValue, need: str) -> None:
    if tensor.sizes is not None:
        is_one = all_of(*(equal(size, 1) for size in tensor.sizes))
        site.require(is_one, "shape", lambda: _complaint(site, need, tensor))


@native_property(_TENSOR, "shape")
def shape(m: AbstractMachine, tensor: TensorValue) -> Value:
    m.frame.reads_shapes = True
    if isinstance(tensor.shape, OpenShape):
        return tensor.shape
    facts = m.path.facts
    # An axis that the model has fixed is a plain number from there on, as `range` needs.
    known = (facts.simplify(size) for size in tensor.shape) if facts.solved else tensor.shape
    return TorchSize(
        n if isinstance(n, int) else s for n, s in zip(known, tensor.shape, strict=True)
    )


@native(_TENSOR, "size")
def size(m: AbstractMachine, tensor: Value, dim: Value = None) -> Value:
    if not isinstance(tensor, TensorValue):
        return UNKNOWN
    sizes = shape(m, tensor)
    if dim is None:
        return sizes
    if not isinstance(dim, int):
        return opaque()
    if isinstance(sizes, tuple):
        if -len(sizes) <= dim < len(sizes):
            return sizes[dim]
        site = CallSite(m, "torch.Tensor.size")
        m.reporter.error("shape", _complaint(site, f"an axis {dim}", tensor))
        return UNKNOWN
    return opaque() if (known := tensor.size(dim)) is None else known


@native(_TENSOR, "dim ndimension")
@native_property(_TENSOR, "ndim")
def rank(m: AbstractMachine, tensor: Value) -> Value:
    m.frame.reads_shapes = True
    if not isinstance(tensor, TensorValue):
        return opaque()
    sizes = tensor.shape
    return (
        len(sizes)
        if isinstance(sizes, tuple)
        else sizes.axes.rank + len(sizes.before + sizes.after)
    )


@native(_TENSOR, "numel nelement")
@native("torch", "numel")
@native("torch.Size", "numel")
def count(m: AbstractMachine, value: Value) -> Value:
    sizes = value.shape if isinstance(value, TensorValue) else value
    known = [size for size in sizes if is_size(size)] if isinstance(sizes, tuple) else []
    return product(known) if isinstance(sizes, tuple) and len(known) == len(sizes) else opaque()


@native("torch", "Size")
def to_size(m: AbstractMachine, sizes: Value = ()) -> Value:
    items = sizes if isinstance(sizes, OpenShape) else m.iterate(sizes)
    return TorchSize(items) if isinstance(items, tuple) else items


@native_property(_TENSOR, "dtype")
def dtype(m: AbstractMachine, tensor: TensorValue) -> Value:
    return tensor.dtype or UNKNOWN


@native_property(_TENSOR, "device")
def device(m: AbstractMachine, tensor: TensorValue) -> Value:
    return tensor.device or UNKNOWN


@native_property(_TENSOR, "requires_grad")
def requires_grad(m: AbstractMachine, tensor: TensorValue) -> Value:
    return lost() if tensor.requires_grad is None else tensor.requires_grad


@native_property(_TENSOR, "is_cuda")
def is_cuda(m: AbstractMachine, tensor: TensorValue) -> Value:
    where = tensor.device
    return where.kind == "cuda" if where and where.kind and not where.movable else lost()


@native_property(_TENSOR, "grad")
def gradient(m: AbstractMachine, tensor: TensorValue) -> Value:
    return Conditional(
        Flag(WhyUndecided.DATA), replace(tensor, requires_grad=None, layout=None), None
    )


def _is_of_kind(value: Value, word: str) -> Value:
    kind = value.dtype if isinstance(value, TensorValue) else value
    verdicts = {word in name for name in kind.members} if isinstance(kind, DType) else set()
    return verdicts.pop() if len(verdicts) == 1 else lost()


@native(_TENSOR, "is_floating_point")
@native("torch", "is_floating_point")
@native_property("torch.dtype", "is_floating_point")
def is_floating_point(m: AbstractMachine, value: Value) -> Value:
    return _is_of_kind(value, "float")


@native(_TENSOR, "is_complex")
@native("torch", "is_complex")
@native_property("torch.dtype", "is_complex")
def is_complex(m: AbstractMachine, value: Value) -> Value:
    return _is_of_kind(value, "complex")


@native("torch", "is_tensor")
def is_tensor(m: AbstractMachine, value: Value) -> Value:
    return over_options(m, value, lambda one: is_instance(one, External(_TENSOR)))


def _number(tensor: TensorValue) -> Value:
    names = tensor.dtype.members if tensor.dtype else {"?"}
    if all("float" in name for name in names):
        return SOME_FLOAT
    if all("int" in name for name in names):
        return opaque(None)
    return Flag(WhyUndecided.DATA) if names == {"bool"} else UNKNOWN


@native(_TENSOR, "item")
def item(m: AbstractMachine, tensor: Value) -> Value:
    if not isinstance(tensor, TensorValue):
        return UNKNOWN
    try:
        _require_one_element(CallSite(m, "torch.Tensor.item"), tensor, "a tensor of one element")
    except Failed:
        return UNKNOWN
    return _number(tensor)


@native(_TENSOR, "tolist")
def to_list(m: AbstractMachine, tensor: Value) -> Value:
    if not isinstance(tensor, TensorValue) or tensor.sizes is None:
        return UNKNOWN
    sizes = [m.path.facts.simplify(size) for size in tensor.sizes]
    known = [size for size in sizes if isinstance(size, int)]
    if len(known) < len(sizes) or math.prod(max(size, 1) for size in known) > MAX_ITEMS:
        return m.new_list(Many(_number(tensor) if len(sizes) == 1 else UNKNOWN))

    def nest(sizes: list[int]) -> Value:
        return (
            m.new_list(tuple(nest(sizes[1:]) for _ in range(sizes[0])))
            if sizes
            else _number(tensor)
        )

    return nest(known)


@native(_TENSOR, "backward")
def backward(
    m: AbstractMachine, tensor: Value, gradient: Value = None, *args: Value, **kwargs: Value
) -> None:
    m.log.backward_passes += 1
    if isinstance(tensor, TensorValue):
        require_loss(m, tensor, is_scalar=gradient is None)


def require_loss(m: AbstractMachine, loss: TensorValue, is_scalar: bool = True) -> None:
    site = CallSite(m, "torch.Tensor.backward")
    with suppress(Failed):
        if is_scalar:
            _require_one_element(site, loss, "a scalar loss, such as a .mean()")
        if loss.requires_grad is False:
            cause = "this one is detached, or was computed under no_grad or from no parameter"
            site.fail("grad", f"{site.subject} needs a loss that requires a gradient, but {cause}")


@native("torch", "device")
def to_device(m: AbstractMachine, kind: Value, index: Value = None) -> Value:
    if isinstance(kind, Conditional):
        return each_option(m, kind, lambda option: to_device(m, option, index))
    found = read_device(lower(m, kind), None)
    if found and found.kind not in (None, "cpu") and isinstance(index, int):
        return replace(found, index=index)
    return found or UNKNOWN


@native_property("torch.device", "type")
def device_kind(m: AbstractMachine, where: DeviceValue) -> Value:
    return where.kind if where.kind and not where.movable else SOME_STR


@native("torch", "finfo iinfo")
def limits(m: AbstractMachine, kind: Value = None) -> Value:
    is_integer = _is_of_kind(kind, "int") is True
    instance = Instance(m.store.clock, ClassValue(m.store.clock, "finfo", None))
    instance.cls.is_open = True
    for name in ("min", "max", "eps", "tiny"):
        instance.slots[name] = opaque(None) if is_integer else SOME_FLOAT
    return instance


@native("torch.nn", "Parameter")
def parameter(m: AbstractMachine, data: Value = None, requires_grad: Value = True) -> Value:
    if isinstance(data, Conditional):
        return each_option(m, data, lambda option: parameter(m, option, requires_grad))
    tensor = data if isinstance(data, TensorValue) else TensorValue(OpenShape.unknown())
    flag = m.path.decide(m.truth(requires_grad))
    if flag and _is_of_kind(tensor, "int") is True:
        m.reporter.error(
            "dtype", f"a trainable parameter must be floating-point, not {tensor.dtype}"
        )
    made = TensorValue(tensor.shape, tensor.dtype, movable(tensor.device), flag, tensor.layout)
    made.is_parameter = True
    return made


@native("torch.nn", "UninitializedParameter")
def uninitialized(
    m: AbstractMachine, requires_grad: Value = True, device: Value = None, dtype: Value = None
) -> Value:
    kind = m.modes.default_dtype if dtype is None else dtype if isinstance(dtype, DType) else None
    where = read_device(lower(m, device), m.modes.default_device)
    return parameter(m, TensorValue(OpenShape.unknown(), kind, where), requires_grad)


def movable(where: DeviceValue | None) -> DeviceValue | None:
    """The device of a tensor that goes wherever its module is sent."""
    return _MOVABLE_CPU if where and where.kind == "cpu" else where


_MOVABLE_CPU: Final = DeviceValue("cpu", movable=True)
