"""The parts of the standard library, and of a few small packages, that models lean on."""

from dataclasses import replace
from typing import Final

from shapesafe.spec.sizes import opaque
from shapesafe.static.language.classes import inherit
from shapesafe.static.language.contracts import drop_annotations
from shapesafe.static.language.records import fill_record, make_record
from shapesafe.static.machine.forgetting import forget
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native
from shapesafe.static.objects.callables import MORE, Bound, Descriptor, External, Partial
from shapesafe.static.objects.definitions import (
    ClassValue,
    Context,
    DictValue,
    FunctionValue,
    Instance,
    RecordField,
    is_module,
)
from shapesafe.static.objects.heap import MISSING, REST, Conditional, ListValue
from shapesafe.static.state.aliases import escape
from shapesafe.static.state.frames import Raised
from shapesafe.static.state.join import elements, summarise
from shapesafe.static.values import SOME_FLOAT, UNKNOWN, Many, TensorValue, Value, is_size

IDENTITY = External("shapesafe.identity", True)
_COPY_HOOKS: Final = ("__copy__", "__deepcopy__", "__getstate__", "__setstate__", "__reduce__")


@native("shapesafe", "identity")
@native("abc", "abstractmethod")
@native("typing", "overload final override runtime_checkable")
@native("functools", "total_ordering cache")
def unchanged(m: AbstractMachine, value: Value) -> Value:
    return value


@native("typing", "no_type_check")
def no_type_check(m: AbstractMachine, value: Value) -> Value:
    drop_annotations(value)
    return value


@native("functools", "lru_cache")
@native("jaxtyping", "jaxtyped")
@native("beartype", "beartype")
@native("typeguard", "typechecked")
@native("shapesafe", "checked")
def transparent(
    m: AbstractMachine, value: Value = MISSING, /, *args: Value, **options: Value
) -> Value:
    """A decorator that leaves shapes alone, and may be given options first."""
    return IDENTITY if value is MISSING or value is None or isinstance(value, int) else value


@native("functools", "wraps")
def wraps(m: AbstractMachine, wrapped: Value, /, *args: Value, **options: Value) -> Value:
    return Partial(External("functools.update_wrapper", True), (), {"wrapped": wrapped})


@native("functools", "update_wrapper")
def update_wrapper(m: AbstractMachine, wrapper: Value, wrapped: Value) -> Value:
    if isinstance(wrapper, FunctionValue) and wrapper is not wrapped:
        wrapper.wrapped = wrapped
    return wrapper


@native("warnings", "deprecated")
@native("typing", "deprecated")
def transparent_once_called(m: AbstractMachine, /, *args: Value, **options: Value) -> Value:
    return IDENTITY


@native("tqdm", "tqdm")
@native("tqdm.auto", "tqdm")
def first_argument(
    m: AbstractMachine, value: Value = UNKNOWN, /, *args: Value, **options: Value
) -> Value:
    return value


@native("tqdm", "trange")
@native("tqdm.auto", "trange")
def counted(m: AbstractMachine, /, *bounds: Value, **options: Value) -> Value:
    return m.call(m.resolve("builtins.range"), bounds, {})


@native("typing", "cast")
def cast(m: AbstractMachine, kind: Value, value: Value) -> Value:
    return value


