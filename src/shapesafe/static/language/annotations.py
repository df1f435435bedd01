"""Reads annotations. They are evaluated like any expression, so imports and aliases just work."""

import ast
from dataclasses import replace
from typing import Final

from shapesafe.spec import markers
from shapesafe.spec.dtypes import DTYPE_CLASSES
from shapesafe.spec.errors import AnnotationError
from shapesafe.spec.shapes import parse_shape
from shapesafe.spec.tensor_type import TensorType
from shapesafe.static.hints.types import (
    ANY,
    DIM,
    NONE,
    Hint,
    InstancePattern,
    LiteralPattern,
    MappingPattern,
    PlainPattern,
    SequencePattern,
    TensorPattern,
    TuplePattern,
    union_of,
)
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import AnnotationValue, External
from shapesafe.static.objects.definitions import ClassValue, VariableScope
from shapesafe.static.objects.heap import Conditional, Location
from shapesafe.static.state.frames import Raised
from shapesafe.static.values import UNKNOWN, DeviceValue, DType, Value

_NAMED: Final[dict[str, Hint]] = {
    **{
        f"builtins.{kind.__name__}": PlainPattern(kind) for kind in (int, float, bool, str, complex)
    },
    **{f"torch.{kind}Tensor": TensorPattern() for kind in ("", "Float", "Long", "Int", "Bool")},
    "torch.nn.Parameter": TensorPattern(),
    "torch.dtype": PlainPattern(DType),
    "torch.device": PlainPattern(DeviceValue),
    "shapesafe.Dim": DIM,
}
_WRAPPERS: Final = frozenset({"typing.Final", "typing.ClassVar", "dataclasses.InitVar"})
_SEQUENCES: Final = frozenset(f"collections.abc.{name}" for name in ("Sequence", "Iterable"))
_MAPPINGS: Final = frozenset({"builtins.dict", "collections.abc.Mapping"})
_MARKERS: Final = (
    markers.Device,
    markers.DeviceVar,
    markers.DTypeVar,
    markers.GradFlag,
    markers.Layout,
)
_MAX_QUOTE: Final = 2_000


def read_annotation(m: AbstractMachine, node: ast.expr | None, scope: VariableScope) -> Hint:
    if node is None:
        return ANY
    frame = m.frame
    saved = frame.scope, frame.module, frame.node, frame.operands, m.possible_raises
    frame.scope, frame.module, frame.node = scope, scope.module, node
    try:
        return hint_of(m, m.evaluate(node))
    except Raised:
        return ANY
    finally:
        frame.scope, frame.module, frame.node, frame.operands, m.possible_raises = saved


def hint_of(m: AbstractMachine, value: Value, depth: int = 0) -> Hint:
    match value:
        case None:
            return NONE
        case AnnotationValue():
            return value.hint
        case External():
            return _NAMED.get(value.name, ANY)
        case ClassValue(record="namedtuple") if m.frame.module.is_stub:
            fields = [
                read_annotation(m, f.annotation, f.scope) if f.scope else ANY for f in value.fields
            ]
            return TuplePattern(tuple(fields), tuple(f.name for f in value.fields))
        case ClassValue():
            return InstancePattern(value)
        case Conditional():  # as when the annotations' package is optional
            forms = [option for option in value.options() if isinstance(option, AnnotationValue)]
            return forms[0].hint if len(forms) == 1 else ANY
        case str() if depth < 2 and len(value) < _MAX_QUOTE:
            return _of_quoted(m, value, depth)
    return ANY


def _of_quoted(m: AbstractMachine, text: str, depth: int) -> Hint:
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ANY
    if (place := m.frame.node) is not None:
        for part in ast.walk(tree):
            ast.copy_location(part, place)
    return hint_of(m, m.evaluate(tree), depth + 1)


def union_form(m: AbstractMachine, left: Value, right: Value) -> Value:
    """`left | right`, where those may be types."""
    if not any(_is_type(side) for side in (left, right)):
        return UNKNOWN
    members = tuple(
        k for s in (left, right) for k in (s.members if isinstance(s, AnnotationValue) else (s,))
    )
    return AnnotationValue(union_of(hint_of(m, left), hint_of(m, right)), members)


def _is_type(value: Value) -> bool:
    return isinstance(value, AnnotationValue | ClassValue) or (
        isinstance(value, External) and value.definite
    )


