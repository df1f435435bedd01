"""Telling which kind of data the user gave."""

from collections.abc import Iterable, Sized
from typing import Any

from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from shapesafe.training.data.columns import Columns, is_columns
from shapesafe.training.data.indexed import LoaderSource, TensorSource
from shapesafe.training.data.randomness import derive_seed
from shapesafe.training.data.source import Source, count_of
from shapesafe.training.data.streams import StreamSource, WholeSource
from shapesafe.training.settings import Settings

_PLAN_LIMIT = 20_000_000  # examples in a pass, whose indices take about 40 bytes each


def open_sources(data: Any, validation: Any, settings: Settings) -> dict[str, Source]:
    """A source for "data", and one for "validation" if there is any."""
    size, epochs = settings.batch_size, settings.epochs
    if size is not None and not _holds_examples(data) and not _holds_examples(validation):
        raise ValueError(
            f"batch_size is for tensors and datasets, but data is a {type(data).__name__}, whose "
            "items are batches already. Leave batch_size out, pass a tuple of tensors, or put a "
            "list of examples in a DataLoader."
        )
    sources = {"data": _open(data, "data", size, settings.seed, shuffle=True)}
    if not sources["data"].is_reusable and epochs is not None and epochs > 1:
        raise _single_use("data", data, "in each epoch")
    if validation is not None:
        size = size or (data.batch_size if isinstance(data, DataLoader) else None)
        seed = derive_seed(settings.seed, "validation")
        sources["validation"] = _open(validation, "validation", size, seed, shuffle=False)
        if not sources["validation"].is_reusable and (epochs != 1 or settings.every is not None):
            raise _single_use("validation", validation, "at each report")
    return sources


def is_indexed(data: object) -> bool:
    """Whether `data` can serve as a map-style dataset, as Hugging Face's do without being one."""
    if isinstance(data, list | tuple | str | bytes | range | IterableDataset):
        return False
    return isinstance(data, Sized) and hasattr(data, "__getitem__")


def _holds_examples(data: object) -> bool:
    """Whether `data` is single examples, which a batch size applies to, rather than batches."""
    return is_columns(data) or isinstance(data, Dataset) or is_indexed(data)


def _open(data: Any, name: str, batch_size: int | None, seed: int, shuffle: bool) -> Source:
    """`name` is the argument that `data` came as. `shuffle` is for data that has no sampler."""
    if type(data) is TensorDataset and batch_size is not None:
        data = data.tensors
    if is_columns(data):
        columns = Columns(data, name)
        _refuse_empty(columns, name)
        if batch_size is None:
            return WholeSource([columns.whole()], name, seed)
        return TensorSource(columns, name, seed, batch_size, shuffle)
    if batch_size is not None and isinstance(data, IterableDataset):
        data = DataLoader(data, batch_size)
    elif batch_size is not None and is_indexed(data):
        _refuse_empty(data, name)
        data = DataLoader(data, batch_size, shuffle=shuffle)
    elif isinstance(data, Dataset) and not isinstance(data, IterableDataset):
        lacks = "a batch size. Pass batch_size=" if is_indexed(data) else "a __len__. Give it one"
        raise ValueError(f"{name} is a Dataset, which needs {lacks}.")
    if type(data) is DataLoader and _can_be_planned(data):  # a subclass may iterate in its own way
        return LoaderSource(data, name, seed)
    if isinstance(data, Iterable) and not isinstance(data, str | bytes):
        return StreamSource(data, name, seed)
    hint = " Call the function and pass its result." if callable(data) else ""
    raise TypeError(
        f"{name} must be a tuple of tensors, a Dataset, a DataLoader or an iterable of batches, "
        f"got {type(data).__name__}.{hint}"
    )


def _can_be_planned(loader: DataLoader[Any]) -> bool:
    """Whether a pass can be listed ahead. A sampler with no length, or a vast one, never ends."""
    count = count_of(loader.batch_sampler)
    return count is not None and count * (loader.batch_size or 1) <= _PLAN_LIMIT


def _refuse_empty(data: Sized, name: str) -> None:
    if not len(data):
        raise ValueError(f"{name} is empty: it has no examples.")


def _single_use(name: str, data: object, when: str) -> ValueError:
    return ValueError(
        f"{name} is an iterator ({type(data).__name__}), which can be read only once, but it is "
        f"needed {when}. Pass list({name}), or an object whose __iter__ starts afresh."
    )
