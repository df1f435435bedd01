"""`check` and `set_dims`: the checks that are calls rather than decorators."""

import difflib
import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, TypeVar

from torch import nn
from torch.compiler import is_dynamo_compiling

from shapesafe.runtime.bindings import Bindings
from shapesafe.runtime.blame import explain, explain_briefly
from shapesafe.runtime.contract import contract_of
from shapesafe.runtime.dims import dims_of, rebind_dims
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.runtime.hints import Hint, repeated_records, shapes_in
from shapesafe.runtime.matching import is_size, match
from shapesafe.runtime.reading import Reader
from shapesafe.runtime.scopes import Scope
from shapesafe.spec.errors import AnnotationError
from shapesafe.spec.expressions import argument_names, axis_names
from shapesafe.spec.shapes import Named, Symbolic, Variadic
from shapesafe.torch_compat.modules import unwrap
from shapesafe.torch_compat.tracing import run_while_tracing

T = TypeVar("T")

_GIVEN = "the sizes given"
_traced = SimpleNamespace()  # Dynamo would copy a dict once, and miss later entries


def check(value: T, annotation: object, /, **sizes: int | Sequence[int]) -> T:
    """Return `value` if it fits `annotation`, else raise `TensorTypeError`.

        logits = check(model(x), Float[Tensor, "batch classes"], classes=10)

    `sizes` fixes axes beforehand; that of a variadic axis is a tuple.
    """
    is_traced = is_dynamo_compiling()
    wanted = getattr(_traced, _trace(annotation)) if is_traced else Wanted.of(annotation)
    mismatch = match(wanted.hint, value, "value", wanted.bind(sizes))
    if mismatch is None:
        return value
    if is_traced:
        raise explain_briefly(mismatch, "check")
    try:
        raise explain(mismatch, None, {})
    except TensorTypeError as error:
        error.__traceback__ = None  # a bare `raise` adds no frame, so it ends at the caller
        raise


@dataclass(frozen=True)
class Wanted:
    """An annotation that is given as a value, read once. All of it must make sense."""

    hint: Hint
    axes: dict[str, bool]
    private_records: frozenset[type]

    @staticmethod
    def of(annotation: object) -> "Wanted":
        try:
            return _read_once(annotation)
        except TypeError:  # not hashable
            return _read(annotation)

    def bind(self, sizes: Mapping[str, Any]) -> Bindings:
        bindings = Bindings(sizes, self.private_records)
        for name, size in sizes.items():
            if name not in self.axes:
                suggestion = _suggestion(name, self.axes)
                raise ValueError(f"{self.hint.text} has no axis {name!r}. {suggestion}")
            if self.axes[name]:
                group = size if isinstance(size, (tuple, list)) else (size,)
                bindings.bind(f"*{name}", tuple(_size(name, item) for item in group), _GIVEN)
            else:
                bindings.bind(name, _size(name, size), _GIVEN)
        return bindings


@run_while_tracing
def _trace(annotation: object) -> str:
    """Dynamo takes only a constant back, so this gives a name in `_traced`."""
    wanted = Wanted.of(annotation)
    setattr(_traced, name := f"wanted_{id(wanted)}", wanted)
    return name


def _read(annotation: object) -> Wanted:
    if isinstance(annotation, str):
        raise AnnotationError(
            f'{annotation!r} is a string. Pass an annotation: Float[Tensor, "batch features"].'
        )

    def refuse(reason: str) -> None:
        raise AnnotationError(reason)

    hint = Reader(Scope({}), refuse).read(annotation)
    return Wanted(hint, axes_of(hint), repeated_records([hint]))


_read_once = lru_cache(maxsize=1024)(_read)


def axes_of(hint: Hint) -> dict[str, bool]:
    """The names that a size can be given for, and whether each is a variadic axis."""
    names: dict[str, bool] = {}
    for axis in (axis for shape in shapes_in(hint) for axis in shape.axes):
        if isinstance(axis, Named):
            names[axis.name] = False
        elif isinstance(axis, Variadic) and axis.name is not None:
            names.setdefault(axis.name, True)
        elif isinstance(axis, Symbolic):
            used = [*axis_names(axis.expression), *argument_names(axis.expression)]
            names.update(dict.fromkeys(used, False))
    return names


def set_dims(model: T, /, **sizes: int) -> T:
    """Rebind axes that `Dim` arguments of `__init__` bound, after the model was altered.

    model.head = nn.Linear(128, 5)
    set_dims(model, classes=5)
    """
    inner = _holder_of_dims(model)
    known = {*dims_of(inner), *_declared_dims(type(inner))}
    for name in sizes:
        if name not in known:
            raise ValueError(
                f"{type(inner).__name__} has no Dim named {name!r}. {_suggestion(name, known)}"
            )
    rebind_dims(inner, {name: int(_size(name, size)) for name, size in sizes.items()})
    return model


def _holder_of_dims(model: object) -> object:
    """Also looks into torch's containers of one module, such as an `AveragedModel`."""
    if not isinstance(model, nn.Module):
        return model
    inner = unwrap(model)
    children = list(inner.children())
    is_container = len(children) == 1 and type(inner).__module__.startswith("torch.")
    return _holder_of_dims(children[0]) if is_container else inner


def _declared_dims(cls: type) -> set[str]:
    """Known even with the checks off, so that `set_dims` then still works."""
    constructors = [(base, vars(base).get("__init__")) for base in cls.__mro__]
    return {
        path[-1]
        for base, function in constructors
        if inspect.isfunction(function)
        for path in contract_of(function, cls=base, lenient=True, warn=False).dim_paths
    }


def _size(name: str, size: Any) -> Any:
    if not is_size(size) or (isinstance(size, int) and size < 0):
        raise ValueError(f"{name}={size!r} is not a size. Give a whole number, 0 or more.")
    return size


def _suggestion(name: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"It has {', '.join(sorted(known))}." if known else "It has none."