def subscript_form(m: AbstractMachine, origin: External | AnnotationValue, key: Value) -> Value:
    """`Float[Tensor, "b d"]`, `Optional[X]`, `tuple[X, Y]`"""
    if isinstance(origin, AnnotationValue):
        return origin
    parts = key if isinstance(key, tuple) else (key,)
    package, _, name = origin.name.rpartition(".")
    try:
        if package in ("jaxtyping", "shapesafe") and name in DTYPE_CLASSES:
            return AnnotationValue(_tensor(m, origin.name, parts))
        if origin.name == "typing.Annotated" and parts:
            return AnnotationValue(_with_markers(hint_of(m, parts[0]), parts[1:]))
    except AnnotationError as error:
        frame = m.frame
        if (frame.module.is_main or frame.module.is_stub) and frame.node:
            m.reporter.at(
                Location(frame.module.source, frame.node), "error", "annotation", str(error)
            )
        return AnnotationValue(ANY)
    return _generic(m, origin, parts)


def _generic(m: AbstractMachine, origin: External, parts: tuple[Value, ...]) -> Value:
    name = origin.name
    if name == "typing.Literal":
        plain = all(part is None or isinstance(part, str | int) for part in parts)
        return AnnotationValue(LiteralPattern(parts) if plain else ANY)
    if name in ("typing.Generic", "typing.Protocol"):
        return origin
    if not name.startswith(("typing.", "builtins.", "collections.abc.", "dataclasses.")):
        return UNKNOWN
    hints = [hint_of(m, part) for part in parts]
    match name, hints:
        case "typing.Optional", [hint]:
            return AnnotationValue(union_of(hint, NONE))
        case "typing.Union", [_, *_]:
            return AnnotationValue(union_of(*hints), parts)
        case "builtins.tuple", [hint, _] if parts[1] is ...:
            return AnnotationValue(SequencePattern(hint, "tuple"))
        case "builtins.tuple", _:
            return AnnotationValue(TuplePattern(tuple(hints)))
        case "builtins.list", [hint]:
            return AnnotationValue(SequencePattern(hint, "list"))
        case _, [hint] if name in _SEQUENCES:
            return AnnotationValue(SequencePattern(hint))
        case _, [_, hint] if name in _MAPPINGS:
            return AnnotationValue(MappingPattern(hint))
        case _, [hint] if name in _WRAPPERS:
            return AnnotationValue(hint)
    return AnnotationValue(ANY)


def _tensor(m: AbstractMachine, dotted: str, parts: tuple[Value, ...]) -> Hint:
    name = dotted.rpartition(".")[2]
    example = f'Write {name}[Tensor, "batch features"].'
    if len(parts) < 2:
        if UNKNOWN in parts:
            return ANY
        raise AnnotationError(f"{name}[...] takes an array type and a shape. {example}")
    array, text, *rest = parts
    if isinstance(text, int | tuple) or text is None or text is ...:
        raise AnnotationError(f"the shape must be a string. {example}")
    if rest and dotted.startswith("jaxtyping."):
        raise AnnotationError(
            f"jaxtyping's {name} takes only an array type and one shape string. To add markers, "
            f"import {name} from shapesafe."
        )
    inner = hint_of(m, array)
    if not isinstance(text, str) or not isinstance(inner, TensorPattern):
        return ANY  # NumPy's arrays, among others
    dtype = DTYPE_CLASSES[name]
    if inner.type:  # jaxtyping's nesting: the outer axes go first, and both dtypes must fit
        dtype = dtype if inner.type.dtype.members is None else inner.type.dtype
        expected = replace(
            inner.type, dtype=dtype, shape=parse_shape(f"{text} {inner.type.shape.text}")
        )
    else:
        expected = TensorType(dtype, parse_shape(text))
    for extra in rest:
        if isinstance(extra, str | int):
            raise AnnotationError(
                f"{extra!r} is not a marker. After the shape come markers such as CUDA or Grad."
            )
    return _with_markers(TensorPattern(expected), tuple(rest))


def _with_markers(hint: Hint, extras: tuple[Value, ...]) -> Hint:
    found = [extra for extra in extras if isinstance(extra, _MARKERS)]
    if not isinstance(hint, TensorPattern) or not found:
        return hint
    expected = hint.type or TensorType(DTYPE_CLASSES["Shaped"], parse_shape("..."))
    return TensorPattern(expected.with_markers(found))
