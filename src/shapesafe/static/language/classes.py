"""Defining classes, and making their instances."""

import ast
from collections.abc import Sequence
from typing import Final

from shapesafe.static.language.decorators import decorate_class
from shapesafe.static.language.records import fill_record, make_enum, make_record, member_for
from shapesafe.static.machine.forgetting import forget
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import External, Keywords
from shapesafe.static.objects.definitions import (
    ClassValue,
    FunctionNode,
    FunctionValue,
    Instance,
    VariableScope,
)
from shapesafe.static.objects.heap import MISSING, REST, Location
from shapesafe.static.project.tree_caches import tree_cache
from shapesafe.static.reporting.reporter import users_frame
from shapesafe.static.state.frames import Raised
from shapesafe.static.values import UNKNOWN, Value

_EMPTY_BASES: Final = frozenset(
    {"builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol", "typing.NamedTuple"}
    | {"typing.TypedDict"}
)
_ENUMS: Final = {
    "enum.Enum": "builtins.object",
    "enum.IntEnum": "builtins.int",
    "enum.StrEnum": "builtins.str",
}


def define_class(m: AbstractMachine, node: ast.ClassDef) -> Value:
    frame = m.frame
    outer = frame.scope
    bases = [m.evaluate(base) for base in node.bases]
    cls = ClassValue(m.store.clock, node.name, frame.module)
    body = frame.scope = VariableScope(m.store.clock, {}, outer, frame.module)
    body.is_class, body.cls = True, cls
    try:
        m.run(node.body)
    finally:
        frame.scope = outer
    cls.slots = dict(body.slots)
    cls.body = (node, body)
    if "forward" in cls.slots and any(map(_is_unseen, bases)):
        bases.append(m.resolve("torch.nn.Module"))  # as a LightningModule is
    inherit(cls, bases)
    if isinstance(hook := cls.find("__init_subclass__", after=cls), FunctionValue):
        cls.slots |= dict.fromkeys(_set_on_class(hook.node), UNKNOWN)
    if any(_has_effect(m, keyword) for keyword in node.keywords):
        cls.is_open = True
    if cls.ancestry & _ENUMS.keys():
        make_enum(m, cls)
    elif External("typing.NamedTuple") in bases:
        make_record(m, cls, "namedtuple")
    elif "typing.TypedDict" in cls.ancestry:
        make_record(m, cls, "typeddict")
    if frame.module.is_main:
        m.log.definitions.append(cls)
    return decorate_class(m, cls, node.decorator_list)


@tree_cache(maxsize=64)
def _set_on_class(hook: FunctionNode) -> list[str]:
    """The attributes that an `__init_subclass__` assigns."""
    attributes = (part for part in ast.walk(hook) if isinstance(part, ast.Attribute))
    stored = (part for part in attributes if isinstance(part.ctx, ast.Store))
    own = [parameter.arg for parameter in (*hook.args.posonlyargs, *hook.args.args)][:1]
    return [p.attr for p in stored if getattr(p.value, "id", "") in own and p.attr[:2] != "__"]


def _is_unseen(base: Value) -> bool:
    if isinstance(base, External):
        return base.name not in _EMPTY_BASES
    return not isinstance(base, ClassValue)


def _has_effect(m: AbstractMachine, keyword: ast.keyword) -> bool:
    return keyword.arg == "metaclass" and m.evaluate(keyword.value) != External("abc.ABCMeta")


def inherit(cls: ClassValue, bases: Sequence[Value]) -> None:
    known = list(dict.fromkeys(base for base in bases if isinstance(base, ClassValue)))
    names = {base.name for base in bases if isinstance(base, External)}
    names |= {_ENUMS[name] for name in names & _ENUMS.keys()}
    if "typing.NamedTuple" in names:
        names.add("builtins.tuple")
    cls.mro = (cls, *_linearise([*(list(base.mro) for base in known), known]))
    cls.ancestry = frozenset(names).union(*(base.ancestry for base in known))
    is_enum = bool(cls.ancestry & _ENUMS.keys())
    cls.is_open = not is_enum and any(
        base.is_open if isinstance(base, ClassValue) else not _is_empty(base) for base in bases
    )
    if record := next((base for base in cls.mro[1:] if base.fields), None):
        cls.fields, cls.record = record.fields, record.record


def _is_empty(base: Value) -> bool:
    return isinstance(base, External) and base.name in _EMPTY_BASES


def _linearise(lines: list[list[ClassValue]]) -> list[ClassValue]:
    """Python's C3 order; where there is none, the first candidate is taken."""
    order: list[ClassValue] = []
    while lines := [line for line in lines if line]:
        heads = (line[0] for line in lines if not any(line[0] in other[1:] for other in lines))
        order.append(head := next(heads, lines[0][0]))
        lines = [[cls for cls in line if cls is not head] for line in lines]
    return order


def instantiate(
    m: AbstractMachine, cls: ClassValue, args: Sequence[Value], kwargs: Keywords
) -> Value:
    if cls.record == "enum":
        return member_for(m, cls, args[0]) if len(args) == 1 else UNKNOWN
    if cls.record == "typeddict":
        return m.call(m.resolve("builtins.dict"), args, kwargs)
    if cls.find("__new__") is not MISSING:
        forget(m, (*args, *kwargs.values()))
        return UNKNOWN
    instance = Instance(m.store.clock, cls)
    frame = m.frame
    if frame.module.is_checked and isinstance(frame.node, ast.Call) and frame is users_frame(m):
        instance.made = Location(frame.module.source, frame.node)
        instance.built_by = frame.callers()
        if frame.operands and frame.operands[0] is cls:
            instance.arguments = (*((None, arg) for arg in args), *kwargs.items())
    path = m.path
    try:
        construct(m, instance, args, kwargs)
    except Raised:
        # A library that seems to refuse has most likely filled a registry where we cannot see.
        is_installed = cls.module and not (cls.module.is_checked or cls.module.is_stub)
        is_sure = not (path.branches or m.modes.handled or m.reporter.run.premise)
        if not (is_installed and is_sure and frame.module.is_checked):
            raise
        m.path = path
        return UNKNOWN
    if cls.module and not cls.module.is_stub and not m.path.is_suspect:
        m.log.instances.append(instance)
    m.instances_made += 1
    m.modules_made += cls.is_module
    return instance


def construct(
    m: AbstractMachine, instance: Instance, args: Sequence[Value], kwargs: Keywords
) -> None:
    if instance.cls.find("__init__") is not MISSING:
        initialiser = m.attribute(instance, "__init__")
        m.call(initialiser, args, kwargs)
        if initialiser is UNKNOWN:
            m.store.write(instance, REST, UNKNOWN)
    elif instance.cls.fields:
        fill_record(m, instance, instance.cls, args, kwargs)
    elif instance.cls.is_open:
        m.store.write(instance, REST, UNKNOWN)
