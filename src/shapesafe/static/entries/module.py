"""Checks a file: its top level, then each function, and each method on each instance."""

import ast
from dataclasses import replace
from typing import Final

from shapesafe.spec.sizes import Polynomial
from shapesafe.static.entries import budgets
from shapesafe.static.entries.arguments import Arguments, initialiser_of, parameter_names
from shapesafe.static.entries.calls import prepare_call
from shapesafe.static.entries.detached import report_detached_loss
from shapesafe.static.entries.instances import (
    device_of,
    forget_mutable_state,
    methods_of,
    overridable,
)
from shapesafe.static.entries.runs import rolled_back, run_cases, run_once
from shapesafe.static.entries.unregistered import report_unregistered
from shapesafe.static.hints.bindings import AxisBindings
from shapesafe.static.language.classes import construct
from shapesafe.static.language.contracts import annotations_of, promises_tensors
from shapesafe.static.library.pytorch.module import convert
from shapesafe.static.machine.interface import Machine
from shapesafe.static.objects.callables import Lazy
from shapesafe.static.objects.definitions import ClassValue, Context, DictValue, Function, Instance
from shapesafe.static.objects.heap import DIMS, MISSING, ListValue, next_serial
from shapesafe.static.objects.registries import open_empty, open_filled
from shapesafe.static.objects.truths import Flag, Uncertainty
from shapesafe.static.reporting.observations import Priority
from shapesafe.static.reporting.reporter import RunContext
from shapesafe.static.state.forgetting import forget
from shapesafe.static.state.frames import Raised
from shapesafe.static.state.paths import PathCondition
from shapesafe.static.state.state import RunLog
from shapesafe.static.state.summaries import is_similar
from shapesafe.static.values import FLOATING, UNKNOWN

_MAX_INSTANCES: Final = 6
_TRAINING: Final = Flag(Uncertainty.CHOSEN, ("training", "not training"))


