"""Torch's dtype promotion, over exact dtypes and over classes such as `Float`."""

import itertools
from collections.abc import Callable
from functools import lru_cache
from typing import Final, TypeAlias

from shapesafe.spec.conditions import any_of, equal, negate
from shapesafe.static.rules.arguments import number_kind, parts_of
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.values import (
    BOOL,
    COMPLEX,
    FLOATING,
    INT64,
    INTEGRAL,
    DType,
    OpenShape,
    TensorValue,
    Value,
    is_size,
)

INEXACT: Final = DType(FLOATING.members | COMPLEX.members | {"complex32"})
WHOLE: Final = DType(INTEGRAL.members | BOOL.members)
REAL: Final = DType(WHOLE.members | FLOATING.members)
NUMERIC: Final = DType(INTEGRAL.members | INEXACT.members)
MASKS: Final = DType(frozenset({"bool", "uint8"}))
INDICES: Final = DType(frozenset({"int32", "int64"}))

_KNOWN: Final = WHOLE.members | INEXACT.members
_CLASS_WORDS: Final = {
    FLOATING: "a floating-point dtype",
    INEXACT: "a floating-point or complex dtype",
    COMPLEX: "a complex dtype",
    WHOLE: "an integer or bool dtype",
    INTEGRAL: "an integer dtype",
    REAL: "a real dtype",
    NUMERIC: "a dtype other than bool",
}
_COMPLEX_OF: Final = {
    "float16": "complex32",
    "bfloat16": "complex64",
    "float32": "complex64",
    "float64": "complex128",
}
_REAL_OF: Final = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
_WIDTHS: Final = (
    ("bool",),
    ("uint8", "int8", "int16", "int32", "int64"),
    ("float16", "bfloat16", "float32", "float64"),
    ("complex32", "complex64", "complex128"),
)
_CATEGORY: Final = {name: number for number, names in enumerate(_WIDTHS) for name in names}
_NEITHER_FITS: Final = {frozenset(_WIDTHS[1][:2]): "int16", frozenset(_WIDTHS[2][:2]): "float32"}

# An operand of a lower tier counts only if it is of a higher category.
_NUMBER, _SCALAR_TENSOR, _TENSOR = range(3)
_Operand: TypeAlias = tuple[DType, tuple[int, ...]]


def promote(call: OperatorCall, *operands: Value) -> DType | None:
    """The dtype in which torch computes with these tensors and Python numbers."""
    described: list[_Operand] = []
    for operand in operands:
        if isinstance(operand, TensorValue):
            dtype, tiers = operand.dtype, _tiers(operand)
        else:
            dtype, tiers = dtype_of_number(call, operand), (_NUMBER,)
        if dtype is None or not dtype.members <= _KNOWN:
            return None
        described.append((dtype, tiers))
    return _promote(tuple(dict.fromkeys(described)))


def promote_types(*dtypes: DType | None) -> DType | None:
    """Return the common dtype of tensors, whatever their ranks, as in `cat`."""
    known = [dtype for dtype in dtypes if dtype and dtype.members <= _KNOWN]
    if len(known) < len(dtypes):
        return dtypes[0] if len(set(dtypes)) == 1 else None
    return _promote(tuple(dict.fromkeys((dtype, (_TENSOR,)) for dtype in known)))


def dtype_of_number(call: OperatorCall, value: Value) -> DType | None:
    """The dtype of `torch.tensor(value)`."""
    kind = number_kind(value)
    if kind is complex:
        return to_complex(call.default_dtype)
    return {bool: BOOL, int: INT64, float: call.default_dtype}.get(kind) if kind else None


def to_floating(call: OperatorCall, dtype: DType | None) -> DType | None:
    """Replace integer dtypes with the default dtype, as `sin` and `/` do."""
    if dtype is None or dtype.members <= INEXACT.members:
        return dtype
    if not dtype.members <= _KNOWN:
        return None
    return DType(dtype.members & INEXACT.members | call.default_dtype.members)


def to_real(dtype: DType | None) -> DType | None:
    return map_dtype(dtype, lambda name: _REAL_OF.get(name, name))


def to_complex(dtype: DType | None) -> DType | None:
    return map_dtype(dtype, lambda name: _COMPLEX_OF.get(name, name))


def to_accumulator(dtype: DType | None) -> DType | None:
    """Replace integer dtypes with int64, in which they are summed."""
    return map_dtype(dtype, lambda name: "int64" if name in WHOLE.members else name)


def map_dtype(dtype: DType | None, change: Callable[[str], str]) -> DType | None:
    if dtype is None or not dtype.members <= _KNOWN:
        return None
    if all(change(name) == name for name in dtype.members):
        return dtype
    return DType(frozenset(map(change, dtype.members)))


