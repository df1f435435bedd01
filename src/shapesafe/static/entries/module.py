"""Checks a file: its top level, then each function, and each method on each instance."""

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Final

from shapesafe.spec.sizes import Polynomial
from shapesafe.static.entries import budgets
from shapesafe.static.entries.arguments import (
    Arguments,
    initialiser_of,
    may_be_placeholder,
    options_to_try,
    parameter_names,
)
from shapesafe.static.entries.entry_point import EntryPoint, check_entry_point
from shapesafe.static.entries.instances import (
    device_of,
    forget_mutable_state,
    methods_of,
    overridable,
    replaceable_layers,
)
from shapesafe.static.entries.runs import rolled_back, run_once, trial
from shapesafe.static.entries.scripts import report_script
from shapesafe.static.hints.bindings import AxisBindings
from shapesafe.static.language.arguments import default_of
from shapesafe.static.language.classes import construct
from shapesafe.static.language.contracts import annotations_of, promises_tensors
from shapesafe.static.library.pytorch.module import convert
from shapesafe.static.machine.forgetting import forget, forget_attributes
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import Lazy
from shapesafe.static.objects.definitions import (
    ClassValue,
    Context,
    DictValue,
    FunctionValue,
    Instance,
)
from shapesafe.static.objects.heap import DIMS, MISSING, ListValue
from shapesafe.static.objects.registries import open_empty, open_filled
from shapesafe.static.objects.truths import Flag, WhyUndecided
from shapesafe.static.project.syntax import is_main_block
from shapesafe.static.reporting.observations import Priority
from shapesafe.static.reporting.reporter import RunContext
from shapesafe.static.state.aliases import reachable
from shapesafe.static.state.frames import Raised
from shapesafe.static.state.paths import PathCondition
from shapesafe.static.state.state import RunLog
from shapesafe.static.state.summaries import is_similar
from shapesafe.static.values import FLOATING, UNKNOWN, TensorValue, Value

_MAX_INSTANCES: Final = 6
_TRAINING: Final = Flag(WhyUndecided.CHOSEN, ("training", "not training"))


