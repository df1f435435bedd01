"""Tells the observations what was inferred in the file being checked."""

import ast
from collections.abc import Sequence

from shapesafe.static.machine.interface import Machine
from shapesafe.static.objects.callables import Bound, External
from shapesafe.static.objects.definitions import is_module
from shapesafe.static.reporting.observations import Priority
from shapesafe.static.rules import find_rule
from shapesafe.static.values import UNKNOWN, TensorValue, Value

# A str, a list, a set or a dict has these too.
_COMMON_METHODS = frozenset(
    {"add", "split", "sort", "values", "item", "size", "dim", "index", "type"}
)


def priority(m: Machine) -> Priority | None:
    """None in a repeated pass, whose premise holds for only some inputs."""
    run = m.reporter.run
    if run.premise is not None:
        return None
    return run.priority if m.frame.depth <= 0 else Priority.CALLED


def record_line(m: Machine, node: ast.stmt, value: Value) -> None:
    if m.observations.with_lines and m.frame.module.is_main and (rank := priority(m)) is not None:
        m.observations.line(node.lineno, value, m.path.facts, rank)


def record_operation(m: Machine, node: ast.expr, result: Value) -> None:
    """Count the expression if it gave a tensor, or should have."""
    is_lost = result is UNKNOWN and _works_on_tensors(node, m.frame.operands)
    if (is_lost or type(result) is TensorValue) and m.reporter.run.premise is None:
        m.observations.count(node, result, m.path.facts)


def _works_on_tensors(node: ast.expr, operands: Sequence[Value]) -> bool:
    if not isinstance(node, ast.Call) or not operands:
        return any(type(operand) is TensorValue for operand in operands)
    callee = operands[0].function if isinstance(operands[0], Bound) else operands[0]
    if isinstance(callee, External):
        return find_rule(callee.name) is not None
    if isinstance(node.func, ast.Attribute) and callee is UNKNOWN:
        name = node.func.attr
        if name not in _COMMON_METHODS and find_rule(f"torch.Tensor.{name}"):
            return True
    return is_module(callee) or any(type(operand) is TensorValue for operand in operands)
