"""Caches whose keys are syntax nodes. They keep each tree alive, also that of an outdated text."""

from collections.abc import Callable
from functools import lru_cache
from typing import Final, ParamSpec, TypeVar, cast

_P = ParamSpec("_P")
_T = TypeVar("_T")
_CLEARERS: Final[list[Callable[[], None]]] = []


def tree_cache(maxsize: int) -> Callable[[Callable[_P, _T]], Callable[_P, _T]]:
    """Like `lru_cache`, but `clear_tree_caches` empties it."""

    def decorate(function: Callable[_P, _T]) -> Callable[_P, _T]:
        cached = lru_cache(maxsize)(function)
        _CLEARERS.append(cached.cache_clear)
        return cast(Callable[_P, _T], cached)

    return decorate


def clear_tree_caches() -> None:
    for clear in _CLEARERS:
        clear()
