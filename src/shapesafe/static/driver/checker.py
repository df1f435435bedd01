"""Checks a set of files: from the cache where it can, on several cores where that pays."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from shapesafe.spec.findings import Finding
from shapesafe.static.driver.cache import Cache
from shapesafe.static.driver.faults import describe_fault
from shapesafe.static.driver.results import CheckResult, FileResult, combine
from shapesafe.static.project.environment import find_search_path
from shapesafe.static.project.garbage_collection import collection_by_hand, keep, sweep
from shapesafe.static.project.settings import ProjectSettings, UsageError
from shapesafe.static.project.source_cache import SourceCache

if TYPE_CHECKING:
    from shapesafe.static.analysis import Analyzer

# Less than this is checked sooner than a further process starts and parses its imports.
_BYTES_PER_JOB = 150_000
_FILES_PER_JOB = 8
_MOST_DEFAULT_JOBS = 8
_MOST_JOBS = 61  # Windows cannot wait for more processes


@dataclass(frozen=True)
class CheckOptions:
    """How to run. None of these is a setting of the project."""

    cache_folder: Path | None = None
    jobs: int | None = None
    """None is as many as help."""
    python: str | None = None
    """The interpreter whose installed packages are read."""


@collection_by_hand()
def check_files(
    files: Mapping[Path, ProjectSettings],
    options: CheckOptions,
    on_progress: Callable[[int, int], None] | None = None,
) -> CheckResult:
    """Check each file under its settings. `# type: ignore` is left to the caller."""
    projects: dict[ProjectSettings, list[Path]] = {}
    for path, settings in files.items():
        projects.setdefault(settings, []).append(path)
    checked = frozenset(files)
    results: list[FileResult] = []
    for settings, paths in projects.items():
        for result in _check_project(paths, settings, checked, options):
            results.append(result)
            if on_progress:
                on_progress(len(results), len(files))
    return combine(results)


def _check_project(
    paths: Sequence[Path],
    settings: ProjectSettings,
    checked: frozenset[Path],
    options: CheckOptions,
) -> Iterator[FileResult]:
    settings = replace(settings, search_path=find_search_path(settings.root, options.python))
    sources = SourceCache()
    cache = (
        Cache(options.cache_folder, settings, checked, sources) if options.cache_folder else None
    )
    stale = []
    for path in paths:
        if cache and (result := cache.load(path)):
            yield result
        else:
            stale.append(path)
    check = _FileChecker(settings, checked, sources, cache)
    jobs = min(options.jobs or _useful_jobs(stale), len(stale), _MOST_JOBS)
    if jobs > 1:
        from shapesafe.static.driver.workers import check_in_parallel

        yield from check_in_parallel(check, stale, jobs)
    else:
        yield from map(check, stale)


def _useful_jobs(paths: Sequence[Path]) -> int:
    size = 0
    for path in paths:
        with suppress(OSError):
            size += path.stat().st_size
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_DEFAULT_JOBS, size // _BYTES_PER_JOB, len(paths) // _FILES_PER_JOB)


class _FileChecker:
    """Analyses one file after another, and stores each result."""

    def __init__(
        self,
        settings: ProjectSettings,
        checked: frozenset[Path],
        sources: SourceCache,
        cache: Cache | None,
    ) -> None:
        self._settings = settings
        self._checked = checked
        self._sources = sources
        self._cache = cache
        self._analyzer: Analyzer | None = None

    def __call__(self, path: Path) -> FileResult:
        sweep()
        source = self._sources.read(path)
        if isinstance(source, Finding):
            return FileResult(path, (source,))
        try:
            analyzer = self._ready_analyzer()
            keep()
            analysis = analyzer.check(source)
        except UsageError:
            raise
        except Exception as error:
            self._analyzer = None  # it may have been left half way through something
            return FileResult(path, fault=describe_fault(error, source))
        result = FileResult(path, tuple(analysis.findings), analysis.coverage)
        if self._cache:
            self._cache.store(result, analysis.dependencies)
        return result

    def _ready_analyzer(self) -> "Analyzer":
        # Imported here, so that a run that the cache answers never loads the interpreter.
        from shapesafe.static.analysis import Analyzer

        if self._analyzer is None:
            self._analyzer = Analyzer(self._settings, self._checked, self._sources)
        return self._analyzer
