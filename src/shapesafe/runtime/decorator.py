"""`checked`, for functions, methods and classes."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import FrameType, FunctionType, MethodType
from typing import Any, TypeVar

from torch.compiler import is_dynamo_compiling

from shapesafe.runtime.call_source import is_bare
from shapesafe.runtime.contract import LazyContract, contract_of, is_generated
from shapesafe.runtime.errors import AnnotationWarning
from shapesafe.runtime.reading import is_record
from shapesafe.runtime.scopes import (
    annotations_of,
    scope_at_definition,
    signature_of,
    type_parameters,
)
from shapesafe.runtime.streams import is_stream, wrap_stream
from shapesafe.runtime.switch import is_disabled
from shapesafe.runtime.wrappers import wrap

T = TypeVar("T")

_MARK = "__shapesafe_checked__"


def checked(definition: T, /) -> T:
    """Check the annotations of a function, or of each method of a class, at every call.

        @checked
        def attend(q: Float[Tensor, "n d"], k: Float[Tensor, "m d"]) -> Float[Tensor, "n m"]:
            return q @ k.T

    A value that does not fit raises `TensorTypeError`. On a dataclass, write it above
    `@dataclass`. With SHAPESAFE_DISABLE=1 in the environment it returns `definition` as it is.
    """
    if is_dynamo_compiling() or is_disabled():
        return definition
    result: T = _Decorator(sys._getframe(1), lenient=False).apply(definition)
    return result


def checked_by_hook(definition: T, /) -> T:
    """What the import hook applies: `checked`, but no annotation makes it raise."""
    if is_dynamo_compiling():
        return definition
    return _by_hook(definition, _Decorator(sys._getframe(1), lenient=True))


def tensors_checked_by_hook(definition: T, /) -> T:
    """As `checked_by_hook`, for the hook's `tensors_only`."""
    if is_dynamo_compiling():
        return definition
    return _by_hook(definition, _Decorator(sys._getframe(1), lenient=True, tensors_only=True))


def _by_hook(definition: T, decorator: "_Decorator") -> T:
    if not isinstance(definition, type):
        return decorator.apply(definition)  # type: ignore[no-any-return]
    # Its methods have had their turn, which leaves a dataclass's constructor.
    constructor = vars(definition).get("__init__")
    if is_record(definition) and is_generated(constructor):
        definition.__init__ = replace(decorator, cls=definition).apply(constructor)  # type: ignore[misc]
    return definition


@dataclass(frozen=True)
class _Decorator:
    frame: FrameType
    lenient: bool
    tensors_only: bool = False
    cls: type | None = None

    def apply(self, definition: Any) -> Any:
        if getattr(definition, "__no_type_check__", False):
            return definition
        if isinstance(definition, type):
            return self._class(definition)
        if isinstance(definition, staticmethod | classmethod):
            return type(definition)(self.apply(definition.__func__))
        if isinstance(definition, MethodType):
            return MethodType(self.apply(definition.__func__), definition.__self__)
        if isinstance(definition, property):
            for part, rebuild in (("fget", "getter"), ("fset", "setter"), ("fdel", "deleter")):
                if (accessor := getattr(definition, part)) is not None:
                    definition = getattr(definition, rebuild)(self.apply(accessor))
            return definition
        if isinstance(definition, functools.cached_property):
            definition.func = self.apply(definition.func)
            return definition
        if inspect.isroutine(definition) or hasattr(definition, "__wrapped__"):
            return self._function(definition)
        if self.cls is not None:
            return definition
        raise TypeError(
            f"checked takes a function or a class, not a {type(definition).__name__}. "
            "Write @checked above its definition."
        )

    def _class(self, cls: type) -> type:
        within = replace(self, cls=cls)
        kinds = (FunctionType, staticmethod, classmethod, property, functools.cached_property)
        for name, member in list(vars(cls).items()):
            is_method = isinstance(member, kinds) or hasattr(type(member), "cache_clear")
            if not is_method or (wrapped := within.apply(member)) is member:
                continue
            if name == "__new__" and issubclass(cls, tuple) and is_generated(cls.__new__):
                _check_in_init(cls, wrapped.__func__)
            else:
                setattr(cls, name, wrapped)
        has_tensor_fields = any("Tensor" in repr(hint) for hint in annotations_of(cls).values())
        has_constructor = inspect.getattr_static(cls, "__init__") is not object.__init__
        if has_tensor_fields and not has_constructor and not is_record(cls):
            message = (
                f"{cls.__name__} has no __init__ yet, so its fields go unchecked. "
                "If it is a dataclass, write @checked above @dataclass."
            )
            warnings.warn(message, AnnotationWarning, stacklevel=4)
        return cls

    def _function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        inner = inspect.unwrap(function)
        if hasattr(function, _MARK) or not hasattr(inner, "__code__") or not annotations_of(inner):
            return function
        scope = scope_at_definition(inner, self.frame)
        if self.cls is not None:
            members = {**vars(self.cls), **type_parameters(self.cls), self.cls.__name__: self.cls}
            scope = replace(scope, members={**scope.members, **members})
        read = functools.partial(
            contract_of, function, scope, self.cls, self.lenient, tensors_only=self.tensors_only
        )
        wrapper = (wrap_stream if is_stream(function) else wrap)(function, LazyContract(read))
        setattr(wrapper, _MARK, True)
        for name in dir(type(function)):  # such as a cached function's `cache_clear`
            if not name.startswith("_"):
                setattr(wrapper, name, getattr(function, name))
        if is_stream(function) or not is_bare(function):
            _show_signature(wrapper, function)
        return wrapper


def _check_in_init(cls: Any, checked_new: Callable[..., Any]) -> None:
    """Check a NamedTuple where a dataclass is checked.

    Unpickling and copying call `__new__` too, also for a batch that was collated from several.
    """

    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        checked_new(type(self), *self)

    cls.__init__ = __init__


def _show_signature(wrapper: Any, function: Any) -> None:
    """For `getfullargspec`. One with `*args` may be bound for `wraps`, which it would defeat."""
    signature = signature_of(function)
    if not any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values()):
        wrapper.__signature__ = signature
