"""Classes that Python writes the code for: dataclasses, NamedTuples and enums."""

import ast
from collections.abc import Sequence
from typing import Literal

from shapesafe.static.hints.match import HintedValue
from shapesafe.static.hints.types import DIM
from shapesafe.static.language.arguments import has_spread
from shapesafe.static.language.contracts import check, field_hints, has_shapes, new_bindings
from shapesafe.static.language.failures import python_error
from shapesafe.static.language.kinds import is_exact
from shapesafe.static.language.truth import is_present
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import MORE, Descriptor, External, Keywords, Lazy, Partial
from shapesafe.static.objects.definitions import ClassValue, FunctionValue, Instance, RecordField
from shapesafe.static.objects.heap import DIMS, MISSING, REST
from shapesafe.static.values import UNKNOWN, Value


def make_record(
    m: AbstractMachine,
    cls: ClassValue,
    kind: Literal["dataclass", "namedtuple", "typeddict"],
    kw_only: bool = False,
) -> None:
    """Collect the annotated names of the class's body, after the fields of its bases."""
    fields = {field.name: field for base in reversed(cls.mro[1:]) for field in base.fields}
    node, scope = cls.body or (None, None)
    for statement in node.body if node else ():
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            name, text = statement.target.id, _head(statement.annotation)
            kw_only = kw_only or text == "KW_ONLY"
            if text in ("ClassVar", "KW_ONLY"):
                continue
            default = cls.slots.get(name, MISSING)
            given = (
                default if isinstance(default, RecordField) else RecordField(name, default=default)
            )
            fields[name] = RecordField(
                name,
                statement.annotation,
                scope,
                given.default,
                given.factory,
                given.init,
                text == "InitVar",
                kw_only if given.kw_only is None else given.kw_only,
            )
            if given is default:
                m.store.write(cls, name, given.default)
    cls.fields, cls.record, cls.hints = tuple(fields.values()), kind, None
    if kind == "dataclass" and "__init__" not in cls.slots:
        initialiser = Partial(External("dataclasses.__init__", True), (cls,), {})
        cls.slots["__init__"] = Descriptor("method", initialiser)
    if kind == "namedtuple":
        for name in ("_replace", "_asdict"):
            cls.slots[name] = Descriptor("method", External(f"collections.namedtuple.{name}", True))


def _head(annotation: ast.expr) -> str:
    """ "ClassVar" of `typing.ClassVar[int]`."""
    node = annotation.value if isinstance(annotation, ast.Subscript) else annotation
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def fill_record(
    m: AbstractMachine, instance: Instance, cls: ClassValue, args: Sequence[Value], kwargs: Keywords
) -> None:
    hidden = MORE in kwargs or has_spread(args)
    names = [field.name for field in cls.fields if field.init and not field.kw_only]
    given = dict(zip(names, () if has_spread(args) else args, strict=False)) | kwargs
    values = {}
    for field in cls.fields:
        value = given.get(field.name, UNKNOWN if hidden and field.init else field.default)
        if value is MISSING and field.factory is not MISSING:
            value = m.call(field.factory, (), {})
        if value is not MISSING or field.init:
            values[field.name] = value if is_present(m, value) is True else UNKNOWN
    for name, value in values.items():
        m.store.write(instance, name, value)
    _check_fields(m, instance, cls, values)
    if instance.cls.find("__post_init__") is not MISSING:
        extras = [values[field.name] for field in cls.fields if field.is_passed_on]
        m.call_method(instance, "__post_init__", *extras)


def _check_fields(
    m: AbstractMachine, instance: Instance, cls: ClassValue, values: Keywords
) -> None:
    hints = {name: hint for name, hint in field_hints(m, cls).items() if has_shapes(m, hint)}
    if hints:
        bindings = new_bindings(m, None, {"self": instance, **values})
        what = {name: f"field {name} of {cls.name}" for name in hints}
        check(
            m,
            [HintedValue(what[n], values.get(n, UNKNOWN), h, n) for n, h in hints.items()],
            bindings,
        )
        dims = tuple(pair for pair in bindings.axes.items() if hints.get(pair[0]) is DIM)
        m.store.write(instance, DIMS, dims or MISSING)


def make_enum(m: AbstractMachine, cls: ClassValue) -> None:
    cls.record = "enum"
    members: list[Instance] = []
    for name, value in list(cls.slots.items()):
        if str(name).startswith("_") or isinstance(value, FunctionValue | Descriptor | Lazy):
            continue
        if value == External("enum.auto"):
            last = members[-1].slots["value"] if members else 0
            value = last + 1 if isinstance(last, int) else UNKNOWN
            value = str(name).lower() if "enum.StrEnum" in cls.ancestry else value
        alias = [one for one in members if is_exact(value) and one.slots["value"] == value]
        member = alias[0] if alias else Instance(m.store.clock, cls)
        if not alias:
            member.slots.update(name=name, value=value)
            if cls.find("__init__") is not MISSING:
                member.slots[REST] = UNKNOWN
            members.append(member)
        cls.slots[name] = member


def member_for(m: AbstractMachine, cls: ClassValue, value: Value) -> Value:
    """`Colour("red")`"""
    members = [one for one in cls.slots.values() if isinstance(one, Instance) and one.cls is cls]
    if not is_exact(value) or not all(is_exact(member.slots["value"]) for member in members):
        return UNKNOWN
    found = [member for member in members if value is member or value == member.slots["value"]]
    return found[0] if found else python_error(m, "ValueError")
