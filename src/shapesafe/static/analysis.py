"""The way into the static checker: one file in, its findings out."""

import sys
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Final

from shapesafe.spec.findings import Finding
from shapesafe.static.entries.entry_point import EntryPoint
from shapesafe.static.entries.module import ModuleCheck
from shapesafe.static.interpreter import Interpreter
from shapesafe.static.loader import Loader
from shapesafe.static.project.coverage import Coverage
from shapesafe.static.project.dependencies import Dependencies, merged
from shapesafe.static.project.garbage_collection import collection_paused
from shapesafe.static.project.scenario import Scenario
from shapesafe.static.project.settings import ProjectSettings
from shapesafe.static.project.source_cache import SourceCache
from shapesafe.static.project.sources import SourceFile
from shapesafe.static.reporting.attribution import attribute_failures
from shapesafe.static.reporting.observations import Observations
from shapesafe.static.reporting.types import InferredType, SourceSpan
from shapesafe.static.stubs.finder import StubFinder

_STACK: Final = 3_000


@dataclass(frozen=True)
class Analysis:
    findings: list[Finding]
    """These may lie in other checked files, which this one calls."""
    types: dict[SourceSpan, InferredType]
    """Each expression, target and statement that has a tensor, if that was asked for."""
    coverage: Coverage
    dependencies: Dependencies

    @property
    def files(self) -> frozenset[Path]:
        """Every file that was read, or looked for and not found."""
        return self.dependencies.sought.union(self.dependencies.whole, self.dependencies.parts)


class Analyzer:
    """Checks files one by one. Only parsed source is kept between them, so order plays no part."""

    def __init__(
        self,
        settings: ProjectSettings,
        checked: Container[Path],
        sources: SourceCache | None = None,
    ) -> None:
        self._settings = settings
        self._checked = checked
        self._sources = sources or SourceCache()
        self._stubs = StubFinder(settings.stubs)

    def check(
        self,
        source: SourceFile,
        *,
        with_types: bool = False,
        select: Callable[[EntryPoint], bool] | None = None,
        focus: range | None = None,
        poll: Callable[[], None] | None = None,
    ) -> Analysis:
        """Run the file's top level, and check its entry points: all, or those that are selected.

        With `focus`, only the definitions that have one of those lines are checked, and the block
        under `if __name__ == "__main__"` is left out. `poll` is called often, and may raise.
        """
        dependencies: list[Dependencies] = []

        def run(scenario: Scenario, observations: Observations) -> list[Finding]:
            loader = Loader(
                source, self._settings, self._checked, self._sources, self._stubs, scenario
            )
            interpreter = Interpreter(loader, observations, poll)
            ModuleCheck(interpreter, select, focus).check_module()
            dependencies.append(loader.dependencies())
            return [*interpreter.reporter.findings, *loader.broken_stubs]

        usual, observations = Scenario(self._settings.arguments), Observations(source, with_types)
        with _room_to_recurse(), collection_paused():
            findings = attribute_failures(
                run(usual, observations),
                usual,
                lambda other: run(other, Observations(source, False)),
            )
        findings += observations.notes
        findings.sort(key=lambda f: (f.file, f.cell or 0, f.line, f.column))
        return Analysis(findings, observations.types, observations.coverage, merged(dependencies))


@contextmanager
def _room_to_recurse() -> Iterator[None]:
    """Raise the recursion limit to a fixed depth above the caller's, so that verdicts agree."""
    depth = 0
    frame: FrameType | None = sys._getframe()
    while frame:
        depth, frame = depth + 1, frame.f_back
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(depth + _STACK)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