class ModuleCheck:
    """Finds a file's entry points, and checks those that `select` accepts."""

    def __init__(
        self,
        m: AbstractMachine,
        select: Callable[[EntryPoint], bool] | None = None,
        focus: range | None = None,
    ) -> None:
        self.m = m
        self._select = select
        self._focus = focus
        self._done: set[ast.AST] = set()
        self._varied: set[ast.AST] = set()
        self._instances: dict[ClassValue, list[Instance]] = {}

    def check_module(self) -> None:
        m = self.m
        main = m.main
        m.log.is_script = True
        run_once(
            m,
            RunContext(),
            budgets.for_top_level(main),
            lambda: self._run_top_level(main.source.tree),
        )
        report_script(m)
        log, m.log = m.log, RunLog()
        self._check_instances(log)
        self._loosen_globals(log)
        self._check_definitions(log)

    def _run_top_level(self, tree: ast.Module) -> None:
        """Run each top-level statement, going on after one that raises."""
        m = self.m
        for statement in tree.body:
            if self._focus is not None and is_main_block(statement):
                continue
            path = m.path
            try:
                m.run([statement])
            except Raised:
                m.path = path

    def _loosen_globals(self, log: RunLog) -> None:
        """Forget the globals that change, as a function may run before or after they do."""
        m = self.m
        index, scope = m.main.index, m.main.scope
        if index.has_dynamic_globals:
            forget_attributes(m, scope)
        for name, value in list(scope.slots.items()):
            statements = (index.source.tree.body[at] for at in index.writers.get(str(name), ()))
            rebinds = sum(_rebinds(statement, str(name)) for statement in statements)
            if name in index.rebound or (
                rebinds > 1 and not isinstance(value, FunctionValue | ClassValue | Lazy)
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
        """Check the functions that a run defined, and then its classes, which they may build."""
        for function in log.definitions:
            if (
                isinstance(function, FunctionValue)
                and not function.home.is_class
                and self._is_in_focus(function.node)
                and self._is_new(function.node)
            ):
                self._check(EntryPoint(function))
                self._check_defaults(function)
        classes = [one for one in log.definitions if isinstance(one, ClassValue)]
        for cls in classes:
            if cls.body and not self._is_in_focus(cls.body[0]):
                continue
            if cls.body and self._is_new(cls.body[0]):
                self._check_class(cls, overridable(cls, classes))
            if cls.body and cls.body[0] not in self._varied and self.m.main.index.uses_shapes:
                self._varied.add(cls.body[0])
                self._check_options(cls, overridable(cls, classes))

    def _is_in_focus(self, node: ast.stmt | ast.expr) -> bool:
        first, last = node.lineno, node.end_lineno or 0
        return self._focus is None or (first < self._focus.stop and self._focus.start <= last)

    def _is_new(self, node: ast.AST) -> bool:
        is_new = node not in self._done and node not in self.m.finished
        self._done.add(node)
        return is_new

    def _check_instances(self, log: RunLog) -> None:
        m = self.m
        for instance in reversed(log.instances):
            is_foreign = instance.cls.module is not m.main
            if is_foreign and not (_is_concrete(instance) or _has_given_size(m, instance)):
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
                    m.trusted.add(instance.cls)
                is_concrete = _is_concrete(instance)
                is_whole = is_concrete and all(map(_is_concrete, _configs_of(instance)))
                if is_whole and DIMS not in instance.slots and self._takes_over(instance.cls):
                    methods += _plain_methods(instance.cls, methods)
                with rolled_back(m):
                    rank = Priority.OWN if is_concrete else Priority.ANY_INSTANCE
                    self._check_methods(instance, methods, rank)

    def _takes_over(self, cls: ClassValue) -> bool:
        """Mark a class of this file as checked by a real instance; False if it already was."""
        return cls.module is self.m.main and bool(cls.body and self._is_new(cls.body[0]))

    def _annotated_methods(self, cls: ClassValue) -> list[FunctionValue]:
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
            arguments = Arguments(m, AxisBindings(), None, is_thorough=is_thorough)
            fuel = budgets.FULL if is_thorough else budgets.for_unannotated(initialiser)
            run = RunContext(priority=Priority.ANY_INSTANCE if is_thorough else Priority.UNINFORMED)
            with m.within(Context((("grad_enabled", None), ("skips_trusted", cls in m.trusted)))):
                made = run_once(m, run, fuel, lambda: arguments.any_instance(cls, overridden))
            log = m.log
            if not m.main.index.uses_shapes:  # such as a trainer that builds an annotated model
                self._check_instances(log)
            self._check_definitions(log)
            own = _plain_methods(cls, annotated)
            # What another file's base class offers is checked there, not again for each subclass.
            annotated = [f for f in annotated if f.home.module.is_main or f.name == "forward"]
            if isinstance(made, Instance):
                self._check_methods(made, [*annotated, *own], Priority.ANY_INSTANCE)

    def _check_default_instance(self, cls: ClassValue, methods: list[FunctionValue]) -> None:
        m, initialiser = self.m, initialiser_of(cls)
        if not (initialiser and _has_only_defaults(initialiser, skip=1)):
            return

        def build() -> Instance:
            instance = Instance(m.store.clock, cls)
            with m.within(Context((("default_dtype", FLOATING),))):
                run = RunContext(priority=Priority.CALLED)
                run_once(m, run, budgets.FULL, lambda: construct(m, instance, (), {}))
            return instance

        if not _needs_overriding(m, initialiser, build):
            with rolled_back(m):
                self._check_methods(build(), methods, Priority.CALLED)

    def _check_options(self, cls: ClassValue, overridden: list[str]) -> None:
        """Check the annotated methods with each bool option of the constructor changed."""
        m = self.m
        annotated = self._annotated_methods(cls)
        methods = [f for f in annotated if f.home.module.is_main or f.name == "forward"]
        for name, value in options_to_try(m, cls) if methods else ():
            arguments = Arguments(m, AxisBindings(), None, is_thorough=True)
            arguments.options = {name: value}
            run = RunContext(priority=None, variant=f"with {name}={value}")
            with rolled_back(m):
                with m.within(
                    Context((("grad_enabled", None), ("skips_trusted", cls in m.trusted)))
                ):
                    build = partial(arguments.any_instance, cls, overridden)
                    instance = run_once(m, run, budgets.FULL, build)
                if isinstance(instance, Instance):
                    self._check_methods(instance, methods, None, run.variant)

    def _check_defaults(self, function: FunctionValue) -> None:
        """`def build(width=32)` says what the model is."""
        m = self.m

        def call() -> Value:
            run = RunContext(priority=Priority.CALLED)
            return run_once(m, run, budgets.MODEST, lambda: m.call(function, (), {}))

        is_callable = m.main.index.uses_shapes and _has_only_defaults(function, skip=0)
        if is_callable and not _needs_overriding(m, function, call):
            with rolled_back(m):
                call()
                self._check_instances(m.log)

    def _check_methods(
        self,
        instance: Instance,
        methods: list[FunctionValue],
        priority: Priority | None,
        variant: str | None = None,
    ) -> None:
        m = self.m
        entries = [EntryPoint(method, instance, priority, variant) for method in methods]
        shaped = [entry for entry in entries if annotations_of(m, entry.function).has_shapes]
        m.modes = replace(m.modes, training=_TRAINING)
        if variant:
            _forget_placeholders(m, instance)
        elif shaped and instance.made is None:
            self._check_as_built(instance, shaped)
        forget_mutable_state(m, instance, is_built=bool(instance.made or variant))
        for entry in shaped:
            self._check(entry)
        plain = [entry for entry in entries if entry not in shaped]
        if plain and device_of(m, instance) is MISSING:
            convert(m, instance, device=None)
        for entry in plain:
            self._check(entry)

    def _check_as_built(self, instance: Instance, entries: list[EntryPoint]) -> None:
        """Check a made-up instance with the layers that its methods may replace later."""
        m = self.m
        with rolled_back(m):
            if names := _forget_placeholders(m, instance):
                forget_mutable_state(m, instance)
                variant = (
                    f"until a method replaces {names[0]}{' or another layer' * bool(names[1:])}"
                )
                for entry in entries:
                    self._check(replace(entry, variant=variant, priority=Priority.OWN))

    def _check(self, entry: EntryPoint) -> None:
        if (self._select is None or self._select(entry)) and self._is_in_focus(entry.function.node):
            follow_up = self._check_definitions if entry.instance else self._follow_up
            check_entry_point(self.m, entry, follow_up)


def _plain_methods(cls: ClassValue, annotated: list[FunctionValue]) -> list[FunctionValue]:
    return [one for one in cls.methods if one.name != "__init__" and one not in annotated]


def _has_given_size(m: AbstractMachine, instance: Instance) -> bool:
    """Whether a script with no annotations gave this instance at least one known int."""
    return not m.main.index.uses_shapes and any(type(v) is int for _, v in instance.arguments)


def _is_concrete(instance: Instance) -> bool:
    return not any(
        isinstance(value, Polynomial) or value is UNKNOWN for _, value in instance.arguments
    )


def _configs_of(instance: Instance) -> list[Instance]:
    return [v for _, v in instance.arguments if isinstance(v, Instance) and v.cls.fields]


def _has_only_defaults(function: FunctionValue, skip: int) -> bool:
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


def _forget_placeholders(m: AbstractMachine, instance: Instance) -> list[str]:
    """Forget each `nn.Identity` that a method may replace, and name the other such layers."""
    others = []
    for owner, name, layer in replaceable_layers(m, instance):
        if isinstance(layer, Instance) and layer.cls.name == "Identity":
            m.store.write(owner, name, UNKNOWN)
        else:
            others.append(f"self.{name}")
    return sorted(set(others))


def _needs_overriding(
    m: AbstractMachine, function: FunctionValue, call: Callable[[], Value]
) -> bool:
    """Whether a default such as `-1` or `0` makes the call fail, or leaves a layer empty."""
    defaults = [default_of(m, function, name) for name in parameter_names(function)]
    configs = (value for value in defaults if isinstance(value, Instance))
    if not any(
        map(may_be_placeholder, [*defaults, *(v for c in configs for v in c.slots.values())])
    ):
        return False
    with trial(m) as reporter, rolled_back(m):
        made = (value for value in reachable([call()]) if isinstance(value, TensorValue))
        is_empty = any(one.is_parameter and 0 in (one.sizes or ()) for one in made)
        return is_empty or bool(reporter.findings)
