"""The types of values: `isinstance`, identity, and which values can be the keys of a dict."""

from collections.abc import Hashable
from types import EllipsisType
from typing import Final

from shapesafe.spec.conditions import Comparison, Junction
from shapesafe.spec.sizes import Polynomial
from shapesafe.static.objects.callables import Bound, External, Partial
from shapesafe.static.objects.definitions import (
    ClassValue,
    DictValue,
    FunctionValue,
    Instance,
    Module,
    array_type,
)
from shapesafe.static.objects.heap import MISSING, ListValue, Ratio
from shapesafe.static.objects.truths import Flag
from shapesafe.static.values import (
    UNKNOWN,
    DeviceValue,
    DType,
    Many,
    OpenShape,
    Scalar,
    TensorValue,
    TorchSize,
    Value,
)

_CONSTANTS: Final = (int, float, complex, str, bytes, type(None), EllipsisType)
_TYPE_NAMES: Final[dict[type, str]] = {
    **{kind: f"builtins.{kind.__name__}" for kind in (bool, int, float, complex, str, bytes)},
    **{kind: f"builtins.{kind.__name__}" for kind in (tuple, range, slice)},
    **dict.fromkeys((Flag, Comparison, Junction), "builtins.bool"),
    **dict.fromkeys((TorchSize, OpenShape), "torch.Size"),
    Polynomial: "builtins.int",
    Ratio: "builtins.float",
    DictValue: "builtins.dict",
    TensorValue: "torch.Tensor",
    DType: "torch.dtype",
    DeviceValue: "torch.device",
    FunctionValue: "types.FunctionType",
    Bound: "types.MethodType",
    Partial: "functools.partial",
    ClassValue: "builtins.type",
    Module: "types.ModuleType",
    type(None): "types.NoneType",
    EllipsisType: "types.EllipsisType",
}

_ITERABLE: Final = "collections.abc.Iterable collections.abc.Sized collections.abc.Container"
_SEQUENCE: Final = f"{_ITERABLE} collections.abc.Collection collections.abc.Sequence"
_NUMBER: Final = "numbers.Number numbers.Complex numbers.Real"
_CALLABLE: Final = "collections.abc.Callable"
_BASES: Final = {
    name: frozenset({name, "builtins.object", *bases.split()})
    for name, bases in {
        "builtins.bool": f"builtins.int numbers.Integral {_NUMBER}",
        "builtins.int": f"numbers.Integral {_NUMBER}",
        "builtins.float": _NUMBER,
        "builtins.complex": "numbers.Number numbers.Complex",
        **dict.fromkeys(("builtins.str", "builtins.bytes", "builtins.tuple"), _SEQUENCE),
        "builtins.range": _SEQUENCE,
        "builtins.list": f"{_SEQUENCE} collections.abc.MutableSequence",
        "builtins.set": f"{_ITERABLE} collections.abc.Collection collections.abc.Set",
        "builtins.dict": f"{_ITERABLE} collections.abc.Mapping collections.abc.MutableMapping",
        "builtins.iterator": "collections.abc.Iterable collections.abc.Iterator",
        "torch.Size": f"builtins.tuple {_SEQUENCE}",
        "torch.Tensor": _ITERABLE,
        **dict.fromkeys(("types.FunctionType", "types.MethodType"), _CALLABLE),
        **dict.fromkeys(("functools.partial", "builtins.type"), _CALLABLE),
        **dict.fromkeys(("torch.dtype", "torch.device", "types.ModuleType"), ""),
        **dict.fromkeys(("types.NoneType", "types.EllipsisType", "builtins.slice"), ""),
    }.items()
}
KNOWN_TYPES: Final = frozenset().union(*_BASES.values()) | {"torch.nn.Parameter"}
_ARRAY_OR_NOT: Final = KNOWN_TYPES - {"builtins.object", *_SEQUENCE.split()} | {"numpy.ndarray"}
_MIXINS: Final = frozenset({"builtins.str", "builtins.int"})
_PROTOCOLS: Final = {
    "collections.abc.Iterable": "__iter__",
    "collections.abc.Sized": "__len__",
    "collections.abc.Container": "__contains__",
    "collections.abc.Iterator": "__next__",
    _CALLABLE: "__call__",
}
# Types that no value of ours has, whatever their packages hold.
_FOREIGN: Final = ("numpy.", "PIL.", "pathlib.", "torch.fx.", "torch.jit.", "torch.nn.")


