"""The way into the static checker: one file in, its findings out."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Final

from shapesafe.spec.findings import Finding
from shapesafe.static.entries.survey import Survey
from shapesafe.static.imports.loader import Loader
from shapesafe.static.imports.sources import Shelf
from shapesafe.static.interpreter import Interpreter
from shapesafe.static.machine.observations import Observations, Statistics
from shapesafe.static.project.garbage import collection_paused
from shapesafe.static.project.results import Grounds
from shapesafe.static.project.settings import Settings
from shapesafe.static.project.sources import Source
from shapesafe.static.stubs import StubFinder

_STACK: Final = 3_000


@dataclass(frozen=True)
class Analysis:
    findings: list[Finding]
    """These may lie in other checked files, which this one calls."""
    types: dict[int, str]
    """The tensors assigned or returned on each line, if that was asked for."""
    statistics: Statistics
    grounds: Grounds

    @property
    def dependencies(self) -> frozenset[Path]:
        """Every file that was read, or looked for and not found."""
        return self.grounds.sought.union(self.grounds.whole, self.grounds.parts)


class Analyzer:
    """Checks files one by one. Only parsed source is kept between them, so order plays no part."""

    def __init__(
        self, settings: Settings, checked: frozenset[Path], shelf: Shelf | None = None
    ) -> None:
        self._settings = settings
        self._checked = checked
        self._shelf = shelf or Shelf()
        self._stubs = StubFinder(settings.stubs)

    def check(self, source: Source, *, with_types: bool = False) -> Analysis:
        loader = Loader(source, self._settings, self._checked, self._shelf, self._stubs)
        observations = Observations(source, with_types)
        interpreter = Interpreter(loader, observations)
        with _room_to_recurse(), collection_paused():
            _on_a_roomy_stack(Survey(interpreter).check_module)
        findings = [*interpreter.reporter.findings, *observations.notes, *loader.broken_stubs]
        findings.sort(key=lambda f: (f.file, f.cell or 0, f.line, f.column))
        return Analysis(findings, observations.types, observations.statistics, loader.grounds())


def _on_a_roomy_stack(action: Callable[[], None]) -> None:
    action()


# CPython maps its frames 16 kB at a time and unmaps them on return, which takes a twentieth of an
# interpreter's time. A huge frame gets a block twice its size, and later frames share that.
_on_a_roomy_stack.__code__ = _on_a_roomy_stack.__code__.replace(co_stacksize=2**16)


@contextmanager
def _room_to_recurse() -> Iterator[None]:
    """The same room whoever calls, so that the command and the mypy plugin agree."""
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
