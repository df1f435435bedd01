"""Match any value against its hint. This is the meaning of a hint; `codegen` is a shortcut.

Dynamo traces this code, so it keeps to plain Python.
"""

import numbers
from collections import UserList, deque
from collections.abc import Mapping, ValuesView
from typing import Any

import torch

from shapesafe.runtime.bindings import WRONG_KIND, Bindings, Mismatch
from shapesafe.runtime.hints import (
    NO_DEFAULT,
    ArrayHint,
    BeartypeHint,
    ClassHint,
    DimHint,
    EachHint,
    Hint,
    MappingHint,
    RecordHint,
    RecursiveHint,
    TensorHint,
    TupleHint,
    Unchecked,
    UnionHint,
    has_tensor_type,
)
from shapesafe.runtime.plain import beartype_accepts
from shapesafe.runtime.tensors import match_array, match_tensor

# Walking anything else might use it up, or load a data set.
_WALKABLE = (list, tuple, set, frozenset, deque, UserList, ValuesView, torch.nn.ParameterList)


def match(hint: Hint, value: Any, path: str, bindings: Bindings) -> Mismatch | None:
    """Return what does not fit, if anything. `path` is what the user calls the value."""
    if bindings.tensors_only and not isinstance(hint, RecursiveHint) and not has_tensor_type(hint):
        return None
    return _match(hint, value, path, bindings)


def is_size(value: object) -> bool:
    if isinstance(value, bool):
        return False
    return isinstance(value, (int, torch.SymInt, numbers.Integral))


def _match(hint: Hint, value: Any, path: str, bindings: Bindings) -> Mismatch | None:
    if isinstance(hint, RecursiveHint):
        return _match(hint.target, value, path, bindings)
    if isinstance(hint, UnionHint):
        return _match_union(hint, value, path, bindings)
    if not _is_of_kind(hint, value):
        return _wrong_kind(hint, value, path, bindings)
    mismatch = None
    if isinstance(hint, TensorHint):
        mismatch = match_tensor(hint, value, path, bindings)
    elif isinstance(hint, ArrayHint):
        mismatch = match_array(hint, value, path, bindings)
    elif isinstance(hint, DimHint):
        if type(value) is int and value < 0:
            mismatch = Mismatch("shape", "is {}, but a Dim is a size: 0 or more", value)
    elif isinstance(hint, RecordHint):
        return _match_record(hint, value, path, bindings)
    else:
        for inner, item, inner_path in _members(hint, value, path):
            mismatch = match(inner, item, inner_path, bindings)
            if mismatch is not None:
                return mismatch
    return None if mismatch is None else mismatch.at(path, value, hint, bindings)


def _wrong_kind(hint: Hint, value: Any, path: str, bindings: Bindings) -> Mismatch:
    return Mismatch("annotation", WRONG_KIND, hint.text).at(path, value, hint, bindings)


def _is_of_kind(hint: Hint, value: Any) -> bool:
    if isinstance(hint, TensorHint):
        return isinstance(value, hint.array_type)
    if isinstance(hint, ClassHint):
        return isinstance(value, hint.classes)
    if isinstance(hint, BeartypeHint):
        return beartype_accepts(hint, value)
    if isinstance(hint, DimHint):
        return is_size(value)
    if isinstance(hint, ArrayHint):
        if hint.array_type is Any:
            return hasattr(value, "shape") and hasattr(value, "dtype")
        return isinstance(value, hint.array_type)
    if isinstance(hint, TupleHint):
        return isinstance(value, tuple) and len(value) == len(hint.items)
    if isinstance(hint, (EachHint, MappingHint)):
        return isinstance(value, hint.container)
    if isinstance(hint, RecordHint):
        return isinstance(value, dict if hint.keyed else hint.cls)
    return isinstance(hint, Unchecked)


def _members(hint: Hint, value: Any, path: str) -> list[tuple[Hint, Any, str]]:
    if isinstance(hint, TupleHint):
        return [(item, value[i], f"{path}[{i}]") for i, item in enumerate(hint.items)]
    if isinstance(hint, EachHint) and isinstance(value, _WALKABLE):
        return [(hint.item, item, f"{path}[{i}]") for i, item in enumerate(value)]
    members: list[tuple[Hint, Any, str]] = []
    if isinstance(hint, MappingHint) and isinstance(value, Mapping):
        for key, item in value.items():
            members += [(hint.key, key, f"a key of {path}"), (hint.value, item, f"{path}[{key!r}]")]
    return members


def _match_union(hint: UnionHint, value: Any, path: str, bindings: Bindings) -> Mismatch | None:
    near_misses = []
    for alternative in hint.alternatives:
        trial = bindings.copy()  # a failed alternative binds nothing
        mismatch = _match(alternative, value, path, trial)
        if mismatch is None:
            bindings.update(trial)
            return None
        if mismatch.code != "annotation" or mismatch.path != path:
            near_misses.append(mismatch)
    if not near_misses:
        return _wrong_kind(hint, value, path, bindings)
    if len(near_misses) == 1:
        return near_misses[0]
    codes = [miss.code for miss in near_misses]
    code = codes[0] if codes[0] != "dtype" or "shape" not in codes else "shape"
    return Mismatch(code, "fits none of its alternatives").at(path, value, hint, bindings)


def _match_record(hint: RecordHint, value: Any, path: str, bindings: Bindings) -> Mismatch | None:
    members = []
    for field in hint.fields:
        if hint.keyed:
            item, inner_path = value.get(field.name, NO_DEFAULT), f"{path}[{field.name!r}]"
            if item is NO_DEFAULT and field.required:
                mismatch = Mismatch("annotation", "lacks the key {!r}", field.name)
                return mismatch.at(path, value, hint, bindings)
        else:
            item, inner_path = getattr(value, field.name, NO_DEFAULT), f"{path}.{field.name}"
        if item is not NO_DEFAULT:
            members.append((field, item, inner_path))
    if hint.cls in bindings.private_records and not hint.is_given_axes:
        bindings = bindings.blank()
    if not hint.keyed:  # its braces name its own fields, as in its constructor
        outer, bindings = bindings, bindings.copy()
        bindings.arguments = {**outer.arguments, **_fields(value), "self": value}
    else:
        outer = bindings
    for field, item, inner_path in members:
        if is_size(item) and is_dim(field.hint) and field.name not in bindings.values:
            bindings.bind(field.name, item, inner_path)
    for field, item, inner_path in members:
        if item is not field.default:
            failure = match(field.hint, item, inner_path, bindings)
            if failure is not None:
                return failure
    outer.update(bindings)
    return None


def _fields(record: Any) -> dict[str, Any]:
    names = record._fields if hasattr(record, "_fields") else record.__dataclass_fields__
    return {name: getattr(record, name, None) for name in names}


def is_dim(hint: Hint) -> bool:
    """Whether the hint is `Dim`, or a union with it such as `Dim | None`."""
    alternatives = hint.alternatives if isinstance(hint, UnionHint) else (hint,)
    return any(isinstance(alternative, DimHint) for alternative in alternatives)
