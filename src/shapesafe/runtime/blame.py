"""Put a mismatch into words, with a traceback that ends in the user's code."""

import dis
import inspect
import reprlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any

import torch

from shapesafe.runtime.advice import advise
from shapesafe.runtime.bindings import WRONG_KIND, Mismatch
from shapesafe.runtime.errors import TensorTypeError, TracedTensorTypeError
from shapesafe.runtime.tensors import has_sizes
from shapesafe.spec.tensor_type import describe_tensor
from shapesafe.torch_compat.containers import leaves

_MOST_ITEMS = 4


@dataclass(frozen=True)
class Place:
    """Where a checked function is."""

    name: str
    file: str
    line: int
    code: CodeType | None = field(default=None, compare=False)

    @staticmethod
    def of(definition: Any, method: str = "") -> "Place":
        name = getattr(definition, "__qualname__", type(definition).__qualname__)
        if code := getattr(definition, "__code__", None):
            return Place(name, code.co_filename, code.co_firstlineno, code)
        try:
            file, line = inspect.getfile(definition), inspect.getsourcelines(definition)[1]
        except (OSError, TypeError):
            file, line = "<unknown>", 1
        return Place(f"{name}.{method}" if method else name, file, line)

    @property
    def short_name(self) -> str:
        return self.name.rpartition("<locals>.")[2]

    def __str__(self) -> str:
        return f"{self.short_name} ({self.file}:{self.line})"


def explain(
    mismatch: Mismatch, place: Place | None, arguments: Mapping[str, object]
) -> TensorTypeError:
    """The whole message. `place` is None for `check`, which has no function."""
    headline = f"{_problem(mismatch)}  [{mismatch.code}]"
    rows = [("expected", mismatch.hint.text), ("got", describe(mismatch.value))]
    if mismatch.bindings is not None:
        origins = mismatch.bindings.origins
        rows += [
            ("bound", f"{key} = {_plain(value)}, by {origins[key]}")
            for key, value in mismatch.bindings.values.items()
        ]
    rows += [("called with", f"{name}: {describe(value)}") for name, value in arguments.items()]
    if advice := advise(mismatch):
        rows.append(("hint", advice))
    lines = [headline if place is None else f"{place.short_name}: {headline}"]
    for (label, text), (previous, _) in zip(rows, [("", ""), *rows], strict=False):
        lines.append(f"    {'' if label == previous else label + ':':13}{text}")
    error = TensorTypeError("\n".join(lines), mismatch.code)
    error.summary = _summary(mismatch, place)
    error.sizes = tuple(fact for fact in leaves(mismatch.facts) if type(fact) is int)
    if place is None:
        return error
    in_result = mismatch.bindings is not None and mismatch.bindings.in_result
    return error.with_traceback(_traceback_at(place, in_result))


def explain_briefly(mismatch: Mismatch, name: str) -> TensorTypeError:
    """What can be said while Dynamo traces, where sizes may be symbols."""
    error: TensorTypeError = TracedTensorTypeError(
        f"{name}: {mismatch.path} does not fit {mismatch.hint.text}  [{mismatch.code}]"
        " Call it without torch.compile to see the sizes."
    )
    error.code = mismatch.code
    return error


def _summary(mismatch: Mismatch, place: Place | None) -> str:
    problem, got = _problem(mismatch), describe(mismatch.value)
    text = problem if got in problem else f"{problem}: it is {got}"
    return text if place is None else f"{place.short_name}: {text}"


def _problem(mismatch: Mismatch) -> str:
    if mismatch.template == WRONG_KIND:
        return f"{mismatch.path} is {describe(mismatch.value)}, expected {mismatch.hint.text}"
    problem = mismatch.template.format(*map(_plain, mismatch.facts))
    return f"{mismatch.path} {problem}"


def _plain(fact: object) -> object:
    if isinstance(fact, (torch.dtype, torch.layout)):
        return str(fact).removeprefix("torch.")
    return list(fact) if isinstance(fact, tuple) else fact


def describe(value: Any, depth: int = 2) -> str:
    """A value's type, in the user's terms. It never prints a tensor's data."""
    name = type(value).__name__
    if isinstance(value, torch.Tensor):
        sizes = value.shape if has_sizes(value) else ["..."]
        device = None if value.device.type == "cpu" else str(value.device)
        return describe_tensor(str(_plain(value.dtype)), sizes, device)
    if value is None or type(value) in (bool, int, float, str):
        return reprlib.repr(value)
    if hasattr(type(value), "shape") and hasattr(value, "dtype"):
        return f"{type(value).__module__.partition('.')[0]} " + (
            describe_tensor(str(value.dtype), value.shape) if value.shape else str(value.dtype)
        )
    if isinstance(value, dict):
        members, form = [(f"{describe(k, 0)}: ", v) for k, v in value.items()], "{{{}}}"
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        members = [(f"{k}=", v) for k, v in zip(value._fields, value, strict=True)]
        form = name + "({})"
    elif isinstance(value, (list, tuple)):
        members, form = [("", v) for v in value], "[{}]" if isinstance(value, list) else "({})"
    elif is_dataclass(value) and not isinstance(value, type):
        members = [(f"{f.name}=", getattr(value, f.name, None)) for f in fields(value)]
        form = name + "({})"
    elif isinstance(value, type):
        return f"the class {value.__name__}"
    else:
        return f"{'an' if name[0] in 'AEIOaeio' else 'a'} {name}"
    shown = members[:_MOST_ITEMS] if depth else []
    parts = [label + describe(item, depth - 1) for label, item in shown]
    rest = len(members) - len(shown)
    return form.format(", ".join([*parts, *([f"... {rest} more"] if rest else [])]))


def hide_our_frames(error: BaseException) -> None:
    """Keep only the frame that `explain` made."""
    while error.__traceback__ is not None and error.__traceback__.tb_next is not None:
        error.__traceback__ = error.__traceback__.tb_next


def _traceback_at(place: Place, in_result: bool) -> TracebackType:
    """A frame for the checked function, which has not started or has already returned."""

    def here() -> FrameType:
        return sys._getframe()

    line = place.line
    if place.code is not None and in_result:
        returns = {
            step.positions.lineno
            for step in dis.get_instructions(place.code)
            if step.opname.startswith("RETURN_") and step.positions
            if step.opname != "RETURN_GENERATOR"
        }
        if len(returns) == 1 and not place.code.co_flags & inspect.CO_GENERATOR:
            line = returns.pop() or line
    name = place.name.rpartition(".")[2]
    code = here.__code__.replace(co_filename=place.file, co_name=name, co_firstlineno=place.line)
    return TracebackType(None, FunctionType(code, {"sys": sys})(), -1, line)
