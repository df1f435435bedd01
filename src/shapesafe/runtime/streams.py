"""Wrappers for coroutines and generators, which stay what they are to `inspect`.

So their arguments are checked when they start to run. Each yielded value is checked on its own:
it shares the arguments' axes, and not those of the values before it.
"""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, TypeVar

from torch.compiler import is_dynamo_compiling

from shapesafe.runtime.bindings import Bindings
from shapesafe.runtime.blame import hide_our_frames
from shapesafe.runtime.call_source import binder
from shapesafe.runtime.contract import LazyContract, stream_kind
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.runtime.hints import EachHint, UnionHint

T = TypeVar("T")


def is_stream(function: object) -> bool:
    return any(stream_kind(function))


class _Calls:
    def __init__(self, contract: LazyContract) -> None:
        self.contract = contract

    @functools.cached_property
    def bind(self) -> Callable[..., dict[str, Any]]:
        return binder(self.contract())

    def start(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bindings | None:
        if is_dynamo_compiling():
            return None
        try:
            arguments = self.bind(*args, **kwargs)
        except TypeError:  # the function itself will say what is wrong with this call
            return None
        return _blaming(self.contract().check_arguments, arguments)

    def check_awaited(self, value: Any, bindings: Bindings | None) -> None:
        if bindings is not None:
            _blaming(self.contract().check_result, value, bindings)

    def check_yielded(self, value: Any, bindings: Bindings | None) -> None:
        if bindings is not None and (hint := self._stream()) is not None:
            check = self.contract().check_outcome
            _blaming(check, hint.item, value, "the yielded value", bindings.copy())

    def check_returned(self, value: Any, bindings: Bindings | None) -> None:
        if bindings is not None and (hint := self._stream()) is not None:
            _blaming(self.contract().check_outcome, hint.returned, value, "result", bindings)

    def _stream(self) -> EachHint | None:
        result = self.contract().result
        options = result.alternatives if isinstance(result, UnionHint) else (result,)
        streams = [option for option in options if isinstance(option, EachHint)]
        return streams[0] if len(streams) == 1 else None


def _blaming(check: Callable[..., T], *arguments: object) -> T:
    try:
        return check(*arguments)
    except TensorTypeError as error:
        hide_our_frames(error)
        raise


def wrap_stream(function: Callable[..., Any], contract: LazyContract) -> Callable[..., Any]:
    calls = _Calls(contract)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        bindings = calls.start(args, kwargs)
        result = await function(*args, **kwargs)
        calls.check_awaited(result, bindings)
        return result

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if is_dynamo_compiling():  # Nothing is checked, and torch 2.6 cannot trace `send`.
            return (yield from function(*args, **kwargs))
        bindings = calls.start(args, kwargs)
        inner = function(*args, **kwargs)
        resume, message = inner.send, None
        try:
            while True:
                try:
                    item = resume(message)
                except StopIteration as stop:
                    calls.check_returned(stop.value, bindings)
                    return stop.value
                calls.check_yielded(item, bindings)
                try:
                    resume, message = inner.send, (yield item)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    resume, message = inner.throw, error
        finally:
            inner.close()

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        bindings = calls.start(args, kwargs)
        inner = function(*args, **kwargs)
        resume, message = inner.asend, None
        try:
            while True:
                try:
                    item = await resume(message)
                except StopAsyncIteration:
                    return
                calls.check_yielded(item, bindings)
                try:
                    resume, message = inner.asend, (yield item)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    resume, message = inner.athrow, error
        finally:
            await inner.aclose()

    wrapper: Any = async_generator if inspect.isasyncgenfunction(function) else generator
    if inspect.iscoroutinefunction(function):
        wrapper = coroutine
    return functools.update_wrapper(wrapper, function)
