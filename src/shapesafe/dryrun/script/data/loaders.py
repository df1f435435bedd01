"""All of a run's data loaders, and the reading of the samples that skipping passed over."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final

import torch
from torch import Tensor
from torch.optim import swa_utils
from torch.utils.data import DataLoader

from shapesafe.dryrun.environment import Patch, Row
from shapesafe.dryrun.fake.index_rules import IndexUse
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.fake.values import values_of
from shapesafe.dryrun.problems import Problem, expression_at
from shapesafe.dryrun.script.data.batches import Batches, LoaderCoverage, batch_size
from shapesafe.dryrun.script.data.lookahead import Lookahead, look_ahead
from shapesafe.dryrun.script.data.workers import Worker
from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.dryrun.sites import Site
from shapesafe.torch_compat.containers import tensors_in

_MOST_LOADERS: Final = 16
_MATCHES_NEEDED: Final = 2
_MOST_TRIES: Final = 6
_MOST_SECONDS_AHEAD: Final = 60.0


@dataclass(eq=False)
class _Labels:
    """A tensor of a loader's batches that a line uses as indices, just as it is."""

    use: IndexUse
    fields: set[int] | None = None
    """Its possible positions among the batch's tensors."""
    matches: int = 0
    tries: int = 0


class Loaders:
    def __init__(self, progress: LoopProgress, session: ScriptSession, seconds: float) -> None:
        """`seconds` are for the samples that are skipped."""
        self.seconds = seconds
        self._progress, self._session = progress, session
        self._coverages: dict[int, LoaderCoverage] = {}
        self._fetched: defaultdict[int, set[int]] = defaultdict(set)
        self._labels: dict[tuple[LoaderCoverage, Site | None], _Labels] = {}
        self.reading: LoaderCoverage | None = None
        """The loader whose skipped samples are being read."""
        session.on_index = self._note_index

    @property
    def rows(self) -> list[Row]:
        return [
            Patch.to(DataLoader, "__iter__", lambda loader: self._iterate(loader)),
            Patch(swa_utils, "update_bn", _on_first_and_last),
        ]

    def _iterate(self, loader: DataLoader[Any]) -> Batches:
        if id(loader) not in self._coverages:
            if len(self._coverages) >= _MOST_LOADERS:  # One is made for each epoch.
                del self._coverages[next(reversed(self._coverages))]
            self._coverages[id(loader)] = LoaderCoverage(loader, self._fetched[id(loader.dataset)])
        return Batches(self._coverages[id(loader)], self._progress, self._session, self._look_ahead)

    def _look_ahead(
        self, coverage: LoaderCoverage, worker: Worker, ahead: Iterator[Any]
    ) -> Lookahead:
        """Find the odd batches among those to be skipped, in half of the time that is left."""

        def is_odd(indices: Any, position: int) -> bool:
            batch = worker.read(indices)
            is_new = coverage.types.add(batch, position)
            return is_new or any(self._wrong_labels(coverage, batch, indices))

        start, dataset = time.time(), coverage.loader.dataset
        most = len(dataset) if isinstance(dataset, Sized) else None  # A sampler may be endless.
        lookahead = look_ahead(
            islice(ahead, most), is_odd, coverage.types, min(self.seconds / 2, _MOST_SECONDS_AHEAD)
        )
        self.seconds -= time.time() - start
        return lookahead

    def _note_index(self, use: IndexUse, tensor: FakeTensor) -> None:
        batches = self._progress.batches[-1] if self._progress.batches else None
        if not isinstance(batches, Batches) or (indices := values_of(tensor)) is None:
            return
        labels = self._labels.setdefault((batches.coverage, self._session.site), _Labels(use))
        if labels.tries < _MOST_TRIES:
            labels.tries += 1
            fields = enumerate(tensors_in(batches.coverage.latest_batch))
            equal = {position for position, field in fields if _has_values_of(field, indices)}
            labels.fields = equal if labels.fields is None else labels.fields & equal
            labels.matches = labels.matches + 1 if labels.use == use else -_MOST_TRIES

    def holder_of_wrong_label(self, site: Site | None) -> tuple[str, ...]:
        """Return a note that names the sample of the latest batch whose label is wrong there."""
        problems = (
            problem
            for one in self._coverages.values()
            for problem in self._wrong_labels(one, one.latest_batch, one.latest_indices)
        )
        return next((problem.notes for problem in problems if problem.site == site), ())

    @property
    def samples(self) -> tuple[int, int]:
        """How many were read, and how many there are, in one pass over each loader."""
        read = sum(coverage.read for coverage in self._coverages.values())
        skipped = (batch_size(i) for coverage in self._coverages.values() for i in coverage.skipped)
        return read, read + sum(skipped)

    def read_skipped(self, deadline: float) -> None:
        """Raises what the dataset or its collation does. The loaders take turns."""
        waiting = deque(filter(None, map(self._reopened, self._coverages.values())))
        while waiting and time.time() < deadline:
            coverage, worker = waiting.popleft()
            self.reading, indices = coverage, coverage.skipped.popleft()
            for problem in self._wrong_labels(coverage, worker.read(indices), indices):
                self._session.report(problem)
            coverage.read += batch_size(indices)
            if coverage.skipped:
                waiting.append((coverage, worker))
        self.reading = None

    def _reopened(self, coverage: LoaderCoverage) -> tuple[LoaderCoverage, Worker] | None:
        if not coverage.skipped:
            return None
        try:
            worker = Worker(coverage.loader, 0, self._session, coverage.fetched)
            worker.read(coverage.first_indices)
        except Exception:  # The script has closed or removed its data.
            return None
        return coverage, worker

    def _wrong_labels(
        self, coverage: LoaderCoverage, batch: Any, indices: Any
    ) -> Iterator[Problem]:
        for (owner, site), labels in self._labels.items():
            if owner is not coverage or labels.matches < _MATCHES_NEEDED or not labels.fields:
                continue
            fields, use = tensors_in(batch), labels.use
            field = fields[min(labels.fields)] if min(labels.fields) < len(fields) else None
            if type(field) is Tensor and (index := use.outlier(field.long())) is not None:
                text = (
                    f"{expression_at(site) or 'this line'} has {use.size} {use.unit}, so index "
                    f"{index}, in a batch that the dry run did not train on, is out of range"
                )
                notes = _sample_with(index, field, indices)
                yield Problem(site, "index", text, notes=notes)


def _on_first_and_last(session: object, update_bn: Callable[..., None]) -> Callable[..., None]:
    """Its loop is torch's own, and so is not skipped as the user's are."""

    def ends(loader: Iterable[Any]) -> Iterator[Any]:
        yield from islice(batches := iter(loader), 2)
        if isinstance(batches, Batches):
            batches.pass_over(batches.remaining or 0)
        yield from batches

    return lambda loader, *args, **kwargs: update_bn(ends(loader), *args, **kwargs)


def _has_values_of(field: Tensor, indices: Tensor) -> bool:
    if type(field) is not Tensor or field.numel() != indices.numel():
        return False
    return torch.equal(field.reshape(-1).long(), indices.reshape(-1).long())


def _sample_with(index: int, field: Tensor, indices: Any) -> tuple[str, ...]:
    if not field.dim() or batch_size(indices) != len(field) or not isinstance(indices, list):
        return ()
    return (f"dataset[{indices[int((field == index).nonzero()[0, 0])]}] holds it",)
