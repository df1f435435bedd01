"""Records each inferred type, and where track was lost, in the file being checked."""

import ast
from collections.abc import Sequence

from shapesafe.spec.sizes import symbols
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import Bound, External
from shapesafe.static.objects.definitions import FunctionValue, Instance, is_module
from shapesafe.static.reporting.observations import Priority, has_known_shape
from shapesafe.static.reporting.types import Role
from shapesafe.static.reporting.wording import subject_of, unknown_operand
from shapesafe.static.rules import find_rule
from shapesafe.static.values import UNKNOWN, TensorValue, Value

# A str, a list, a set or a dict has these too.
_COMMON_METHODS = frozenset(
    {"add", "split", "sort", "values", "item", "size", "dim", "index", "type"}
)


def priority(m: AbstractMachine) -> Priority | None:
    """Return the priority of the types inferred here; None if they hold for only some inputs."""
    run = m.reporter.run
    if run.premise is not None or run.priority is None:
        return None
    return run.priority if m.frame.depth <= 0 else Priority.CALLED


def record_type(m: AbstractMachine, node: ast.expr | ast.stmt, role: Role, value: Value) -> None:
    if m.observations.with_types and m.frame.module.is_main and (rank := priority(m)) is not None:
        m.observations.record(node, role, value, m.path.facts, rank)


def record_operation(m: AbstractMachine, node: ast.expr, result: Value, is_explained: bool) -> None:
    """Count the expression if it gave a tensor, or should have; and say why if track was lost."""
    is_repeat = node in m.reporter.passed and not m.log.is_script
    if is_repeat and type(result) is TensorValue and m.observations.needs_no_more(node):
        return
    operands, run = m.frame.operands, m.reporter.run
    is_lost = result is UNKNOWN and _works_on_tensors(node, operands)
    if not (is_lost or type(result) is TensorValue):
        if (
            result is UNKNOWN
            and node is not m.frame.statement
            and (name := _foreign_callee(m, node))
        ):
            m.observations.lose_track(
                node, f"{name} has no rule, stub or source that is read", name
            )
        return
    is_known = isinstance(result, TensorValue) and has_known_shape(result, m.path.facts)
    if is_known:
        m.reporter.passed.add(node)
    elif m.log.is_script and isinstance(result, TensorValue):
        m.log.in_shapes.update(symbols(*result.sizes or ()))
    if run.premise is not None:
        return
    record_type(m, node, "expression", result)
    m.observations.count(node, is_known)
    if not (is_known or is_explained or run.variant) and (cause := _cause_of_loss(m, node, result)):
        m.observations.lose_track(node, *cause)


def record_elsewhere(m: AbstractMachine, node: ast.expr, result: TensorValue) -> None:
    """Note a known shape in another checked file, whose own check may not know it."""
    known = m.observations.known_elsewhere
    if (
        node not in known
        and m.reporter.run.premise is None
        and has_known_shape(result, m.path.facts)
    ):
        known[node] = m.frame.module.source


def _foreign_callee(m: AbstractMachine, node: ast.expr) -> str | None:
    """The name of a function of which we know nothing, if it is given a tensor of known shape."""
    callee, *given = m.frame.operands if isinstance(node, ast.Call) else (None,)
    if not isinstance(callee, External) or callee.definite:
        return None
    tensors = (value for value in given if type(value) is TensorValue)
    return callee.name if any(has_known_shape(one, m.path.facts) for one in tensors) else None


def _cause_of_loss(
    m: AbstractMachine, node: ast.expr, result: Value
) -> tuple[str, str | None] | None:
    """The reason, and the callee that is to blame; None if an operand was already unknown."""
    operands = m.frame.operands
    callee = operands[0] if isinstance(node, ast.Call) else None
    if isinstance(callee, Bound):
        operands, callee = (callee.receiver, *operands[1:]), callee.function
    tensors = [operand for operand in operands if type(operand) is TensorValue]
    if not all(has_known_shape(tensor, m.path.facts) for tensor in tensors):
        return None
    is_factory = isinstance(callee, External) and isinstance(result, TensorValue) and result.sizes
    if not (tensors or is_factory):
        return None
    m.frame.node = node
    subject = subject_of(m.frame)
    if callee is UNKNOWN:
        return f"what {subject} refers to is unknown", subject
    if isinstance(callee, FunctionValue | Instance):
        if m.fuel <= 0:
            return f"{subject} was not followed, as the budget was spent", None
        return f"a size or a step inside {subject} is unknown", subject
    if any(operand is UNKNOWN for operand in operands) or not tensors:
        return f"{unknown_operand(m.frame) or 'a size'} is unknown, and goes into {subject}", None
    name = callee.name if isinstance(callee, External) else None
    return f"the shape from {subject} depends on data, or on a number that is unknown", name


def _works_on_tensors(node: ast.expr, operands: Sequence[Value]) -> bool:
    if not isinstance(node, ast.Call) or not operands:
        return TensorValue in map(type, operands)
    callee = operands[0].function if isinstance(operands[0], Bound) else operands[0]
    if isinstance(callee, External):
        return find_rule(callee.name) is not None
    if isinstance(node.func, ast.Attribute) and callee is UNKNOWN:
        name = node.func.attr
        if name not in _COMMON_METHODS and find_rule(f"torch.Tensor.{name}"):
            return True
    return is_module(callee) or TensorValue in map(type, operands)