def restrict(
    call: OperatorCall, dtype: DType | None, allowed: DType, what: str = ""
) -> DType | None:
    """The members that are allowed. It is an error if none is."""
    if dtype is None or dtype.members <= allowed.members or not dtype.members <= _KNOWN:
        return dtype
    if not dtype.members & allowed.members:
        wanted = _CLASS_WORDS.get(allowed) or " or ".join(sorted(allowed.members))
        subject = f"{what} of " if what else ""
        call.fail("dtype", f"{call.subject} needs {subject}{wanted}, got {dtype}")
    return DType(dtype.members & allowed.members, dtype.variable)


def restrict_unless_empty(
    call: OperatorCall, dtype: DType | None, allowed: DType, *tensors: TensorValue
) -> DType | None:
    """Like `restrict`, for an operator that returns an empty tensor unchecked."""
    if dtype is None or dtype.members <= allowed.members:
        return dtype
    parts = (part for tensor in tensors for part in parts_of(tensor.shape))
    is_empty = any_of(*(equal(size, 0) for size in parts if is_size(size)))
    verdict = call.decide(is_empty)
    if verdict:
        return dtype
    if verdict is None and dtype.members <= _KNOWN - allowed.members:
        message = f"{call.subject} needs {_CLASS_WORDS[allowed]}, got {dtype}"
        call.warn("dtype", f"{message}; this works only for an empty tensor", negate(is_empty))
        return None
    return restrict(call, dtype, allowed)


def same_dtype(call: OperatorCall, *tensors: TensorValue) -> DType | None:
    """The dtype of operands that torch does not promote. It is an error if they cannot agree."""
    known = [tensor.dtype for tensor in tensors if tensor.dtype]
    result = known[0] if known else None
    for dtype in known[1:]:
        assert result is not None
        if not (shared := result.members & dtype.members):
            call.fail(
                "dtype",
                f"{call.subject} needs tensors of one dtype, got {result} and {dtype}; "
                "convert one with `.to(dtype)`",
            )
        result = DType(shared, result.variable or dtype.variable)
    return result


def require_storable(call: OperatorCall, dtype: DType | None, target: DType | None) -> None:
    """A result written in place may lose width, but not fall from float to integer."""
    if dtype is None or target is None or not (dtype.members | target.members) <= _KNOWN:
        return
    if min(_CATEGORY[name] for name in dtype.members) > max(_CATEGORY[n] for n in target.members):
        call.fail(
            "dtype",
            f"{call.subject} gives {dtype}, which cannot be stored in place in {target}; "
            "use the form that makes a new tensor",
        )


def _tiers(tensor: TensorValue) -> tuple[int, ...]:
    shape = tensor.shape
    if isinstance(shape, OpenShape) and not (shape.before or shape.after):
        return _SCALAR_TENSOR, _TENSOR
    return (_TENSOR,) if shape else (_SCALAR_TENSOR,)


@lru_cache(maxsize=1024)
def _promote(operands: tuple[_Operand, ...]) -> DType | None:
    """Try every member of every class; those of one variable vary together."""
    if len(operands) == 1:
        return operands[0][0]
    if len(operands) > 4:
        return None
    results: set[str] = set()
    followed = {dtype.variable for dtype, _ in operands if dtype.variable}
    for names in itertools.product(*(dtype.members for dtype, _ in operands)):
        chosen = {dtype.variable: name for (dtype, _), name in zip(operands, names, strict=True)}
        if any(
            d.variable and chosen[d.variable] != n
            for (d, _), n in zip(operands, names, strict=True)
        ):
            continue
        for tiers in itertools.product(*(tiers for _, tiers in operands)):
            results.add(result := _promote_exact(names, tiers))
            followed = {variable for variable in followed if chosen[variable] == result}
    return DType(frozenset(results), min(followed, default=None)) if results else None


def _promote_exact(names: tuple[str, ...], tiers: tuple[int, ...]) -> str:
    by_tier: dict[int, str] = {}
    for name, tier in zip(names, tiers, strict=True):
        by_tier[tier] = _wider(by_tier.get(tier, name), name)
    result, *higher = (by_tier[tier] for tier in sorted(by_tier))
    for name in higher:
        if _CATEGORY[name] >= _CATEGORY[result]:
            result = name
        elif name in _COMPLEX_OF:
            result = _COMPLEX_OF[name]
    return result


def _wider(one: str, other: str) -> str:
    low, high = sorted((one, other), key=lambda n: (_CATEGORY[n], _WIDTHS[_CATEGORY[n]].index(n)))
    if high in _REAL_OF and low in _COMPLEX_OF:
        return _COMPLEX_OF[_wider(_REAL_OF[high], low)]
    return _NEITHER_FITS.get(frozenset((low, high)), high)
