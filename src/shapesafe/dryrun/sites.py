"""Places in the user's code, found from the stack."""

import dis
import inspect
import linecache
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cache
from itertools import islice
from types import CodeType, FrameType
from typing import NamedTuple

import torch

import shapesafe
from shapesafe import torch_compat


class Owner(Enum):
    """Whose code a file holds."""

    USER = "user"
    LIBRARY = "library"
    FRAMEWORK = "framework"
    """torch, shapesafe and Python itself, which never take the blame."""
    DRIVER = "driver"
    """The part of a driver that calls the user's code. No search goes above it."""


_HERE = os.path.dirname(__file__)
_DRIVERS = {
    os.path.join(_HERE, *parts)
    for parts in [("model", "step.py"), ("model", "subject.py"), ("script", "target.py")]
}
_FRAMEWORKS = tuple(os.path.dirname(m.__file__ or "") + os.sep for m in (torch, shapesafe))
_OURS = (_HERE + os.sep, os.path.dirname(torch_compat.__file__) + os.sep, "<shapesafe")
_HOUSEKEEPERS = ("importlib", "_frozen_importlib", "torch._")
_GENERATED = ("<frozen", "<@beartype", "<shapesafe", "<eval_with_key")


@cache
def owner_of(file: str) -> Owner:
    if file in _DRIVERS:
        return Owner.DRIVER
    if file.startswith((*_FRAMEWORKS, *_GENERATED)):
        return Owner.FRAMEWORK
    is_cython = file.endswith((".pyx", ".pxd", ".pxi")) and not os.path.isabs(file)
    if is_cython or {"site-packages", "dist-packages"} & set(file.split(os.sep)):
        return Owner.LIBRARY
    return Owner.FRAMEWORK if file.startswith(sysconfig.get_path("stdlib")) else Owner.USER


class Span(NamedTuple):
    """As `ast` counts: lines from 1, and bytes from 0."""

    line: int
    end_line: int | None = None
    start: int | None = None
    end: int | None = None


class Site(NamedTuple):
    """One instruction. Its line is worked out only when it is needed."""

    code: CodeType
    offset: int

    @property
    def file(self) -> str:
        return self.code.co_filename

    @property
    def span(self) -> Span:
        if self.offset >= 0:
            line, *rest = next(islice(self.code.co_positions(), self.offset // 2, None))
            if line:
                return Span(line, *rest)
        return Span(self.code.co_firstlineno)

    @property
    def line(self) -> int:
        return self.span.line

    @property
    def source_line(self) -> str:
        return linecache.getline(self.file, self.line)

    def seen_from(self, file: str) -> str:
        """`line 13` within the same file, else `layers.py:13`."""
        if file == self.file:
            return f"line {self.line}"
        return f"{os.path.basename(self.file)}:{self.line}"


def blamed_site(sites: Iterable[Site]) -> Site | None:
    """Of these, innermost first: the user's innermost, or else a library's."""
    in_library = None
    for site in sites:
        owner = owner_of(site.code.co_filename)
        if site.code.co_qualname.startswith("__create_fn__"):  # A dataclass's method has no line.
            owner = Owner.LIBRARY
        if owner is Owner.USER:
            return site
        if owner is Owner.DRIVER:
            break
        if owner is Owner.LIBRARY and in_library is None:
            in_library = site
    return in_library


def stack(frame: FrameType | None) -> Iterator[Site]:
    while frame is not None:
        if owner_of(frame.f_code.co_filename) is not Owner.FRAMEWORK:
            yield Site(frame.f_code, frame.f_lasti)
        frame = frame.f_back


def current_site() -> Site | None:
    return blamed_site(stack(sys._getframe(1)))


def custom_function_site() -> Site | None:
    """The call of `apply`, if an autograd Function's forward is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _starts_a_function(frame.f_code):
        frame = frame.f_back
    return blamed_site(stack(frame and frame.f_back))


def _starts_a_function(code: CodeType) -> bool:
    """From torch 2.14 `apply` has no frame, so the static `forward` is the first."""
    is_static = code.co_name == "forward" and code.co_varnames[:1] != ("self",)
    return is_static or code.co_qualname == "Function.apply"


def frame_outside_torch() -> FrameType:
    """The innermost frame outside torch and shapesafe, or the outermost of all."""
    frame = sys._getframe(1)
    while frame.f_back and owner_of(frame.f_code.co_filename) is Owner.FRAMEWORK:
        frame = frame.f_back
    return frame


def is_housekeeping() -> bool:
    """Whether an import or torch's compiler is at work, between here and the user's code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and owner_of(frame.f_code.co_filename) is not Owner.USER:
        if str(frame.f_globals.get("__name__")).startswith(_HOUSEKEEPERS):
            return True
        frame = frame.f_back
    return False


def site_outside_torch() -> Site:
    frame = frame_outside_torch()
    return Site(frame.f_code, frame.f_lasti)


def assignment_of(owner: object, attribute: str) -> Site | None:
    """Where a constructor of the user's or a library's sets `self.attribute`."""
    for cls in type(owner).__mro__:
        code = getattr(inspect.unwrap(vars(cls).get("__init__", object)), "__code__", None)
        if code is None or owner_of(code.co_filename) is Owner.FRAMEWORK:
            continue
        stores = [i for i in dis.get_instructions(code) if i.opname == "STORE_ATTR"]
        if found := [store for store in stores if store.argval == attribute]:
            return Site(code, found[-1].offset)
    return None


def definition_of(function: object) -> Site | None:
    """The `def` of a function that is not torch's own."""
    code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
    if code is None or owner_of(code.co_filename) is Owner.FRAMEWORK:
        return None
    return Site(code, -1)


def caller() -> FrameType:
    """The innermost frame outside `dryrun/`."""
    frame = sys._getframe(1)
    while frame.f_back and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def is_ours(file: str) -> bool:
    """Whether it is part of `dryrun/`, or a checking wrapper."""
    return file.startswith(_OURS)


def calling_module() -> str:
    return caller().f_globals.get("__name__") or ""
