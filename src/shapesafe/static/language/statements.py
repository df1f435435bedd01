"""Runs blocks of statements."""

import ast
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

from shapesafe.static.language import assignment, handlers, loops, names, patterns
from shapesafe.static.language.annotations import read_annotation
from shapesafe.static.language.assignment import evaluate_to_keep
from shapesafe.static.language.classes import define_class
from shapesafe.static.language.decorators import decorate_function
from shapesafe.static.language.failures import is_about_progress, note_guard, reject
from shapesafe.static.language.functions import at_any_time, define_function, return_value
from shapesafe.static.language.modules import lookup
from shapesafe.static.language.recording import record_type
from shapesafe.static.language.signatures import is_signature
from shapesafe.static.machine.forgetting import forget_assigned
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import AnnotationValue, Lazy
from shapesafe.static.objects.definitions import FunctionValue
from shapesafe.static.state.branching import branch
from shapesafe.static.state.frames import Signal
from shapesafe.static.values import UNKNOWN


def run(m: AbstractMachine, block: Sequence[ast.stmt]) -> Signal | None:
    if m.poll:
        m.poll()
    for node in block:
        m.fuel -= 1
        path = m.path
        try:
            signal = _RUNNERS.get(type(node), _nothing)(m, node)
        except RecursionError:  # nested too deeply to follow
            m.path, m.fuel = path, 0
            forget_assigned(m, [node])
            m.frame.results.append((UNKNOWN, path))
            continue
        if signal is not None:
            return signal
    return None


def _nothing(m: AbstractMachine, node: ast.stmt) -> None:
    pass


def _expression(m: AbstractMachine, node: ast.Expr) -> None:
    if type(node.value) is not ast.Constant:
        m.frame.statement = node.value
        m.evaluate(node.value)


def _return(m: AbstractMachine, node: ast.Return) -> Signal:
    value = evaluate_to_keep(m, node.value) if node.value else None
    record_type(m, node, "statement", return_value(m, node, value))
    return Signal.RETURN


def _if(m: AbstractMachine, node: ast.If) -> Signal | None:
    holds = m.test(node.test)
    if isinstance(first := node.body[0], ast.Raise):
        note_guard(m, node.test, holds)
        if m.path.decide(holds):
            text = handlers.explanation(m, first.exc)
            m.frame.node, m.frame.operands, m.frame.layers = node.test, (), ()
            reject(m, node.test, False, text)
    if type(holds) is bool and m.is_in_script and (skipped := node.orelse if holds else node.body):
        m.scenario.has_skipped |= m.scenario.has_options and not isinstance(
            skipped[0], ast.Raise | ast.Break
        )
    provisional = type(holds) is not bool and is_about_progress(m, node.test)
    yes, no = partial(run, m, node.body), partial(run, m, node.orelse)
    return branch(m, holds, yes, no, provisional=provisional)


def _function(m: AbstractMachine, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    function = define_function(m, node)
    scope = m.frame.scope
    if node.decorator_list and is_signature(function):
        earlier = scope.slots.get(node.name) or lookup(
            m, scope.module, node.name, scope.position or 0
        )
        if isinstance(earlier, FunctionValue) and earlier.home.is_class == scope.is_class:
            function.overloads = (*earlier.overloads, earlier)
    function, value = decorate_function(m, function, node.decorator_list)
    if scope.module.is_main:
        m.log.definitions.append(at_any_time(m, function))
    if scope.is_class and scope.cls:
        scope.cls.methods.append(function)
    names.store(m, node.name, value)


def _class(m: AbstractMachine, node: ast.ClassDef) -> None:
    names.store(m, node.name, define_class(m, node))


_RUNNERS: Final[dict[type, Callable[[AbstractMachine, Any], Signal | None]]] = {
    ast.Expr: _expression,
    ast.Assign: assignment.assign_statement,
    ast.AnnAssign: assignment.annotated_assign,
    ast.AugAssign: assignment.augmented_assign,
    ast.Delete: assignment.delete,
    ast.Return: _return,
    ast.If: _if,
    ast.Match: patterns.match_statement,
    ast.For: loops.for_loop,
    ast.AsyncFor: loops.for_loop,
    ast.While: loops.while_loop,
    ast.Break: lambda m, node: Signal.BREAK,
    ast.Continue: lambda m, node: Signal.CONTINUE,
    ast.Try: handlers.try_statement,
    ast.TryStar: handlers.try_statement,
    ast.Raise: handlers.raise_statement,
    ast.Assert: handlers.assert_statement,
    ast.With: handlers.with_statement,
    ast.AsyncWith: handlers.with_statement,
    ast.FunctionDef: _function,
    ast.AsyncFunctionDef: _function,
    ast.ClassDef: _class,
    ast.Import: names.import_modules,
    ast.ImportFrom: names.import_names,
    ast.Global: names.declare_outer,
    ast.Nonlocal: names.declare_outer,
}

if sys.version_info >= (3, 12):

    def _type_alias(m: AbstractMachine, node: ast.TypeAlias) -> None:
        """As in Python, it is read when it is first used. One with parameters is unknown."""
        scope = m.frame.scope
        lazy = Lazy(lambda: AnnotationValue(read_annotation(m, node.value, scope)))
        names.store(m, node.name.id, UNKNOWN if node.type_params else lazy)

    _RUNNERS[ast.TypeAlias] = _type_alias
