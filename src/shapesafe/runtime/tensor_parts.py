"""A hint without what is not about tensors, for the import hook's `tensors_only`."""

from dataclasses import replace

import torch

from shapesafe.runtime.hints import (
    ArrayHint,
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
    walk,
)


class _IsNoTensor(type):
    def __instancecheck__(cls, value: object) -> bool:
        return not isinstance(value, torch.Tensor | tuple | list | dict)


class _NoTensor(metaclass=_IsNoTensor):
    """Stands for `int` in `Tensor | int`, where a wrong tensor must still fit neither."""


def tensor_parts(hint: Hint) -> Hint:
    if not _mentions_tensor(hint):
        return Unchecked(hint.text)
    match hint:
        case ClassHint(classes=classes) if not all(map(_is_exact, classes)):
            return replace(hint, classes=(*classes, _NoTensor))
        case UnionHint():
            return replace(hint, alternatives=tuple(map(_alternative, hint.alternatives)))
        case TupleHint():
            return replace(hint, items=tuple(map(tensor_parts, hint.items)))
        case EachHint():
            return replace(hint, item=tensor_parts(hint.item), returned=tensor_parts(hint.returned))
        case MappingHint():
            return replace(hint, key=tensor_parts(hint.key), value=tensor_parts(hint.value))
        case RecordHint():
            fields = tuple(replace(each, hint=tensor_parts(each.hint)) for each in hint.fields)
            return replace(hint, fields=fields)
    return hint


def _alternative(hint: Hint) -> Hint:
    if _mentions_tensor(hint) or isinstance(hint, Unchecked):
        return tensor_parts(hint)
    if isinstance(hint, ClassHint) and all(map(_is_exact, hint.classes)):
        return hint
    own = hint.classes if isinstance(hint, ClassHint) else (tuple, list, dict)
    return ClassHint((*own, _NoTensor), hint.text)


def _is_exact(cls: type) -> bool:
    return cls is type(None) or issubclass(cls, torch.Tensor)


def _mentions_tensor(hint: Hint) -> bool:
    return any(
        isinstance(part, TensorHint | ArrayHint | DimHint | RecursiveHint)
        or (isinstance(part, ClassHint) and torch.Tensor in part.classes)
        for part in walk(hint)
    )
