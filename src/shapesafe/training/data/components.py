"""The loaders, samplers and datasets that make up the user's data."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader, Dataset, Sampler

from shapesafe.dryrun.model.isolation.generators import (
    Generator,
    generator_state,
    has_generator_state,
    set_generator_state,
)
from shapesafe.training.data.randomness import generators_in_reach

_KINDS = (Dataset, Sampler, DataLoader)


def components(data: object) -> list[Any]:
    """The data and all such objects inside it, each once, with `named_components` first."""
    found = {id(each): each for each in named_components(data)}
    return list((found | {id(each): each for each in _walk(data, _all_children)}).values())


def named_components(data: object) -> list[Any]:
    """The data, and what it holds as `dataset`, `sampler` or `batch_sampler`, and so on down."""
    return list(_walk(data, _named_children))


def set_epoch(data: object, epoch: int) -> None:
    """Inner ones come first, so that a wrapper which passes the epoch on has the last word."""
    for each in reversed(epoch_takers(data)):
        each.set_epoch(epoch)


def epoch_takers(data: object) -> list[Any]:
    def children(owner: object) -> list[object]:
        return (_named_children if hasattr(owner, "set_epoch") else _all_children)(owner)

    return [each for each in _walk(data, children) if hasattr(each, "set_epoch")]


def held_generators(owners: Iterable[object]) -> list[Generator]:
    values = (value for owner in owners for value in _attributes(owner).values())
    return list(filter(has_generator_state, values))


def generators_of(owners: list[Any]) -> list[Generator]:
    """The `held_generators`, and then those further in, such as a transform's."""
    held = held_generators(owners)
    return [*held, *generators_in_reach([("", owner) for owner in owners], held).values()]


def is_users(owner: object) -> bool:
    """Whether reading it may run code that is neither torch's nor Python's."""
    return not type(owner).__module__.startswith(("torch.utils.data", "builtins"))


@contextmanager
def attributes_preserved(owners: list[Any]) -> Iterator[None]:
    """Put back each attribute that the block assigns, and the state of each generator."""
    attributes = [dict(_attributes(owner)) for owner in owners]
    states = [(each, generator_state(each)) for each in generators_of(owners)]
    try:
        yield
    finally:
        for owner, before in zip(owners, attributes, strict=True):
            _attributes(owner).clear()
            _attributes(owner).update(before)
        for generator, state in states:
            set_generator_state(generator, state)


def _walk(data: object, children: Callable[[object], list[object]]) -> Iterator[Any]:
    seen, waiting = set(), [data]
    while waiting:
        owner = waiting.pop()
        if owner is not None and id(owner) not in seen:
            seen.add(id(owner))
            yield owner
            waiting += children(owner)


def _named_children(owner: object) -> list[object]:
    return [_member(owner, name) for name in ("dataset", "sampler", "batch_sampler")]


def _all_children(owner: object) -> list[object]:
    found = _named_children(owner)
    for name, value in _attributes(owner).items():
        if name == "data_source":  # a sampler's reference to the dataset, which it only measures
            continue
        if isinstance(value, _KINDS):
            found.append(value)
        elif isinstance(value, list | tuple | dict):
            items = value.values() if isinstance(value, dict) else value
            # A list of a million examples is not searched.
            if name == "datasets" or any(isinstance(item, _KINDS) for item in islice(items, 1)):
                found += items
    return found


def _member(owner: object, name: str) -> object:
    """A loader's wrapper has properties for these. A `__getattr__` may answer to any name."""
    if isinstance(getattr(type(owner), name, None), property):
        with suppress(AttributeError, NotImplementedError):
            return getattr(owner, name)
    return _attributes(owner).get(name)


def _attributes(owner: object) -> dict[str, Any]:
    attributes = getattr(owner, "__dict__", None)
    return attributes if isinstance(attributes, dict) else {}