def type_name(value: Value) -> str | None:
    """The dotted name of a built-in value's type."""
    if isinstance(value, ListValue):
        return f"builtins.{value.kind}"
    if isinstance(value, Scalar):
        return _TYPE_NAMES[value.kind]
    return _TYPE_NAMES.get(type(value)) or ("builtins.tuple" if isinstance(value, tuple) else None)


def is_instance(value: Value, kind: Value) -> bool | None:
    """Decide `isinstance` for one class and a value that is no `Conditional`; None if unknown."""
    is_array = (array := array_type(value)) and array.rank
    if is_array and isinstance(kind, External) and kind.name in _ARRAY_OR_NOT:
        return kind.name == "numpy.ndarray"
    if is_array and isinstance(kind, ClassValue) and "numpy.ndarray" not in kind.ancestry:
        return False
    if isinstance(value, Instance):
        return is_subclass(value.cls, kind)
    name = type_name(value)
    if isinstance(value, External) and value.definite and isinstance(kind, External):
        return {_CALLABLE: True, "builtins.str": False, "functools.partial": False}.get(kind.name)
    if isinstance(value, Many) and isinstance(kind, External):
        return {"collections.abc.Iterable": True, "torch.Tensor": False}.get(kind.name)
    if name is None or not isinstance(kind, External | ClassValue):
        return None
    if isinstance(kind, ClassValue):
        extends_it = kind.ancestry & {name, "builtins.type"}
        return None if extends_it and isinstance(value, TensorValue | ClassValue) else False
    if isinstance(value, TensorValue) and kind.name == "torch.nn.Parameter":
        return value.is_parameter or (None if value.requires_grad is None else False)
    if kind.name in _BASES[name]:
        return True
    if isinstance(value, TensorValue) and kind.name.startswith("torch."):
        return False if kind.name in KNOWN_TYPES or ".fx." in kind.name else None
    return False if kind.name in KNOWN_TYPES or kind.name.startswith(_FOREIGN) else None


def is_subclass(cls: Value, kind: Value) -> bool | None:
    if isinstance(cls, External) and isinstance(kind, External) and cls.name in _BASES:
        return kind.name in _BASES[cls.name] or (False if kind.name in KNOWN_TYPES else None)
    if not isinstance(cls, ClassValue):
        return None
    if isinstance(kind, ClassValue):
        return kind in cls.mro or (None if cls.is_open else False)
    if not isinstance(kind, External):
        return None
    inherited = {base for name in cls.ancestry for base in _BASES.get(name, (name,))}
    if kind.name in inherited or kind.name == "builtins.object":
        return True
    if kind.name in _PROTOCOLS and cls.find(_PROTOCOLS[kind.name]) is not MISSING:
        return True
    is_private = kind.name.rpartition(".")[2].startswith("_")
    is_known = kind.name in KNOWN_TYPES or (kind.name.startswith(_FOREIGN) and not is_private)
    return False if is_known and not cls.is_open else None


def is_exact(value: Value) -> bool:
    """Whether the value is fully known, so that Python's own `==` and `hash` apply to it."""
    if isinstance(value, _CONSTANTS):
        return True
    if isinstance(value, tuple):
        return all(map(is_exact, value))
    if isinstance(value, External):
        return value.definite
    if isinstance(value, DType):
        return value.exact is not None
    if isinstance(value, Instance):
        return value.cls.find("__eq__") is MISSING and value.cls.record in (None, "enum")
    return isinstance(value, ClassValue | FunctionValue)


def as_key(value: Value) -> Hashable:
    """What an exact value is filed under in a dict: a `str` enum's member counts as its text."""
    if type(value) is Instance and value.cls.record == "enum" and value.cls.ancestry & _MIXINS:
        return value.slots.get("value", UNKNOWN)
    return value


def is_same(one: Value, other: Value) -> bool | None:
    """`one is other`, for values that are no `Conditional`."""
    kinds = [_identity_kind(value) for value in (one, other)]
    if None in kinds:
        return None
    if kinds[0] != kinds[1]:
        return False
    if isinstance(one, TensorValue) or not (_has_identity(one) and _has_identity(other)):
        return (one is other and not isinstance(one, Scalar | Many)) or None
    return one is other or ((isinstance(one, _CONSTANTS) or is_exact(one)) and one == other)


def _identity_kind(value: Value) -> str | None:
    if isinstance(value, External):
        return "code" if value.definite else None
    if isinstance(value, Instance):
        return "instance"
    if isinstance(value, Many):
        return "builtins.tuple"
    return type_name(value)


def _has_identity(value: Value) -> bool:
    return isinstance(value, Instance | ListValue | DictValue | Partial) or is_exact(value)
