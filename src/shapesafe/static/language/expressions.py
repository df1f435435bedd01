"""Evaluates expressions."""

import ast
from collections.abc import Callable, Sequence
from typing import Any, Final

from shapesafe.static.language import comprehensions, names
from shapesafe.static.language.arguments import gather
from shapesafe.static.language.arithmetic import NAMES, binary, concatenate, unary
from shapesafe.static.language.assignment import assign
from shapesafe.static.language.attributes import find_attribute
from shapesafe.static.language.failures import refuse_tuple, require_one_truth
from shapesafe.static.language.functions import define_function
from shapesafe.static.language.kinds import type_name
from shapesafe.static.language.recording import record_elsewhere, record_operation, record_type
from shapesafe.static.language.sets import new_set
from shapesafe.static.language.subscripts import get_item, set_entry
from shapesafe.static.language.truth import compare, truth
from shapesafe.static.language.windows import whole_window
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import MORE, Keywords
from shapesafe.static.objects.definitions import DictValue, is_module
from shapesafe.static.objects.heap import ITEMS, MISSING, REST, Spread
from shapesafe.static.objects.truths import Truth, both, either, opposite
from shapesafe.static.project.effects import FORM_CHANGERS, GRADIENT_CHANGERS, MODULE_CASTS
from shapesafe.static.rules import find_rule
from shapesafe.static.state.aliases import forget_escaped_tensors, forget_tensor, reachable
from shapesafe.static.state.branching import choose
from shapesafe.static.state.state import ANY_MODES
from shapesafe.static.values import SOME_STR, UNKNOWN, Many, OpenShape, TensorValue, Value

_MAX_TEXT: Final = 10_000


def evaluate(m: AbstractMachine, node: ast.expr) -> Value:
    return _EVALUATORS.get(type(node), _unknown)(m, node)


