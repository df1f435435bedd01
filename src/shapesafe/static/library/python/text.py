"""Strings. Their methods and simple regular expressions are run, where everything is known."""

import re
import warnings
from collections.abc import Callable
from typing import Final

from shapesafe.static.language.kinds import as_key
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import NATIVES, native
from shapesafe.static.machine.operators import lift, lower
from shapesafe.static.values import SOME_STR, UNKNOWN, Many, Value

_MAX_TEXT: Final = 1_000
_MAX_SEARCHED: Final = 50
_GIVE_TEXT: Final = """
    lower upper casefold title capitalize strip lstrip rstrip replace removeprefix removesuffix
"""
_GIVE_OTHER: Final = """
    startswith endswith isdigit isalpha isnumeric isupper islower split rsplit partition rpartition
    find rfind count index splitlines
"""


def _is_short(value: Value) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_short, value))
    return (
        len(value) < _MAX_TEXT
        if isinstance(value, str)
        else value is None or isinstance(value, int)
    )


def _method(name: str, otherwise: Value) -> Callable[..., Value]:
    def compute(m: AbstractMachine, text: Value, *args: Value) -> Value:
        given = lower(m, (text, *args))
        if not (isinstance(given, tuple) and isinstance(given[0], str) and _is_short(given)):
            return otherwise
        try:
            return lift(m, getattr(given[0], name)(*given[1:]))
        except (TypeError, ValueError, OverflowError):
            m.possible_raises += 1
            return UNKNOWN

    return compute


for _names, _otherwise in ((_GIVE_TEXT, SOME_STR), (_GIVE_OTHER, UNKNOWN)):
    NATIVES.update({f"builtins.str.{name}": _method(name, _otherwise) for name in _names.split()})


@native("builtins", "str")
def to_text(m: AbstractMachine, value: Value = "") -> Value:
    return str(value) if value is None or isinstance(value, int | float | str) else SOME_STR


@native("builtins", "repr format input", spread=True)
def some_text(m: AbstractMachine, /, *args: Value, **kwargs: Value) -> Value:
    return SOME_STR


@native("builtins.str", "join")
def join(m: AbstractMachine, separator: Value, iterable: Value) -> Value:
    items = m.iterate(iterable)
    if isinstance(items, Many) or not isinstance(separator, str):
        return SOME_STR
    texts = [item for item in map(as_key, items) if isinstance(item, str)]
    is_known = len(texts) == len(items) and _is_short((separator, *texts)) and len(texts) < 100
    return separator.join(texts) if is_known else SOME_STR


@native("builtins.str", "format")
def fill_in(m: AbstractMachine, template: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Format a template whose fields are bare; others can reach into objects or be huge."""
    is_plain = (
        isinstance(template, str) and ":" not in template and _is_short((*args, *kwargs.values()))
    )
    if not isinstance(template, str) or not is_plain or not _has_bare_fields(template):
        return SOME_STR
    try:
        return template.format(*args, **kwargs)
    except (LookupError, ValueError):
        return SOME_STR


def _has_bare_fields(template: str) -> bool:
    fields = (part.partition("}")[0] for part in template.split("{")[1:])
    return all(not field or field.isidentifier() or field.isdigit() for field in fields)


def _search(name: str) -> Callable[..., Value]:
    def compute(m: AbstractMachine, pattern: Value, *args: Value) -> Value:
        texts = [text for text in (pattern, *args) if isinstance(text, str)]
        if len(texts) <= len(args) or not _is_quick(*texts):
            return UNKNOWN
        try:
            with warnings.catch_warnings(action="error"):
                return lift(m, getattr(re, name)(*texts))
        except (re.error, IndexError, TypeError, Warning):
            m.possible_raises += 1
            return UNKNOWN

    return compute


def _is_quick(pattern: str, *texts: str) -> bool:
    """Many repetitions or choices, or a repeated group, can take any time to match."""
    choices = sum(map(pattern.count, "*+?|"))
    is_nested = any(f"){sign}" in pattern for sign in "*+") or "{" in pattern or "(?" in pattern
    return choices <= 3 and not is_nested and max(map(len, (pattern, *texts))) <= _MAX_SEARCHED


NATIVES.update({f"re.{name}": _search(name) for name in ("split", "findall", "sub")})
