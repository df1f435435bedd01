"""Checks the tensor annotations of every function that a run calls, decorated or not."""

import dis
import gc
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType
from typing import Any, Final, TypeGuard, TypeVar

from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import Owner, Site, blamed_site, owner_of, stack
from shapesafe.runtime.bindings import Bindings
from shapesafe.runtime.contract import Contract, contract_of
from shapesafe.runtime.hints import has_tensor_type
from shapesafe.runtime.scopes import annotations_of

_T = TypeVar("_T")
_RESUMABLE: Final = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_RETURNS: Final = {code for name, code in dis.opmap.items() if name.startswith("RETURN_")}
_LONGEST_SIGNATURE: Final = 50
_MOST_DECORATORS: Final = 20


class Contracts:
    """The contract of each function met so far. Several sessions can share them."""

    def __init__(self, on_first_call: Callable[[FrameType], None] | None = None) -> None:
        self.known: dict[int, tuple[CodeType, Contract | None]] = {}
        self.is_watching = True
        self._on_first_call = on_first_call

    def stop_watching_if_none(self) -> None:
        """Stop the slow watch on calls if no function so far had a tensor annotation."""
        self.is_watching = any(contract for _, contract in self.known.values())

    def read(self, frame: FrameType) -> Contract | None:
        """Return the contract of a function at its first call, if it has tensor annotations."""
        if owner_of(frame.f_code.co_filename) not in (Owner.USER, Owner.LIBRARY):
            return None
        if self._on_first_call is not None:
            self._on_first_call(frame)
        return _read(frame)


class Annotations(Listener):
    """Checks each call and return, of which `sys.setprofile` tells it."""

    def __init__(self, session: Session, contracts: Contracts | None = None) -> None:
        self.contracts = contracts or Contracts()
        self._session, self._known = session, self.contracts.known
        self._calls: list[tuple[FrameType, Contract, Bindings]] = []

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            sys.setprofile(self._event if self.contracts.is_watching else None)
            yield
        finally:
            sys.setprofile(None)
            self._calls.clear()

    def _event(self, frame: FrameType, event: str, result: object) -> None:
        if event == "call":
            code = frame.f_code
            if (known := self._known.get(id(code))) is None:
                known = self._known[id(code)] = code, self.contracts.read(frame)
            if known[1] is not None:
                self._enter(frame, known[1])
        elif event == "return" and self._calls and self._calls[-1][0] is frame:
            self._leave(result)

    def _enter(self, frame: FrameType, contract: Contract) -> None:
        names = frame.f_locals
        arguments = {name: names[name] for name in contract.signature.parameters if name in names}
        try:
            bindings = contract.check_arguments(arguments, tensors_only=True)
        except Exception as error:
            fault = self._session.blame(error)
            fault.site = blamed_site(stack(frame.f_back)) or Site(frame.f_code, -1)
            fault.owner = arguments.get("self")
            raise
        self._calls.append((frame, contract, bindings))

    def _leave(self, result: object) -> None:
        frame, contract, bindings = self._calls.pop()
        if frame.f_code.co_code[frame.f_lasti] not in _RETURNS:
            return  # It is raising.
        try:
            contract.check_result(result, bindings)
        except Exception as error:
            fault = self._session.blame(error)
            fault.site = Site(frame.f_code, frame.f_lasti)
            fault.owner = bindings.arguments.get("self")
            raise


def _read(frame: FrameType) -> Contract | None:
    code = frame.f_code
    owner = owner_of(code.co_filename)
    if code.co_flags & _RESUMABLE or code.co_name.startswith("<"):
        return None
    function = _function_of(frame)
    if function is None or getattr(function, "__no_type_check__", False):
        return None
    if not _may_name_a_shape(function):
        return None
    contract = contract_of(function, lenient=owner is Owner.LIBRARY, warn=False)
    hints = [*(parameter.hint for parameter in contract.parameters), contract.result]
    return contract if any(map(has_tensor_type, hints)) else None


def _may_name_a_shape(function: FunctionType) -> bool:
    """Reading a hint can import modules, so a library's are read only if it uses shapes."""
    package = (function.__module__ or "").partition(".")[0]
    words = ("jaxtyping", "shapesafe")
    # A dataclass's generated methods have no file that says whose they are.
    if package in (*words, "torch"):
        return False
    if owner_of(function.__code__.co_filename) is Owner.USER:
        return bool(annotations_of(function))
    lines = linecache.getlines(function.__code__.co_filename)
    in_file = any(word in line for line in lines if "import" in line for word in words)
    return in_file or "jaxtyping" in repr(annotations_of(function))


def _function_of(frame: FrameType) -> FunctionType | None:
    code = frame.f_code
    candidates = [_by_name(frame.f_globals, code.co_qualname)]
    if code.co_argcount and "." in code.co_qualname:
        first: Any = frame.f_locals.get(code.co_varnames[0])
        classes = (first if _is(first, type) else type(first)).__mro__
        candidates += [vars(cls).get(code.co_name) for cls in classes]
    for candidate in candidates:
        for function in _layers(candidate):
            if function.__code__ is code:
                return function
    if owner_of(code.co_filename) is Owner.USER and _looks_annotated(code):
        # A local function has no name to find it by. This search is slow, and rarely needed.
        holders = gc.get_referrers(code)
        return next((f for f in holders if _is(f, FunctionType)), None)
    return None


def _is(value: object, kind: type[_T]) -> TypeGuard[_T]:
    """`isinstance` would run a proxy's own code, also while the proxy is being built."""
    return issubclass(type(value), kind)


def _by_name(names: dict[str, Any], qualified: str) -> object:
    first, *rest = qualified.split(".")
    found = names.get(first)
    for name in rest:
        found = vars(found).get(name) if _is(found, type) else None
    return found


def _layers(candidate: object) -> Iterator[FunctionType]:
    """The functions within decorators."""
    for _ in range(_MOST_DECORATORS):
        if _is(candidate, FunctionType):
            yield candidate
        if _is(candidate, property):
            candidate = candidate.fget
        elif _is(candidate, staticmethod) or _is(candidate, classmethod):
            candidate = candidate.__func__
        elif (candidate := inspect.getattr_static(candidate, "__wrapped__", None)) is None:
            return


def _looks_annotated(code: CodeType) -> bool:
    start = code.co_firstlineno - 1
    for line in linecache.getlines(code.co_filename)[start : start + _LONGEST_SIGNATURE]:
        text = line.partition("#")[0].rstrip()
        if "->" in text or ":" in text.removesuffix(":"):
            return True
        if text.endswith(":"):
            break
    return False
