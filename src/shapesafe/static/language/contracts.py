"""Holds calls, results and annotated variables to their annotations."""

import ast
from collections.abc import Sequence
from typing import Final

from shapesafe.spec.sizes import Size
from shapesafe.static.hints.bindings import AxisBindings
from shapesafe.static.hints.build import Builder
from shapesafe.static.hints.match import HintedValue, match
from shapesafe.static.hints.types import (
    ANY,
    DIM,
    NONE,
    Hint,
    InstancePattern,
    MappingPattern,
    PlainPattern,
    SequencePattern,
    TensorPattern,
    TuplePattern,
    UnionPattern,
    inner_hints,
    tensor_types,
)
from shapesafe.static.language.annotations import read_annotation
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.operators import lower
from shapesafe.static.machine.requirements import CallSite
from shapesafe.static.objects.callables import Descriptor
from shapesafe.static.objects.definitions import (
    ClassValue,
    DictValue,
    FunctionHints,
    FunctionValue,
    Instance,
    Module,
)
from shapesafe.static.objects.heap import DIMS, Conditional
from shapesafe.static.objects.truths import lost
from shapesafe.static.rules.call import Failed
from shapesafe.static.state.branching import each_option
from shapesafe.static.values import UNKNOWN, Many, TensorValue, Value, is_size

_NO_CONTRACT: Final = FunctionHints({}, ANY, has_shapes=False)
_MAX_NESTING: Final = 3


def annotations_of(m: AbstractMachine, function: FunctionValue) -> FunctionHints:
    if function.contract is None:
        function.contract = _NO_CONTRACT  # for an annotation that leads back to the function
        node, module = function.node, function.home.module
        if not isinstance(node, ast.Lambda) and _has_annotations_to_read(module):
            function.contract = _read(m, function, node)
    return function.contract


def drop_annotations(definition: Value) -> None:
    """Treat a function, or the methods and fields of a class, as unannotated."""
    match definition:
        case ClassValue():
            definition.hints = {}
            for method in definition.methods:
                drop_annotations(method)
        case Descriptor():
            drop_annotations(definition.function)
        case FunctionValue() if definition.contract is not _NO_CONTRACT:
            definition.contract = _NO_CONTRACT
            drop_annotations(definition.wrapped)


def _has_annotations_to_read(module: Module) -> bool:
    return module.is_checked or module.is_stub or module.index.uses_shapes


def _read(
    m: AbstractMachine, function: FunctionValue, node: ast.FunctionDef | ast.AsyncFunctionDef
) -> FunctionHints:
    spec, home = node.args, function.home
    parameters = {
        arg.arg: read_annotation(m, arg.annotation, home)
        for arg in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs)
        if arg.annotation
    }
    for arg, wrap in ((spec.vararg, SequencePattern), (spec.kwarg, MappingPattern)):
        if arg and arg.annotation:
            parameters[arg.arg] = wrap(read_annotation(m, arg.annotation, home))
    result = read_annotation(m, node.returns, home)
    shaped = any(has_shapes(m, hint) for hint in (*parameters.values(), result))
    return FunctionHints(parameters, result, shaped)


def field_hints(m: AbstractMachine, cls: ClassValue) -> dict[str, Hint]:
    if cls.hints is None:
        cls.hints = {}
        cls.hints = {
            field.name: read_annotation(m, field.annotation, field.scope)
            for field in cls.fields
            if field.scope and _has_annotations_to_read(field.scope.module)
        }
    return cls.hints


def has_shapes(m: AbstractMachine, hint: Hint, depth: int = 0) -> bool:
    if hint is ANY or type(hint) is PlainPattern:
        return False
    if isinstance(hint, InstancePattern) and isinstance(hint.cls, ClassValue):
        inner = field_hints(m, hint.cls).values() if depth < _MAX_NESTING else ()
        return any(has_shapes(m, field, depth + 1) for field in inner)
    if isinstance(hint, TensorPattern):
        return hint.type is not None
    return hint is DIM or any(has_shapes(m, inner, depth) for inner in inner_hints(hint))


def promises_tensors(hint: Hint) -> bool:
    """Whether the hint gives the shape of the whole value."""
    if isinstance(hint, TuplePattern):
        return all(map(promises_tensors, hint.items))
    return isinstance(hint, TensorPattern) and hint.type is not None