class ModuleCheck:
    def __init__(self, m: Machine) -> None:
        self.m = m
        self._done: set[ast.AST] = set()
        self._instances: dict[ClassValue, list[Instance]] = {}

    def check_module(self) -> None:
        m = self.m
        main = m.main
        run_once(
            m,
            RunContext(),
            budgets.for_top_level(main),
            lambda: self._run_top_level(main.source.tree),
        )
        log, m.log = m.log, RunLog()
        self._check_instances(log)
        self._loosen_globals(log)
        self._check_definitions(log)

    def _run_top_level(self, tree: ast.Module) -> None:
        """A statement that raises does not keep the definitions after it from being checked."""
        m = self.m
        for statement in tree.body:
            path = m.path
            try:
                m.run([statement])
            except Raised:
                m.path = path

    def _loosen_globals(self, log: RunLog) -> None:
        """A function may run at any time: before a global changes, or after a model is moved."""
        m = self.m
        index, scope = m.main.index, m.main.scope
        for name, value in list(scope.slots.items()):
            statements = (index.source.tree.body[at] for at in index.writers.get(str(name), ()))
            rebinds = sum(_rebinds(statement, str(name)) for statement in statements)
            if name in index.rebound or (
                rebinds > 1 and not isinstance(value, Function | ClassValue | Lazy)
            ):
                m.store.write(scope, name, UNKNOWN)
            elif isinstance(value, Instance) and value.cls.is_module:
                forget_mutable_state(m, value)
                if device_of(m, value) is MISSING:
                    convert(m, value, device=None)
            elif name in index.filled and isinstance(value, ListValue | DictValue):
                forget(m, [value])
            else:
                open_filled(m.main, str(name), value)
                open_empty(value)
        m.path = PathCondition(m.path.facts, m.path.flags)

    def _follow_up(self, log: RunLog) -> None:
        self._check_instances(log)
        self._check_definitions(log)

    def _check_definitions(self, log: RunLog) -> None:
        """Functions go first, since they may show how the classes are used."""
        for function in log.definitions:
            if (
                isinstance(function, Function)
                and not function.home.is_class
                and self._is_new(function.node)
            ):
                self._check_function(function, None, Priority.OWN)
                self._check_defaults(function)
        classes = [one for one in log.definitions if isinstance(one, ClassValue)]
        for cls in classes:
            if cls.body and self._is_new(cls.body[0]):
                self._check_class(cls, overridable(cls, classes))

    def _is_new(self, node: ast.AST) -> bool:
        is_new = node not in self._done and node not in self.m.finished
        self._done.add(node)
        return is_new

    def _check_instances(self, log: RunLog) -> None:
        m = self.m
        for instance in reversed(log.instances):
            is_foreign = instance.cls.module is not m.main
            if is_foreign and not _is_concrete(instance):
                continue  # it tells no more than the check of its own file does
            methods = self._annotated_methods(instance.cls)
            seen = self._instances.setdefault(instance.cls, [])
            if (
                methods
                and len(seen) < _MAX_INSTANCES
                and not any(is_similar(instance, o) for o in seen)
            ):
                seen.append(instance)
                results = [
                    annotations_of(m, one).result for one in methods if one.name == "forward"
                ]
                if not is_foreign and any(map(promises_tensors, results)):
                    m.outlined.add(instance.cls)
                is_concrete = _is_concrete(instance)
                if is_concrete and DIMS not in instance.slots and self._takes_over(instance.cls):
                    methods += _plain_methods(instance.cls, methods)
                with rolled_back(m):
                    rank = Priority.OWN if is_concrete else Priority.ANY_INSTANCE
                    self._check_methods(instance, methods, rank)

    def _takes_over(self, cls: ClassValue) -> bool:
        """With no `Dim`, a made-up instance would show nothing that a real one does not."""
        return cls.module is self.m.main and bool(cls.body and self._is_new(cls.body[0]))

    def _annotated_methods(self, cls: ClassValue) -> list[Function]:
        return [
            method
            for method in methods_of(cls)
            if method.home.module.is_checked
            and method.name not in ("__init__", "__post_init__")
            and annotations_of(self.m, method).has_shapes
        ]

    def _check_class(self, cls: ClassValue, overridden: list[str]) -> None:
        m = self.m
        annotated = self._annotated_methods(cls)
        initialiser = initialiser_of(cls)
        is_thorough = bool(annotated or (initialiser and annotations_of(m, initialiser).has_shapes))
        if annotated and not overridden and not self._instances.get(cls):
            self._check_default_instance(cls, annotated)
        if not (cls.methods or annotated) or cls.record == "enum":
            return
        with rolled_back(m):
            made: list[Instance] = []
            arguments = Arguments(m, AxisBindings(), None, is_thorough=is_thorough)
            fuel = budgets.FULL if is_thorough else budgets.for_unannotated(initialiser)
            run = RunContext(priority=Priority.ANY_INSTANCE if is_thorough else Priority.UNINFORMED)
            with m.within(Context((("grad_enabled", None), ("outlines", cls in m.outlined)))):
                run_once(m, run, fuel, lambda: made.append(arguments.any_instance(cls, overridden)))
            self._check_definitions(m.log)
            own = _plain_methods(cls, annotated)
            # What another file's base class offers is checked there, not again for each subclass.
            annotated = [f for f in annotated if f.home.module.is_main or f.name == "forward"]
            if made:
                self._check_methods(made[0], [*annotated, *own], Priority.ANY_INSTANCE)

    def _check_default_instance(self, cls: ClassValue, methods: list[Function]) -> None:
        m, initialiser = self.m, initialiser_of(cls)
        if not (initialiser and _has_only_defaults(initialiser, skip=1)):
            return
        with rolled_back(m):
            instance = Instance(m.store.clock, cls)
            with m.within(Context((("default_dtype", FLOATING),))):
                run_once(
                    m,
                    RunContext(priority=Priority.CALLED),
                    budgets.FULL,
                    lambda: construct(m, instance, (), {}),
                )
            self._check_methods(instance, methods, Priority.CALLED)

    def _check_defaults(self, function: Function) -> None:
        """`def build(width=32)` says what the model is."""
        m = self.m
        if m.main.index.uses_shapes and _has_only_defaults(function, skip=0):
            with rolled_back(m):
                run_once(
                    m,
                    RunContext(priority=Priority.CALLED),
                    budgets.MODEST,
                    lambda: m.call(function, (), {}),
                )
                self._check_instances(m.log)

    def _check_methods(
        self, instance: Instance, methods: list[Function], priority: Priority
    ) -> None:
        m = self.m
        forget_mutable_state(m, instance, is_built=instance.made is not None)
        m.modes = replace(m.modes, training=_TRAINING)
        plain = [method for method in methods if not annotations_of(m, method).has_shapes]
        for method in methods:
            if method not in plain:
                self._check_function(method, instance, priority)
        if plain and device_of(m, instance) is MISSING:
            convert(m, instance, device=None)
        for method in plain:
            self._check_function(method, instance, priority)

    def _check_function(
        self, function: Function, instance: Instance | None, priority: Priority
    ) -> None:
        m = self.m
        is_annotated = annotations_of(m, function).has_shapes
        fuel = budgets.FULL if is_annotated else budgets.for_unannotated(function)
        if not is_annotated and (instance or parameter_names(function)):
            priority = Priority.UNINFORMED
        is_modular = bool(instance and instance.made is None and instance.cls in m.outlined)
        run = RunContext(None, instance, priority, is_modular=is_modular)
        with rolled_back(m):
            m.fuel = fuel
            action = prepare_call(m, function, run)
            before = next_serial()
            with rolled_back(m):
                run_once(m, run, fuel, action)
                log, cost = m.log, fuel - m.fuel
                if instance and function.name == "forward":
                    report_unregistered(m, instance, before)
                    report_detached_loss(m, instance, action)
                if instance:
                    self._check_definitions(log)
                else:
                    self._follow_up(log)
            if is_annotated:
                run_cases(m, run, log, cost, action)


def _plain_methods(cls: ClassValue, annotated: list[Function]) -> list[Function]:
    return [one for one in cls.methods if one.name != "__init__" and one not in annotated]


def _is_concrete(instance: Instance) -> bool:
    return not any(
        isinstance(value, Polynomial) or value is UNKNOWN for _, value in instance.arguments
    )


def _has_only_defaults(function: Function, skip: int) -> bool:
    names = parameter_names(function)[skip:]
    return bool(names) and all(name in function.defaults for name in names)


def _rebinds(statement: ast.stmt, name: str) -> int:
    if isinstance(
        statement, ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom | ast.Expr
    ):
        return 0
    if isinstance(statement, ast.If | ast.Try):
        return 1
    is_loop = isinstance(statement, ast.For | ast.While)
    targets = [*getattr(statement, "targets", ()), getattr(statement, "target", None)]
    changes_only = all(isinstance(t, ast.Attribute | ast.Subscript) for t in targets if t)
    return 2 if is_loop else int(not changes_only)
