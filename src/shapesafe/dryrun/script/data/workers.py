"""A `DataLoader`'s workers.

They run in this process, one after another, so a fault in a dataset has its own traceback and a
skipped batch is never read.
"""

import copy
import dis
import multiprocessing
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

from torch.utils.data import DataLoader, IterableDataset

from shapesafe.dryrun.fake.errors import Refusal
from shapesafe.dryrun.fake.tensor import fakes_in
from shapesafe.dryrun.script.tensors.functions import NO_CUDA_IN_WORKERS
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.dryrun.sites import Owner, owner_of
from shapesafe.torch_compat import scripts

_MOST_FIELDS_SHOWN: Final = 8
_WRITING: Final = frozenset({"STORE_SUBSCR", "DELETE_SUBSCR", "STORE_ATTR"})


class Worker:
    """Reads batches as one of a loader's workers would, or as the main process if it has none."""

    def __init__(
        self, loader: DataLoader[Any], number: int, session: ScriptSession, fetched: set[int]
    ) -> None:
        """`fetched` holds the indices that any worker has read of the dataset."""
        self._loader, self._session, self._fetched = loader, session, fetched
        self._info = None
        dataset = loader.dataset
        if loader.num_workers:
            needs_own = loader.worker_init_fn is not None or isinstance(dataset, IterableDataset)
            dataset = copy.copy(dataset) if needs_own else dataset
            self._info = scripts.worker_info(number, loader.num_workers, dataset)
        with self._working():
            if self._info is not None and loader.worker_init_fn is not None:
                loader.worker_init_fn(number)
            self._fetcher = scripts.fetcher(loader, dataset, lambda samples: samples)

    @contextmanager
    def _working(self) -> Iterator[None]:
        if self._info is None:
            yield
            return
        context = self._loader.multiprocessing_context or multiprocessing
        method = context.get_start_method(allow_none=True)
        forks = method == "fork" or (method is None and sys.version_info < (3, 14))
        self._session.is_in_forked_worker = forks and sys.platform == "linux"
        try:
            with scripts.as_worker(self._info):
                yield
        finally:
            self._session.is_in_forked_worker = False

    def read(self, indices: Any) -> Any:
        with self._working():
            samples = self._fetch(indices)
            if self._session.is_in_forked_worker and _is_on_gpu(samples):
                raise Refusal(NO_CUDA_IN_WORKERS, "device")
            try:
                with scripts.collating_without_shared_memory():
                    batch = self._loader.collate_fn(samples)
            except Exception as error:
                _explain_collation(error, samples, indices)
                raise
        if self._loader.pin_memory and _is_on_gpu(batch):
            raise Refusal("cannot pin a batch that is on the GPU. Set pin_memory=False", "device")
        return batch

    def _fetch(self, indices: Any) -> Any:
        """Real workers are made anew for each epoch, and so never see what earlier ones changed."""
        if self._info is None or self._loader.persistent_workers:
            return self._fetcher.fetch(indices)
        keys = {i for i in (indices if isinstance(indices, list) else [indices]) if type(i) is int}
        try:
            samples = self._fetcher.fetch(indices)
        except Exception as error:
            if not self._fetched.isdisjoint(keys) and _may_have_changed_objects(error):
                vars(error)["is_second_reading"] = True
            raise
        self._fetched |= keys
        return samples


def is_second_reading(error: BaseException) -> bool:
    """Whether a dataset failed on a sample that it may have changed in an earlier epoch."""
    return getattr(error, "is_second_reading", False)


def _is_on_gpu(samples: Any) -> bool:
    return any(tensor.spec.on_accelerator for tensor in fakes_in(samples))


def _may_have_changed_objects(error: Exception) -> bool:
    """Whether the user's functions in its traceback write to an object, or remove from one."""
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(
        instruction.opname in _WRITING or instruction.argval in ("pop", "remove", "update")
        for code in codes
        if owner_of(code.co_filename) is Owner.USER
        for instruction in dis.get_instructions(code)
    )


def _explain_collation(error: Exception, samples: Any, indices: Any) -> None:
    """Name the sample that differs from the others."""
    if not isinstance(indices, list) or not isinstance(samples, list) or None in indices:
        return
    types = [str(_form(sample)) for sample in samples]
    odd, usual = min(types, key=types.count), max(types, key=types.count)
    if odd == usual:
        odd = next((form for form in types if form != usual), usual)
    if odd != usual:
        error.add_note(f"dataset[{indices[types.index(odd)]}] is {odd}")
        error.add_note(f"dataset[{indices[types.index(usual)]}] is {usual}")


def _form(sample: Any) -> str:
    if isinstance(sample, tuple | list) and len(sample) <= _MOST_FIELDS_SHOWN:
        return f"({', '.join(map(_form, sample))})"
    if isinstance(sample, dict):
        return "{" + ", ".join(f"{key!r}: {_form(value)}" for key, value in sample.items()) + "}"
    if getattr(sample, "ndim", 0):
        return f"{str(sample.dtype).removeprefix('torch.')}{list(sample.shape)}"
    return f"list[{len(sample)}]" if isinstance(sample, list) else type(sample).__name__