def test(m: AbstractMachine, node: ast.expr) -> Truth:
    """The truth of a condition, which for `and` and `or` says more than their value does."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return opposite(test(m, node.operand))
    if not isinstance(node, ast.BoolOp):
        value = evaluate(m, node)
        if isinstance(value, TensorValue):
            require_one_truth(m, node, value)
        return truth(m, value)
    return _test_all(m, node.values, isinstance(node.op, ast.And))


def _test_all(m: AbstractMachine, nodes: Sequence[ast.expr], conjunction: bool) -> Truth:
    first = test(m, nodes[0])
    verdict = m.path.decide(first)
    if len(nodes) == 1 or verdict is (not conjunction):
        return first if verdict is None else verdict
    if verdict is not None:
        return _test_all(m, nodes[1:], conjunction)
    rest: list[Truth] = []

    def go_on() -> Value:
        rest.append(_test_all(m, nodes[1:], conjunction))
        return None

    choose(m, first if conjunction else opposite(first), go_on, lambda: None)
    return (both if conjunction else either)(first, *rest) if rest else not conjunction


def _unknown(m: AbstractMachine, node: ast.expr) -> Value:
    return UNKNOWN


def _operation(
    m: AbstractMachine, node: ast.expr, operands: Sequence[Value], action: Callable[[], Value]
) -> Value:
    frame = m.frame
    frame.node, frame.operands = node, operands
    if not frame.module.is_main:
        result = action()
        if type(result) is TensorValue and frame.module.is_checked:
            record_elsewhere(m, node, result)
        return result
    losses, failures = m.observations.loss_count, m.reporter.failures
    result = action()
    if type(result) is TensorValue or (result is UNKNOWN and m.reporter.failures == failures):
        frame.operands = operands
        record_operation(m, node, result, is_explained=m.observations.loss_count > losses)
    return result


def _attribute(m: AbstractMachine, node: ast.Attribute) -> Value:
    owner = evaluate(m, node.value)
    m.frame.node, m.frame.operands = node, ()
    if owner is UNKNOWN:
        return UNKNOWN
    value = m.attribute(owner, node.attr)
    if value is UNKNOWN and isinstance(owner, tuple) and _is_meant_for_tensor(m, owner, node.attr):
        return refuse_tuple(m, owner)
    if m.observations.with_types and type(value) is TensorValue:
        record_type(m, node, "expression", value)
    return value


def _is_meant_for_tensor(m: AbstractMachine, items: Value, name: str) -> bool:
    """`min` and `max` may be fields, of a tuple whose names we have lost."""
    is_tensors = name in ("shape", "size") or find_rule(f"torch.Tensor.{name}") is not None
    return is_tensors and name not in ("min", "max") and find_attribute(m, items, name) is MISSING


def _call(m: AbstractMachine, node: ast.Call) -> Value:
    callee = evaluate(m, node.func)
    args = _items(m, node.args)
    kwargs = _keywords(m, node.keywords) if node.keywords else {}
    operands = (callee, *args, *kwargs.values())
    if callee is UNKNOWN and type(node.func) is ast.Attribute:
        m.log.backward_passes += node.func.attr == "backward"
        if m.escaped:
            _call_on_unknown(m, node.func.attr, is_statement=node is m.frame.statement)
    return _operation(m, node, operands, lambda: m.call(callee, args, kwargs))


def _call_on_unknown(m: AbstractMachine, method: str, *, is_statement: bool) -> None:
    """Forget what this method would change, if its unknown receiver is an escaped object."""
    if method in FORM_CHANGERS:
        forget_escaped_tensors(m, ["shape"])
    elif method in GRADIENT_CHANGERS:
        forget_escaped_tensors(m, ["requires_grad"])
    elif method in MODULE_CASTS and is_statement:
        forget_escaped_tensors(m, ["dtype", "device"])
    elif method in MODULE_CASTS:  # with its result kept, it changes only a module
        for value in reachable(filter(is_module, reachable(m.escaped))):
            if isinstance(value, TensorValue):
                forget_tensor(m, value, ["dtype", "device"])


def _items(m: AbstractMachine, nodes: Sequence[ast.expr]) -> list[Value]:
    values: list[Value] = []
    for node in nodes:
        if type(node) is not ast.Starred:
            values.append(evaluate(m, node))
        elif isinstance(whole := evaluate(m, node.value), OpenShape):
            values += whole.parts()
        else:
            items = m.iterate(whole)
            values += (
                [Spread(items.element, items.length)]
                if isinstance(items, Many)
                else map(m.settle, items)
            )
    return values


def _keywords(m: AbstractMachine, nodes: Sequence[ast.keyword]) -> Keywords:
    kwargs: Keywords = {}
    for node in nodes:
        value = evaluate(m, node.value)
        if node.arg:
            kwargs[node.arg] = value
        else:
            entries = value.slots if isinstance(value, DictValue) else {REST: UNKNOWN}
            for key, item in entries.items():
                kwargs[key if isinstance(key, str) else MORE] = m.settle(item)
    return {key: value for key, value in kwargs.items() if value is not MISSING}


def _binary(m: AbstractMachine, node: ast.BinOp) -> Value:
    left, right = evaluate(m, node.left), evaluate(m, node.right)
    left = m.settle(left)  # the right side may have changed it in place
    return _operation(m, node, (left, right), lambda: binary(m, NAMES[type(node.op)], left, right))


def _unary(m: AbstractMachine, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return test(m, node)
    value = evaluate(m, node.operand)
    return _operation(m, node, (value,), lambda: unary(m, node.op, value))


def _compare(m: AbstractMachine, node: ast.Compare) -> Value:
    left, right = evaluate(m, node.left), evaluate(m, node.comparators[0])
    result = _operation(m, node, (left, right), lambda: compare(m, node.ops[0], left, right))
    for op, comparator in zip(node.ops[1:], node.comparators[1:], strict=True):
        if (so_far := truth(m, result)) is False:
            return False
        middle, right = right, evaluate(m, comparator)
        result = both(so_far, truth(m, compare(m, op, middle, right)))
    return result


def _boolean(m: AbstractMachine, node: ast.BoolOp, start: int = 0) -> Value:
    value = evaluate(m, node.values[start])
    if start == len(node.values) - 1:
        return value
    conjunction = isinstance(node.op, ast.And)
    goes_on = truth(m, value) if conjunction else opposite(truth(m, value))
    is_bool = type_name(value) == "builtins.bool"
    return choose(
        m,
        goes_on,
        lambda: _boolean(m, node, start + 1),
        lambda: (not conjunction) if is_bool else m.settle(value),
    )


def _conditional(m: AbstractMachine, node: ast.IfExp) -> Value:
    return choose(
        m, test(m, node.test), lambda: evaluate(m, node.body), lambda: evaluate(m, node.orelse)
    )


def _subscript(m: AbstractMachine, node: ast.Subscript) -> Value:
    container, key = evaluate(m, node.value), evaluate(m, node.slice)
    if type(key) is slice and m.is_in_script:
        key = whole_window(m, node.slice, container, key)
    return _operation(m, node, (container, key), lambda: get_item(m, container, key))


def _slice(m: AbstractMachine, node: ast.Slice) -> Value:
    return slice(*(part and evaluate(m, part) for part in (node.lower, node.upper, node.step)))


def _list(m: AbstractMachine, node: ast.List) -> Value:
    items = gather(m, _items(m, node.elts))
    return m.new_list(items) if isinstance(items, tuple | Many) else items


def _dict(m: AbstractMachine, node: ast.Dict) -> Value:
    table = m.new_dict({})
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            m.call_method(table, "update", evaluate(m, value))
        else:
            set_entry(m, table, evaluate(m, key), evaluate(m, value))
    return table


def _text(m: AbstractMachine, node: ast.JoinedStr) -> Value:
    parts = [evaluate(m, part) for part in node.values]
    texts = [part for part in parts if isinstance(part, str)]
    return (
        "".join(texts)
        if len(texts) == len(parts) and sum(map(len, texts)) < _MAX_TEXT
        else SOME_STR
    )


def _formatted(m: AbstractMachine, node: ast.FormattedValue) -> Value:
    value = evaluate(m, node.value)
    spec = evaluate(m, node.format_spec) if node.format_spec else ""
    if not isinstance(value, int | float | str) or not isinstance(spec, str) or len(spec) > 4:
        return SOME_STR
    try:
        return format(repr(value) if node.conversion == ord("r") else value, spec)
    except (ValueError, OverflowError):
        return SOME_STR


def _walrus(m: AbstractMachine, node: ast.NamedExpr) -> Value:
    value = evaluate(m, node.value)
    assign(m, node.target, value)
    return value


def _yield(m: AbstractMachine, node: ast.Yield | ast.YieldFrom) -> Value:
    value = evaluate(m, node.value) if node.value else None
    if (output := m.frame.yielded) is not None:
        m.frame.yields_within_context |= m.modes.under(ANY_MODES) != m.modes
        items = m.iterate(value) if isinstance(node, ast.YieldFrom) else (value,)
        m.store.write(output, ITEMS, concatenate(m, output.items, items))
    return UNKNOWN


def _await(m: AbstractMachine, node: ast.Await) -> Value:
    evaluate(m, node.value)
    return UNKNOWN


_EVALUATORS: Final[dict[type, Callable[[AbstractMachine, Any], Value]]] = {
    ast.Constant: lambda m, node: node.value,
    ast.Name: names.load,
    ast.Attribute: _attribute,
    ast.Call: _call,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.Compare: _compare,
    ast.BoolOp: _boolean,
    ast.IfExp: _conditional,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Tuple: lambda m, node: gather(m, _items(m, node.elts)),
    ast.List: _list,
    ast.Set: lambda m, node: new_set(m, m.iterate(gather(m, _items(m, node.elts)))),
    ast.Dict: _dict,
    ast.JoinedStr: _text,
    ast.FormattedValue: _formatted,
    ast.NamedExpr: _walrus,
    ast.Lambda: define_function,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    ast.Await: _await,
    ast.ListComp: comprehensions.sequence,
    ast.SetComp: comprehensions.sequence,
    ast.GeneratorExp: comprehensions.sequence,
    ast.DictComp: comprehensions.mapping,
}
