"""Failures of the Python code itself: its own checks, and errors such as a missing key."""

import ast
from contextlib import suppress
from typing import Final

from shapesafe.spec.conditions import all_of, equal
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.requirements import CallSite
from shapesafe.static.objects.truths import Truth, WhyUndecided, uncertainty_of
from shapesafe.static.project.syntax import nodes_in
from shapesafe.static.reporting.reporter import users_frame
from shapesafe.static.reporting.wording import code_text, subject_of, value_text
from shapesafe.static.rules.call import Failed
from shapesafe.static.state.frames import Raised
from shapesafe.static.values import UNKNOWN, NamedResult, TensorValue, Value

_MAX_MESSAGE: Final = 200
_ABOUT_TYPES: Final = frozenset(
    {"isinstance", "issubclass", "hasattr", "type", "callable", "is_tensor", "is_available"}
    | {"shape", "size", "ndim", "dim", "numel", "dtype", "device", "is_cuda", "requires_grad"}
    | {"startswith", "endswith", "device_count"}
)


def python_error(m: AbstractMachine, kind: str) -> Value:
    """Raise a Python error if a handler is waiting. Otherwise leave it to a type checker."""
    if m.modes.handled:
        raise Raised(kind)
    m.possible_raises += 1
    return UNKNOWN


def refuse_tuple(m: AbstractMachine, items: Value) -> Value:
    """Report a tuple of results that is used as one tensor, as in `q.max(1).mean()`."""
    if isinstance(items, tuple) and items and isinstance(items[0], TensorValue):
        got = f"a tuple of {len(items)}; unpack it, or take its [0]"
        if isinstance(items, NamedResult):
            got = f"a tuple of {' and '.join(items.fields)}; take its .{items.fields[0]}"
        m.reporter.error("shape", f"{subject_of(m.frame)} expects a tensor, got {got}")
    return UNKNOWN


def reject(m: AbstractMachine, test: ast.expr, expected: bool, explanation: Value) -> None:
    """Report that the code's own check of sizes, an `assert` or `if ...: raise`, always fails."""
    frame, user = m.frame, users_frame(m)
    is_constructor = frame.function and frame.function.name == "__init__" and frame.depth > 0
    if user is None or not (frame.reads_shapes or is_constructor) or not _compares(test):
        return
    if m.path.branches or m.reporter.run.premise or m.log.guesses or m.reporter.run.variant:
        return  # the check is what keeps some inputs out
    if m.log.assumptions and frame.reads_shapes:
        return  # what was only assumed is no proof
    text = code_text(frame.module.source, test)
    message = (
        f"`{text}` is never true here"
        if expected
        else f"`{text}` is always true here, so this raises"
    )
    if user is not frame:
        message = f"{subject_of(user)} rejects its arguments: `{text}` is {not expected}"
    if isinstance(explanation, str) and explanation:
        message += f" ({' '.join(explanation.split())[:_MAX_MESSAGE]})"
    m.reporter.error("shape", message)


def require_one_truth(m: AbstractMachine, test: ast.expr, tensor: TensorValue) -> None:
    """`if tensor:` needs one element."""
    if tensor.sizes:
        m.frame.node, m.frame.operands, m.frame.layers = test, (), ()
        got = value_text(m.path.facts, tensor)
        message = f"a condition needs a tensor of one element, got {got}; use .any() or .all()"
        is_one = all_of(*(equal(size, 1) for size in tensor.sizes))
        with suppress(Failed):
            CallSite(m, "torch.Tensor.__bool__").require(is_one, "shape", message)


def note_guard(m: AbstractMachine, test: ast.expr, holds: Truth) -> None:
    """Note a check of divisibility that we cannot follow, as it may rule out a warning's sizes."""
    if (
        not isinstance(holds, bool)
        and uncertainty_of(holds) is not WhyUndecided.CHOSEN
        and m.frame.reads_shapes
    ):
        parts = ast.walk(test)
        m.log.has_unread_guard |= any(isinstance(part, ast.Mod | ast.BitAnd) for part in parts)


def is_about_progress(m: AbstractMachine, test: ast.expr) -> bool:
    """Whether a script's test may be about counters, metrics or files.

    One about types, shapes or a choice by name may be just what keeps a failing line from running.
    """
    frame = m.frame
    is_in_own_loop = frame.loops > 0 and frame.depth <= 0 and not frame.in_model
    return (m.is_in_script or is_in_own_loop) and not any(map(_asks_about_types, nodes_in(test)))


def _asks_about_types(node: ast.AST) -> bool:
    match node:
        case ast.Compare(left, [op, *_], [right, *_]):
            has_text = any(isinstance(getattr(side, "value", None), str) for side in (left, right))
            return has_text or isinstance(op, ast.In | ast.NotIn)
        case ast.Call(ast.Name(name)) | ast.Attribute(attr=name):
            return name in _ABOUT_TYPES
    return False


def _compares(test: ast.expr) -> bool:
    """Whether the test is about numbers, and not about None, text or types."""
    parts = list(ast.walk(test))
    ops = [op for part in parts if isinstance(part, ast.Compare) for op in part.ops]
    constants = [part.value for part in parts if isinstance(part, ast.Constant)]
    names = {part.attr for part in parts if isinstance(part, ast.Attribute)}
    return (
        any(not isinstance(op, ast.Is | ast.IsNot | ast.In | ast.NotIn) for op in ops)
        and all(type(constant) is int for constant in constants)
        and not names & {"dtype", "device", "training"}
    )
