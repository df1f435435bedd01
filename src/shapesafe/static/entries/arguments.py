"""Arguments that stand for every call that a function's annotations allow."""

import ast
from collections.abc import Collection, Iterable, Mapping
from typing import Final

from shapesafe.spec.sizes import Origin, Size, as_symbol, symbol
from shapesafe.static.hints.bindings import AxisBindings
from shapesafe.static.hints.build import Builder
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
    UnionPattern,
    tensor_types,
    union_of,
)
from shapesafe.static.language.arguments import default_of
from shapesafe.static.language.classes import construct
from shapesafe.static.language.contracts import annotations_of, field_hints, has_shapes
from shapesafe.static.library.pytorch.module import convert
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import MORE, Keywords
from shapesafe.static.objects.definitions import (
    ClassValue,
    Context,
    FunctionNode,
    FunctionValue,
    Instance,
)
from shapesafe.static.objects.heap import MISSING, REST, Conditional, ListValue, Spread
from shapesafe.static.objects.truths import Flag, WhyUndecided
from shapesafe.static.project.syntax import nodes_in
from shapesafe.static.project.tree_caches import tree_cache
from shapesafe.static.state.frames import Raised
from shapesafe.static.values import FLOATING, UNKNOWN, DeviceValue, Many, Value

_MAX_NESTING: Final = 3
_MAX_OPTIONS: Final = 4
_MAX_VARIANTS: Final = 8