@native("functools", "partial", spread=True)
def partial(m: AbstractMachine, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    if isinstance(function, Partial) and MORE not in kwargs:
        return Partial(function.function, function.args + args, function.kwargs | kwargs)
    return Partial(function, args, kwargs)


@native("types", "MethodType")
def method(m: AbstractMachine, function: Value, instance: Value) -> Value:
    return Bound(function, instance)


@native("contextlib", "nullcontext")
@native("warnings", "catch_warnings")
def no_context(m: AbstractMachine, /, *args: Value, **options: Value) -> Value:
    return Context()


@native("contextlib", "contextmanager")
def context_manager(m: AbstractMachine, function: Value) -> Value:
    wrapper = Partial(External("contextlib.make_manager", True), (function,), {})
    return Descriptor("method", wrapper) if m.frame.scope.is_class else wrapper


@native("contextlib", "make_manager", spread=True)
def make_manager(m: AbstractMachine, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Call a `contextmanager` function, by forgetting what its code may change."""
    forget(m, (function, *args, *kwargs.values()))
    return UNKNOWN


@native("sys", "exit")
@native("builtins", "exit quit")
def leave(m: AbstractMachine, status: Value = None) -> Value:
    raise Raised("SystemExit")


@native("random", "random uniform gauss")
def random_number(m: AbstractMachine, *args: Value) -> Value:
    return SOME_FLOAT


@native("random", "randint randrange")
def random_int(m: AbstractMachine, first: Value, *others: Value) -> Value:
    least = first if others else 0
    rises = type(least) is int and least >= 0 and len(others) < 2
    return opaque(int(least != 0) if rises else None)


@native("random", "sample choices")
def random_items(m: AbstractMachine, population: Value, *args: Value, k: Value = None) -> Value:
    count = args[0] if k is None and len(args) == 1 else k
    items = elements(m.iterate(population))
    if any(map(is_module, items)):  # the program may change those that it drew
        return escape(m, items)
    return m.new_list(Many(summarise(m, items).element, count if is_size(count) else None))


@native("types", "SimpleNamespace", spread=True)
@native("argparse", "Namespace", spread=True)
def namespace(m: AbstractMachine, /, **attributes: Value) -> Value:
    instance = Instance(m.store.clock, ClassValue(m.store.clock, "Namespace", None))
    instance.slots.update({REST if name == MORE else name: v for name, v in attributes.items()})
    return instance


@native("dataclasses", "dataclass")
def dataclass(m: AbstractMachine, cls: Value = MISSING, /, **options: Value) -> Value:
    if cls is MISSING:
        return Partial(External("dataclasses.dataclass", True), (), options)
    if isinstance(cls, ClassValue):
        make_record(m, cls, "dataclass", options.get("kw_only") is True)
    return cls


@native("dataclasses", "field")
def field(
    m: AbstractMachine,
    default: Value = MISSING,
    default_factory: Value = MISSING,
    init: Value = True,
    **options: Value,
) -> Value:
    kw_only = bool(options["kw_only"]) if "kw_only" in options else None
    return RecordField("", None, None, default, default_factory, init is not False, kw_only=kw_only)


@native("dataclasses", "__init__", spread=True)
def fill(
    m: AbstractMachine, cls: ClassValue, instance: Value, /, *args: Value, **kwargs: Value
) -> None:
    if isinstance(instance, Instance):
        fill_record(m, instance, cls, args, kwargs)


def _fields(instance: Instance) -> dict[str, Value]:
    return {f.name: instance.slots.get(f.name, UNKNOWN) for f in instance.cls.fields if f.init}


@native("dataclasses", "fields")
def fields_of(m: AbstractMachine, record: Value) -> Value:
    """Return a dataclass's fields, of which only the names are known."""
    cls = record.cls if isinstance(record, Instance) else record
    if not isinstance(cls, ClassValue) or cls.record != "dataclass" or cls.is_open:
        return UNKNOWN
    names = (field.name for field in cls.fields if not field.is_passed_on)
    return tuple(namespace(m, name=name, **{MORE: UNKNOWN}) for name in names)


@native("dataclasses", "replace")
@native("collections.namedtuple", "_replace")
def changed(m: AbstractMachine, instance: Value, /, **changes: Value) -> Value:
    if not isinstance(instance, Instance):
        return UNKNOWN
    return m.call(instance.cls, (), _fields(instance) | changes)


@native("dataclasses", "asdict")
@native("collections.namedtuple", "_asdict")
def as_dict(m: AbstractMachine, instance: Value) -> Value:
    if not isinstance(instance, Instance):
        return UNKNOWN
    values = {f.name: instance.slots.get(f.name, UNKNOWN) for f in instance.cls.fields}
    return m.new_dict({n: UNKNOWN if isinstance(v, Instance) else v for n, v in values.items()})


@native("collections", "namedtuple")
def named_tuple(
    m: AbstractMachine, typename: Value, field_names: Value, defaults: Value = ()
) -> Value:
    text = field_names.replace(",", " ") if isinstance(field_names, str) else None
    names = tuple(text.split()) if text else m.iterate(field_names)
    given = m.iterate(defaults)
    if isinstance(names, Many) or isinstance(given, Many) or len(given) > len(names):
        return UNKNOWN
    cls = ClassValue(m.store.clock, str(typename), None)
    inherit(cls, [External("typing.NamedTuple")])
    make_record(m, cls, "namedtuple")
    padded = (MISSING,) * (len(names) - len(given)) + given
    cls.fields = tuple(RecordField(str(n), default=d) for n, d in zip(names, padded, strict=True))
    return cls


@native("enum", "auto")
def automatic(m: AbstractMachine) -> Value:
    return External("enum.auto", True)


@native("copy", "copy")
def shallow_copy(m: AbstractMachine, value: Value) -> Value:
    if is_module(value):  # the two share their tables of children and parameters
        forget(m, [value])
        return UNKNOWN
    return _copy(m, value, {}, deep=False)


@native("copy", "deepcopy")
def deep_copy(m: AbstractMachine, value: Value) -> Value:
    return _copy(m, value, {}, deep=True)


def _copy(m: AbstractMachine, value: Value, done: dict[int, Value], deep: bool) -> Value:
    value = m.settle(value)
    if id(value) in done:
        return done[id(value)]

    def inner(part: Value) -> Value:
        return _copy(m, part, done, deep) if deep else part

    duplicate: ListValue | DictValue | Instance
    match value:
        case TensorValue():
            tensor = done[id(value)] = replace(value)
            tensor.is_parameter = value.is_parameter
            return tensor
        case tuple() if type(value) is tuple:
            return tuple(map(inner, value))
        case Many():
            return replace(value, element=inner(value.element))
        case Conditional():
            return replace(value, yes=inner(value.yes), no=inner(value.no))
        case Bound(receiver=Instance()):
            return Bound(value.function, inner(value.receiver))
        case ListValue():
            duplicate = m.new_list((), value.kind)
        case DictValue():
            duplicate = m.new_dict({})
            duplicate.has_attributes = value.has_attributes
        case Instance() if any(value.cls.find(name) is not MISSING for name in _COPY_HOOKS):
            return UNKNOWN
        case Instance() if value.cls.record != "enum":
            duplicate = Instance(m.store.clock, value.cls, value.made)
            duplicate.arguments, duplicate.built_by = value.arguments, value.built_by
            m.instances_made += 1
            m.modules_made += value.cls.is_module
        case _:
            return value
    done[id(value)] = duplicate
    duplicate.slots.update({key: inner(part) for key, part in value.slots.items()})
    return duplicate
