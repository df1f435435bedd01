"""Telling which kind of data the user gave."""

from collections.abc import Iterable, Sized
from dataclasses import replace
from typing import Any

from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from shapesafe.torch_compat.containers import leaves
from shapesafe.training.data.columns import Columns, is_columns
from shapesafe.training.data.components import components, is_users
from shapesafe.training.data.lists import ListSource, WholeSource
from shapesafe.training.data.loaders import LoaderSource
from shapesafe.training.data.randomness import derive_seed
from shapesafe.training.data.source import ReadOptions, Source, count_of, has_distributed_sampler
from shapesafe.training.data.streams import StreamSource
from shapesafe.training.data.tensors import TensorSource

_INDEX_LIMIT = 20_000_000  # examples in a pass: a resume runs the sampler up to its place


def open_sources(
    data: Any, validation: Any, size: int | None, options: ReadOptions
) -> dict[str, Source]:
    """A source for "data", and one for "validation" if there is any. Nothing is read yet."""
    if size is not None and not _holds_examples(data) and not _holds_examples(validation):
        raise ValueError(
            f"batch_size is for tensors and datasets, but data is a {type(data).__name__}, whose "
            "items are batches already. Leave batch_size out, pass a tuple of tensors, or put a "
            "list of examples in a DataLoader."
        )
    if has_distributed_sampler(data):
        options = replace(options, seeds_by_rank=True)
    sources = {"data": _open(data, size, options, shuffle=True)}
    if isinstance(sources["data"], TensorSource) and any(leaves(options.batch_dim)):
        raise ValueError(
            f"batch_size takes rows from the first axis of data, but batch_dim is "
            f"{options.batch_dim!r}. Put the examples first, or pass a list of batches."
        )
    if validation is not None:
        size = size or (data.batch_size if isinstance(data, DataLoader) else None)
        options = replace(
            options,
            name="validation",
            seed=derive_seed(options.seed, "validation"),
            saves=False,
            # It would put the training data back to epoch 0.
            sets_epoch=not overlap(components(data), components(validation)),
            seeds_by_rank=False,
        )
        sources["validation"] = _open(validation, size, options, shuffle=False)
    return sources


def overlap(first: list[Any], second: list[Any]) -> bool:
    """Whether two lists of components have one of the user's objects in common."""
    return not {id(each) for each in first if is_users(each)}.isdisjoint(map(id, second))


def require_reusable(source: Source, when: str) -> None:
    if not source.is_reusable:
        name, kind = source.name, type(source.components[0]).__name__
        raise ValueError(
            f"{name} is an iterator ({kind}), which can be read only once, but it is needed "
            f"{when}. Pass list({name}), or an object whose __iter__ starts afresh."
        )


def is_indexed(data: object) -> bool:
    """Whether `data` can serve as a map-style dataset, as Hugging Face's do without being one."""
    if isinstance(data, list | tuple | str | bytes | range | IterableDataset):
        return False
    return isinstance(data, Sized) and hasattr(data, "__getitem__")


def _holds_examples(data: object) -> bool:
    """Whether `data` is single examples, which a batch size applies to, rather than batches."""
    return is_columns(data) or isinstance(data, Dataset) or is_indexed(data)


def _open(data: Any, batch_size: int | None, options: ReadOptions, shuffle: bool) -> Source:
    """`shuffle` is for data that has no sampler."""
    name = options.name
    if type(data) is TensorDataset and batch_size is not None:
        data = data.tensors
    if is_columns(data) and batch_size is None and any(leaves(options.batch_dim)):
        return WholeSource([data], options)
    if is_columns(data):
        columns = Columns(data, name)
        _refuse_empty(columns, name)
        if batch_size is None:
            return WholeSource([columns.whole()], options)
        return TensorSource(columns, options, batch_size, shuffle)
    if batch_size is not None and isinstance(data, IterableDataset):
        data = DataLoader(data, batch_size)
    elif batch_size is not None and is_indexed(data):
        _refuse_empty(data, name)
        data = DataLoader(data, batch_size, shuffle=shuffle)
    elif isinstance(data, Dataset) and not isinstance(data, IterableDataset):
        lacks = "a batch size. Pass batch_size=" if is_indexed(data) else "a __len__. Give it one"
        raise ValueError(f"{name} is a Dataset, which needs {lacks}.")
    # A subclass may iterate in its own way.
    if type(data) is DataLoader and _has_bounded_pass(data):
        return LoaderSource(data, options)
    if type(data) in (list, tuple):
        return ListSource(data, options)
    if isinstance(data, Iterable) and not isinstance(data, str | bytes):
        return StreamSource(data, options)
    hint = " Call the function and pass its result." if callable(data) else ""
    raise TypeError(
        f"{name} must be a tuple of tensors, a Dataset, a DataLoader or an iterable of batches, "
        f"got {type(data).__name__}.{hint}"
    )


def _has_bounded_pass(loader: DataLoader[Any]) -> bool:
    """Whether its batch sampler has a length, and one that a resume can run through."""
    count = count_of(loader.batch_sampler)
    return count is not None and count * (loader.batch_size or 1) <= _INDEX_LIMIT


def _refuse_empty(data: Sized, name: str) -> None:
    if not len(data):
        raise ValueError(f"{name} is empty: it has no examples.")
