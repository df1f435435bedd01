"""Assignment statements, and the targets of `for`, `with` and `del`."""

import ast
from dataclasses import replace

from shapesafe.spec.sizes import opaque
from shapesafe.static.hints.match import HintedValue
from shapesafe.static.language.annotations import read_annotation
from shapesafe.static.language.arithmetic import NAMES, augmented
from shapesafe.static.language.attributes import set_attribute
from shapesafe.static.language.contracts import check_and_refine, has_shapes, new_bindings
from shapesafe.static.language.names import store
from shapesafe.static.language.recording import record_type
from shapesafe.static.language.subscripts import get_item, set_item
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.heap import MISSING, Items
from shapesafe.static.reporting.wording import code_text, value_text
from shapesafe.static.state.frames import Raised
from shapesafe.static.state.state import ANY_MODES
from shapesafe.static.state.summaries import element_of
from shapesafe.static.values import (
    UNKNOWN,
    Many,
    OpenShape,
    TensorValue,
    TorchSize,
    Value,
    shape_of,
)


def evaluate_to_keep(m: AbstractMachine, node: ast.expr) -> Value:
    """Evaluate what is assigned or returned. A generator there runs later, in unknown modes."""
    if type(node) is not ast.GeneratorExp:
        return m.evaluate(node)
    with m.within(ANY_MODES):
        return m.evaluate(node)


def assign_statement(m: AbstractMachine, node: ast.Assign) -> None:
    source = node.value
    value = evaluate_to_keep(m, source) if type(source) is ast.GeneratorExp else m.evaluate(source)
    if isinstance(value, OpenShape):
        value = _learn_rank(m, node, value)
    for target in node.targets:
        assign(m, target, value, node.value)
    if m.observations.with_types:
        if isinstance(target, ast.Tuple) and isinstance(value, TensorValue):
            value = tuple(m.evaluate(part) for part in target.elts if isinstance(part, ast.Name))
        record_type(m, node, "statement", value)


def annotated_assign(m: AbstractMachine, node: ast.AnnAssign) -> None:
    frame = m.frame
    value = m.evaluate(node.value) if node.value else UNKNOWN
    if frame.module.is_checked and (frame.module.is_main or frame.function):
        hint = read_annotation(m, node.annotation, frame.scope)
        if node.value and not frame.scope.is_class and has_shapes(m, hint):
            frame.bindings = frame.bindings or new_bindings(m, frame.receiver, {})
            frame.node, frame.operands, frame.layers = node, (value,), ()
            name = code_text(frame.module.source, node.target)
            value = _check_local(m, HintedValue(name, value, hint, name, is_result=True))
    if node.value:
        assign(m, node.target, value, node.value)
        record_type(m, node, "statement", value)


def _check_local(m: AbstractMachine, slot: HintedValue) -> Value:
    """Check an annotated variable. An axis first named in a branch or a loop binds only here."""
    frame = m.frame
    assert frame.bindings is not None
    is_straight = len(m.path.branches) == len(frame.entered.branches) and not frame.loops
    return check_and_refine(
        m, slot, frame.bindings if is_straight and frame.function else frame.bindings.copy()
    )


def augmented_assign(m: AbstractMachine, node: ast.AugAssign) -> None:
    target = node.target
    owner = key = None
    if isinstance(target, ast.Name):
        old = m.evaluate(target)
    elif isinstance(target, ast.Attribute):
        old = m.attribute(owner := m.evaluate(target.value), target.attr)
    else:
        owner, key = m.evaluate(target.value), m.evaluate(target.slice)
        m.frame.node, m.frame.operands = target, (owner, key)
        old = get_item(m, owner, key)
    operand = m.evaluate(node.value)
    m.frame.node, m.frame.operands = node, (old, operand)
    value = augmented(m, NAMES[type(node.op)], old, operand)
    if isinstance(target, ast.Name):
        assign(m, target, value)
    elif isinstance(target, ast.Attribute):
        set_attribute(m, owner, target.attr, value)
    else:
        set_item(m, owner, key, value)
    record_type(m, node, "statement", value)


def delete(m: AbstractMachine, node: ast.Delete) -> None:
    for target in node.targets:
        for part in target.elts if isinstance(target, ast.Tuple | ast.List) else [target]:
            assign(m, part, UNKNOWN if isinstance(part, ast.Name) else MISSING)


