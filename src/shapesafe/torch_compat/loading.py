"""The iterators and the workers of a DataLoader."""


def has_run_dataset_out(iterator: object) -> bool:
    """Whether it has read an `IterableDataset` to the end, as it does to make a short batch."""
    return bool(getattr(getattr(iterator, "_dataset_fetcher", None), "ended", False))


def set_worker_dataset(info: object, dataset: object) -> None:
    """Change what a worker's `WorkerInfo`, which is frozen, gives as its dataset."""
    object.__setattr__(info, "dataset", dataset)
