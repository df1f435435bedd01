"""Markers, `check`, `example` and `set_dims`."""

from collections.abc import Callable
from dataclasses import replace

from shapesafe.spec import markers
from shapesafe.spec.errors import AnnotationError
from shapesafe.spec.sizes import opaque
from shapesafe.static.hints.bindings import AxisBindings
from shapesafe.static.hints.build import Builder
from shapesafe.static.hints.match import HintedValue
from shapesafe.static.language.annotations import hint_of
from shapesafe.static.language.contracts import check_and_refine, dims_of, new_bindings
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import NATIVES, native
from shapesafe.static.objects.callables import External
from shapesafe.static.objects.definitions import Instance
from shapesafe.static.objects.heap import DIMS, Location
from shapesafe.static.values import (
    INT64,
    UNKNOWN,
    DeviceValue,
    TensorValue,
    Value,
    is_size,
)


def _marker(make: Callable[[str], Value]) -> Callable[..., Value]:
    def construct(m: AbstractMachine, argument: Value) -> Value:
        text = argument.name if isinstance(argument, External) else argument
        if isinstance(argument, DeviceValue) and argument.kind:
            text = str(argument)
        if not isinstance(text, str) or (
            text is not argument and "." in text and not text.startswith("torch.")
        ):
            return UNKNOWN
        try:
            return make(text)
        except AnnotationError as error:
            frame = m.frame
            if frame.module.is_main and frame.node and not m.modes.handled:
                m.reporter.at(
                    Location(frame.module.source, frame.node), "error", "annotation", str(error)
                )
            return UNKNOWN

    return construct


for _name in ("Device", "DeviceVar", "DTypeVar", "Layout"):
    NATIVES[f"shapesafe.{_name}"] = _marker(getattr(markers, _name))


def _given(m: AbstractMachine, sizes: dict[str, Value]) -> AxisBindings:
    bindings = new_bindings(m, None, sizes)
    for name, size in sizes.items():
        bindings.bind(name, size if is_size(size) else opaque(), f"{name}=")
    return bindings


@native("shapesafe", "check")
def check(m: AbstractMachine, value: Value, annotation: Value, /, **sizes: Value) -> Value:
    return check_and_refine(
        m, HintedValue("the value", value, hint_of(m, annotation)), _given(m, sizes)
    )


@native("shapesafe", "example")
def example(m: AbstractMachine, annotation: Value, /, **sizes: Value) -> Value:
    made = Builder(_given(m, sizes), device=m.modes.default_device).build(hint_of(m, annotation))
    if not isinstance(made, TensorValue) or made.dtype is None:
        return made
    usual = [d for d in (m.modes.default_dtype, INT64) if d.members <= made.dtype.members]
    return replace(made, dtype=[*usual, made.dtype][0], requires_grad=bool(made.requires_grad))


@native("shapesafe", "set_dims")
def set_dims(m: AbstractMachine, instance: Value, /, **sizes: Value) -> Value:
    if isinstance(instance, Instance):
        m.store.write(instance, DIMS, tuple((dims_of(instance) | _given(m, sizes).axes).items()))
    return UNKNOWN