def assign(
    m: AbstractMachine, target: ast.expr, value: Value, source: ast.expr | None = None
) -> None:
    if isinstance(target, ast.Name):
        store(m, target.id, value)
        if type(value) is TensorValue:
            m.frame.assigned[target.id] = target.lineno
        if m.observations.with_types:
            record_type(m, target, "target", value)
    elif isinstance(target, ast.Attribute):
        set_attribute(m, m.evaluate(target.value), target.attr, value)
    elif isinstance(target, ast.Subscript):
        container, key = m.evaluate(target.value), m.evaluate(target.slice)
        m.frame.node, m.frame.operands = target, (container, key)
        set_item(m, container, key, value)
    elif isinstance(target, ast.Tuple | ast.List):
        for part, item in zip(target.elts, _unpack(m, target, value, source), strict=True):
            assign(m, part.value if isinstance(part, ast.Starred) else part, item)


def _unpack(
    m: AbstractMachine, target: ast.Tuple | ast.List, value: Value, source: ast.expr | None
) -> list[Value]:
    count = len(target.elts)
    star = next((i for i, part in enumerate(target.elts) if isinstance(part, ast.Starred)), None)
    if isinstance(value, OpenShape):
        return _unpack_shape(value, count, star)
    items: Items = m.iterate(value)
    if isinstance(items, Many):
        return [m.new_list(items) if i == star else element_of(items) for i in range(count)]
    if star is None and len(items) == count:
        return list(items)
    if star is not None and len(items) >= count - 1:
        end = len(items) - (count - star - 1)
        return [*items[:star], m.new_list(items[star:end]), *items[end:]]
    is_of_tensors = isinstance(value, tuple) and all(isinstance(i, TensorValue) for i in items)
    if isinstance(value, TorchSize | TensorValue) or (is_of_tensors and items):
        _report_count(
            m,
            target,
            value,
            source,
            f"{'at least ' * (star is not None)}{count - (star is not None)}",
            len(items),
        )
    if m.modes.handled:
        raise Raised("ValueError")
    return [UNKNOWN] * count


def _report_count(
    m: AbstractMachine,
    target: ast.expr,
    value: Value,
    source: ast.expr | None,
    wanted: str,
    got: int,
) -> None:
    frame = m.frame
    frame.node, frame.operands, frame.layers = target, (), ()
    what = f"`{code_text(frame.module.source, source)}`" if source else "the value"
    has = f"is {value_text(m.path.facts, value)}, which has {got}"
    unit = "sizes" if isinstance(value, TorchSize) else "tensors"
    m.reporter.error("shape", f"this unpacks {wanted} {unit}, but {what} {has}")


def _unpack_shape(shape: OpenShape, count: int, star: int | None) -> list[Value]:
    if star is None:
        ends = [
            shape.size(i) if i < len(shape.before) else shape.size(i - count) for i in range(count)
        ]
        return [opaque() if size is None else size for size in ends]
    behind = count - star - 1
    sizes = [shape.size(i) for i in (*range(star), *range(-behind, 0))]
    known: list[Value] = [opaque() if size is None else size for size in sizes]
    parts = shape.parts()
    rest = OpenShape.unknown() if None in sizes else shape_of(parts[star : len(parts) - behind])
    return [*known[:star], rest, *known[star:]]


def _learn_rank(m: AbstractMachine, node: ast.Assign, shape: OpenShape) -> Value:
    """Give `x` the rank that `b, t, d = x.shape` implies, and return its shape."""
    match node.targets[0], node.value:
        case (
            ast.Tuple(elts=parts),
            ast.Attribute(value=ast.Name() as owner, attr="shape")
            | ast.Call(func=ast.Attribute(value=ast.Name() as owner, attr="size"), args=[]),
        ) if not any(isinstance(part, ast.Starred) for part in parts):
            tensor, missing = m.evaluate(owner), len(parts) - len(shape.before + shape.after)
            if isinstance(tensor, TensorValue) and missing >= 0:
                sizes = (*shape.before, *(opaque() for _ in range(missing)), *shape.after)
                m.replace_tensor(tensor, replace(tensor, shape=sizes))
                return TorchSize(sizes)
    return shape