class Arguments:
    """Makes the arguments of one call, which share their axes."""

    def __init__(
        self,
        m: AbstractMachine,
        bindings: AxisBindings,
        device: DeviceValue | None,
        *,
        is_thorough: bool,
        depth: int = 0,
    ) -> None:
        self.m = m
        self.bindings = bindings
        self.device = device
        self.is_thorough = is_thorough
        """Whether a model among the arguments is worth building."""
        self.depth = depth
        self.prefix = ""
        """The argument that these are the parts of, as in "config."."""
        self.options: Mapping[str, bool] = {}
        """The values to give to a constructor's options, by their dotted names."""
        self._signed: Collection[str] = ()
        self.has_trusted_model = False
        """Whether a model among them is known by its annotations alone."""

    def of_function(self, function: FunctionValue, skip: int) -> Keywords:
        """A value for each parameter but the first `skip`, and `*args` and `**kwargs`."""
        hints = annotations_of(self.m, function).parameters
        names = parameter_names(function)[skip:]
        values: Keywords = {}
        # Ints go first, as a tensor's `{n}` needs them.
        self._signed = (
            _signed_parameters(function.node) if PlainPattern(int) in hints.values() else ()
        )
        for name in sorted(names, key=lambda name: bool(tensor_types(hints.get(name, ANY)))):
            hint, default = hints.get(name, ANY), default_of(self.m, function, name)
            if function.name == "__init__":
                values[name] = self._setting(name, hint, default)
            else:
                values[name] = self._value(
                    name, union_of(hint, NONE) if default is None else hint, default
                )
            self.bindings.arguments = {**self.bindings.arguments, name: values[name]}
        return values

    def _setting(self, name: str, hint: Hint, default: Value) -> Value:
        """Return a constructor's argument: a symbol for a size, and otherwise its default."""
        is_int = hint == PlainPattern(int) or (hint is ANY and type(default) is int)
        if self.prefix + name in self.options:
            return self.options[self.prefix + name]
        if may_be_placeholder(default) and not (self.is_thorough and (is_int or hint is DIM)):
            return UNKNOWN
        if default is not MISSING and not self.is_thorough:
            return default
        if is_int and (default is MISSING or (type(default) is int and default > 0)):
            return self._size(name)
        if hint is DIM and name not in self.bindings.axes:
            self.bindings.bind(name, self._size(name), f"argument {name}")
        if is_int or hint is DIM or default is MISSING or has_shapes(self.m, hint):
            hint = union_of(hint, NONE) if default is None else hint
            return self._value(name, PlainPattern(int) if is_int and hint is ANY else hint, default)
        return default

    def _size(self, name: str) -> Size:
        """`config.width` is one symbol for all the classes of a file, so that they share proofs."""
        size = symbol(name, Origin.ARGUMENT, 1)
        return self.m.axes.setdefault(self.prefix + name, size) if self.prefix else size

    def _value(self, name: str, hint: Hint, default: Value = MISSING) -> Value:
        if hint == PlainPattern(int):
            is_index = name in self._signed or (isinstance(default, int) and default < 0)
            return symbol(name, Origin.ARGUMENT, None if is_index else 0)
        if hint == PlainPattern(bool):
            return Flag(WhyUndecided.CHOSEN, (f"{name} is true", f"{name} is false"))
        if not has_shapes(self.m, hint) and _is_loose_tuple(hint):
            return UNKNOWN
        builder = Builder(self.bindings, free=True, device=self.device, other=self._other)
        value = builder.build(hint, name, f"argument {name}")
        if (
            hint is DIM
            and not isinstance(value, int)
            and (found := as_symbol(self.bindings.axes[name]))
        ):
            self.m.dims.add(found)
        return value

    def _other(self, hint: Hint, name: str) -> Value:
        m = self.m
        match hint:
            case UnionPattern(options=options):
                return self._one_of(name, options)
            case LiteralPattern(values=values) if values:
                return self._one_of(name, tuple(LiteralPattern((value,)) for value in values))
            case SequencePattern(item=TensorPattern() as item, container=container):
                items = Many(self._value(name, item))
                return m.new_list(items) if container == "list" else items
            case SequencePattern(container="list"):
                return m.new_list(Many())
            case MappingPattern():
                return m.new_dict({REST: UNKNOWN})
            case InstancePattern(cls=ClassValue() as cls) if self.depth < _MAX_NESTING:
                return self._instance(cls, name)
        return UNKNOWN

    def _one_of(self, name: str, options: tuple[Hint, ...]) -> Value:
        if len(options) > _MAX_OPTIONS:
            return UNKNOWN
        first, *rest = sorted(options, key=lambda option: option != NONE)
        if not rest:
            return self._value(name, first)
        yes, no = self._value(name, first), self._one_of(name, tuple(rest))
        kind = repr(yes) if isinstance(first, LiteralPattern) else "of its first type"
        depth = 1 + (no.depth if isinstance(no, Conditional) else 0)
        return Conditional(
            Flag(WhyUndecided.CHOSEN, (f"{name} is {kind}", f"{name} is not {kind}")),
            yes,
            no,
            depth,
        )

    def _instance(self, cls: ClassValue, name: str) -> Value:
        if cls.module is None or cls.record == "enum" or not (self.is_thorough or cls.fields):
            return UNKNOWN
        if cls.is_open or (not cls.fields and not cls.is_module and not _is_settings(cls)):
            return UNKNOWN
        shared = self.bindings if cls.fields else AxisBindings()
        inner = Arguments(
            self.m, shared, self.device, is_thorough=self.is_thorough, depth=self.depth + 1
        )
        inner.prefix, inner.options = f"{self.prefix}{name}.", self.options
        if cls.record == "typeddict":
            return self.m.new_dict(inner._fields(cls) | {REST: UNKNOWN})
        is_trusted = cls in self.m.trusted
        self.has_trusted_model |= is_trusted
        with self.m.within(Context((("muted", True), ("skips_trusted", is_trusted)))):
            instance = inner.any_instance(cls)
        return convert(self.m, instance, self.device) if cls.is_module else instance

    def any_instance(self, cls: ClassValue, overridden: Iterable[str] = ()) -> Instance:
        """Build an instance whose sizes are symbols and whose floating dtype is any."""
        m = self.m
        instance = Instance(m.store.clock, cls)
        instance.slots.update(dict.fromkeys(overridden, UNKNOWN))
        positional, kwargs = self._of_constructor(cls)
        try:
            with m.within(Context((("default_dtype", FLOATING),))):
                construct(m, instance, positional, kwargs)
        except Raised:
            m.store.write(instance, REST, UNKNOWN)
        return instance

    def _of_constructor(self, cls: ClassValue) -> tuple[list[Value], Keywords]:
        initialiser = initialiser_of(cls)
        if initialiser is None:
            return [], self._fields(cls) if cls.fields else {MORE: UNKNOWN}
        spec, kwargs = initialiser.node.args, self.of_function(initialiser, skip=1)
        by_position = [*spec.posonlyargs, *spec.args] if spec.vararg else spec.posonlyargs
        positional = [kwargs.pop(parameter.arg) for parameter in by_position[1:]]
        if spec.vararg:
            positional.append(Spread())
        return positional, kwargs | {MORE: UNKNOWN} if spec.kwarg else kwargs

    def _fields(self, cls: ClassValue) -> Keywords:
        hints = field_hints(self.m, cls)
        values: Keywords = {}
        for field in cls.fields:
            hint = hints.get(field.name, ANY)
            if not field.init:
                continue
            if hint is DIM or hint == PlainPattern(int) or self.prefix + field.name in self.options:
                # `vocab_size: int = None` is there to be overridden, as `-1` is.
                is_required = field.default is None and self.is_thorough and self.prefix
                default = MISSING if is_required else field.default
                values[field.name] = self._setting(field.name, hint, default)
            else:
                values[field.name] = self._value(
                    field.name, union_of(hint, NONE) if field.default is None else hint
                )
        return values