def dims_of(instance: Value) -> dict[str, Size]:
    """The axes that an instance's constructor bound."""
    pairs = instance.slots.get(DIMS, ()) if isinstance(instance, Instance) else ()
    found = [pair for pair in pairs if isinstance(pair, tuple)] if isinstance(pairs, tuple) else []
    return {str(name): size for name, size in found if is_size(size)}


def new_bindings(m: AbstractMachine, receiver: Value, arguments: dict[str, Value]) -> AxisBindings:
    axes = dims_of(receiver)
    return AxisBindings(
        axes,
        origins=dict.fromkeys(axes, "the constructor"),
        arguments={name: lower(m, value) for name, value in arguments.items()},
        attribute=lambda owner, name: lower(m, m.attribute(owner, name)),
    )


def check(m: AbstractMachine, slots: Sequence[HintedValue], bindings: AxisBindings) -> bool:
    """Whether the values may fit. If they do not, that has been reported."""
    flat = [part for slot in slots for part in _flatten(m, slot, 0)]
    try:
        match(CallSite(m, "annotation"), flat, bindings)
    except Failed:
        return False
    return True


def _flatten(m: AbstractMachine, slot: HintedValue, depth: int) -> list[HintedValue]:
    """The slot as the matcher takes it; of a dataclass or a NamedTuple, each field."""
    value, hint = m.settle(slot.value), slot.hint
    if isinstance(value, Instance | DictValue) and depth < _MAX_NESTING:
        options = hint.options if isinstance(hint, UnionPattern) else (hint,)
        for cls in (option.cls for option in options if isinstance(option, InstancePattern)):
            if isinstance(cls, ClassValue) and cls.fields and _is_record_of(value, cls):
                fields = [
                    HintedValue(
                        f"{name} of {slot.what}", value.slots[name], inner, name, slot.is_result
                    )
                    for name, inner in field_hints(m, cls).items()
                    if name in value.slots and has_shapes(m, inner)
                ]
                return [part for field in fields for part in _flatten(m, field, depth + 1)]
    return [HintedValue(slot.what, lower(m, value), hint, slot.name, slot.is_result)]


def _is_record_of(value: Instance | DictValue, cls: ClassValue) -> bool:
    return cls in value.cls.mro if isinstance(value, Instance) else cls.record == "typeddict"


def check_and_refine(m: AbstractMachine, slot: HintedValue, bindings: AxisBindings) -> Value:
    """Check one value, and give it what its annotation says of the parts that we do not know."""
    value = m.settle(slot.value)
    if isinstance(value, Conditional):
        return each_option(
            m,
            value,
            lambda o: check_and_refine(
                m, HintedValue(slot.what, o, slot.hint, slot.name, slot.is_result), bindings
            ),
        )
    if not check(m, [slot], bindings):
        return UNKNOWN
    return refined(m, value, slot.hint, bindings, slot.what)


def refined(
    m: AbstractMachine, value: Value, hint: Hint, bindings: AxisBindings, origin: str
) -> Value:
    if not tensor_types(hint):
        return value
    builder = Builder(bindings, other=lambda inner, _: _promised(m, inner, bindings))
    if value is UNKNOWN:
        return builder.build(hint, origin=origin)
    better = builder.refine(value, hint, origin)
    if isinstance(value, TensorValue) and isinstance(better, TensorValue):
        # The same tensor, so that a change in place still reaches its other names.
        better.first_form, better.is_parameter = value.first_form or value, value.is_parameter
        better.saved_by = value.saved_by
        if better.first_form in m.replaced.slots:
            m.replace_tensor(value, better)
    return better


def _promised(m: AbstractMachine, hint: Hint, bindings: AxisBindings) -> Value:
    if isinstance(hint, SequencePattern) and isinstance(hint.item, TensorPattern):
        return m.new_list(Many(Builder(bindings).build(hint.item)))
    if isinstance(hint, UnionPattern) and len(hint.options) == 2 and NONE in hint.options:
        (other,) = (option for option in hint.options if option != NONE)
        return Conditional(lost(), Builder(bindings).build(other), None)
    return UNKNOWN
