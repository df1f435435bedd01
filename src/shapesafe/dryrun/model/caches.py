"""Takes fake tensors out of the globals, class attributes and `lru_cache`s that a run filled."""

import gc
from collections.abc import Iterator
from types import FrameType
from typing import Any, Final

from shapesafe.dryrun.fake.tensor import FakeTensor, fakes_in
from shapesafe.dryrun.fake.values import values_of
from shapesafe.torch_compat import dryrun as internals

_UNSET: Final = object()
_MOST_ENTRIES: Final = 10_000


class Caches:
    def __init__(self) -> None:
        self._before: dict[tuple[int, str], tuple[dict[str, Any] | type, object]] = {}

    def watch(self, frame: FrameType) -> None:
        """Note all that this function's code names, before it first runs."""
        code, names = frame.f_code, frame.f_globals
        words = {*code.co_names, code.co_name}
        first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        named = [names.get(word) for word in words]
        classes = [first if isinstance(first, type) else type(first)]
        classes += [value for value in named if isinstance(value, type)]
        for word in words:
            if word in names or code.co_name == "<module>":
                self._note(names, word, names.get(word, _UNSET))
        for cls in {base for each in classes for base in each.__mro__}:
            for word in words & vars(cls).keys():
                self._note(cls, word, vars(cls)[word])

    def _note(self, owner: dict[str, Any] | type, name: str, value: object) -> None:
        self._before.setdefault((id(owner), name), (owner, value))

    def purge(self) -> None:
        for (_, name), (owner, before) in self._before.items():
            now = (owner if isinstance(owner, dict) else vars(owner)).get(name, _UNSET)
            if now is before:
                drop_fakes(getattr(now, "__func__", now) if isinstance(owner, type) else now)
            elif holds_fakes(now):
                _put(owner, name, _materialised(now) if before is _UNSET else before)


def holds_fakes(value: object) -> bool:
    return next(fakes_in(value, 2), None) is not None


def drop_fakes(cache: Any) -> None:
    """Of a dict, a list or an `lru_cache`. Anything else is left as it is."""
    if isinstance(cache, dict) and len(cache) <= _MOST_ENTRIES:
        for key in [key for key, value in dict.items(cache) if _is_fake_entry(value)]:
            del cache[key]
    elif isinstance(cache, list) and has_fake_entry(cache):
        cache[:] = [entry for entry in cache if not _is_fake_entry(entry)]
    elif hasattr(type(cache), "cache_clear") and any(map(_is_fake_entry, _entries(cache))):
        cache.cache_clear()


def has_fake_entry(cache: list[Any] | dict[Any, Any]) -> bool:
    entries = dict.values(cache) if isinstance(cache, dict) else cache
    return len(cache) <= _MOST_ENTRIES and any(map(_is_fake_entry, entries))


def _entries(cache: object) -> Iterator[object]:
    for part in gc.get_referents(cache):
        yield from part.values() if isinstance(part, dict) else [part]


def _is_fake_entry(value: object) -> bool:
    return isinstance(value, FakeTensor | tuple | list | dict) and holds_fakes(value)


def _materialised(value: object) -> object:
    """A constant of a module that was first imported during the run."""
    with internals.really():
        real = values_of(value) if isinstance(value, FakeTensor) else None
        return value if real is None else real.clone()


def _put(owner: dict[str, Any] | type, name: str, value: object) -> None:
    if isinstance(owner, dict):
        owner[name] = value
    else:
        setattr(owner, name, value)