def _is_loose_tuple(hint: Hint) -> bool:
    """Whether this is a hint that people misuse, as `tuple[int]` for any number of ints."""
    return isinstance(hint, TuplePattern) and (
        len(hint.items) == 1 or TensorPattern() in hint.items
    )


def _is_settings(cls: ClassValue) -> bool:
    """Whether the class has only a constructor, so that no subclass is likely to differ."""
    return [method.name for method in cls.methods] == ["__init__"]


def initialiser_of(cls: ClassValue) -> FunctionValue | None:
    found = cls.find("__init__")
    return found if isinstance(found, FunctionValue) else None


def parameter_names(function: FunctionValue) -> list[str]:
    spec = function.node.args
    return [arg.arg for arg in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs)]


def may_be_placeholder(default: Value) -> bool:
    """Whether a default may be there only to be overridden, as in `vocab_size=-1`."""
    items = default.items if isinstance(default, ListValue) else default
    return items == () or (type(default) is int and default <= 0)


@tree_cache(maxsize=256)
def _signed_parameters(function: FunctionNode) -> set[str]:
    """The variables that a function compares with 0 or gives as an axis, so may be negative."""
    names = set()
    for node in nodes_in(function):
        match node:
            case (
                ast.keyword("dim" | "axis", ast.Name(name))
                | ast.Compare(ast.Name(name), [ast.Lt() | ast.GtE()], [ast.Constant(0)])
                | ast.Compare(ast.Name(name), _, [ast.UnaryOp(ast.USub())])
            ):
                names.add(name)
    return names


def options_to_try(m: AbstractMachine, cls: ClassValue) -> list[tuple[str, bool]]:
    """The values of a constructor's bool options, and of its config's, that are no defaults."""
    if (initialiser := initialiser_of(cls)) is None:
        return []
    hints = annotations_of(m, initialiser).parameters
    found: list[tuple[str, bool]] = []
    for name in parameter_names(initialiser)[1:]:
        hint, default = hints.get(name), default_of(m, initialiser, name)
        if isinstance(default, bool):
            found.append((name, not default))
        elif hint == PlainPattern(bool) and default is MISSING:
            found += [(name, False), (name, True)]
        elif isinstance(hint, InstancePattern) and isinstance(hint.cls, ClassValue):
            flags = (key for key, h in field_hints(m, hint.cls).items() if h == PlainPattern(bool))
            found += [(f"{name}.{flag}", value) for flag in flags for value in (False, True)]
    return found[:_MAX_VARIANTS]
