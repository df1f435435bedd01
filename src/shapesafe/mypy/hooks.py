"""Runs the static checker once for a run of mypy, and hands each module its findings."""

import os
from functools import cached_property
from pathlib import Path

from mypy.nodes import MypyFile
from mypy.options import Options as MypyOptions
from mypy.plugin import Plugin, ReportConfigContext

from shapesafe.commands.reporting import shorten_paths
from shapesafe.mypy.internals import Build, stop
from shapesafe.spec.findings import Finding
from shapesafe.static.project.checker import Options, check_files
from shapesafe.static.project.discovery import discover
from shapesafe.static.project.settings import UsageError
from shapesafe.static.project.sources import read_listing

_NO_DAEMON = (
    "dmypy is unsupported: it forgets a plugin's findings between runs. Use mypy or "
    "`shapesafe check`, or start dmypy with SHAPESAFE_DISABLE=1 to run it without shape checks."
)


class ShapePlugin(Plugin):
    """Changes no types."""

    def __init__(self, options: MypyOptions) -> None:
        super().__init__(options)
        self._findings: dict[Path, list[Finding]] = {}
        self._strict: set[Path] = set()

    def report_config_data(self, ctx: ReportConfigContext) -> list[str] | None:
        """The findings, so that mypy looks at a module again whenever they change.

        It would not otherwise: a dependency's body is no part of what mypy tracks.
        """
        findings = self._findings_in(ctx.path)
        return [f"{finding!r} {self._is_error(finding)}" for finding in findings] or None

    def get_additional_indirect_deps(self, file: MypyFile) -> set[str]:
        """Report here: it is called once a module, before mypy looks for unused ignores."""
        if findings := self._findings_in(file.path):
            listing = read_listing(Path(file.path))
            for finding in findings:
                shown = shorten_paths(finding, Path.cwd())
                self._build.report(shown, listing.line(finding.line), self._is_error(finding))
        return set()

    @cached_property
    def _build(self) -> Build:
        return Build(self.options)

    def _is_error(self, finding: Finding) -> bool:
        strict = Path(finding.file) in self._strict
        return finding.severity == "error" or (strict and finding.severity == "warning")

    def _findings_in(self, file: str) -> list[Finding]:
        if self.options.fine_grained_incremental:
            return [] if os.getenv("SHAPESAFE_DISABLE") == "1" else stop(_NO_DAEMON)
        named = file in self._build.sources
        if not _is_module(file) or (not named and self._build.is_library(file)):
            return []
        path = Path(file).resolve()
        if path not in self._findings:
            # A call in one named file can fail in another, so those are checked together.
            # A module that mypy reached by an import is checked as it comes.
            files = [one for one in self._build.sources if _is_module(one)] if named else [file]
            self._check([Path(one).resolve() for one in files])
        return self._findings[path]

    def _check(self, paths: list[Path]) -> None:
        try:
            files = discover(paths, force_exclude=True)
            outcome = check_files(files, self._run_options())
        except UsageError as error:
            stop(str(error))
        if outcome.faults:
            stop("\n".join(str(shorten_paths(fault, Path.cwd())) for fault in outcome.faults))
        self._strict |= {path for path, settings in files.items() if settings.strict}
        self._findings |= {path: [] for path in paths}
        for finding in outcome.findings:
            self._findings.setdefault(Path(finding.file), []).append(finding)

    def _run_options(self) -> Options:
        mypy = self.options
        cached = mypy.incremental and mypy.cache_dir != os.devnull
        cache_folder = Path(mypy.cache_dir, "shapesafe") if cached else None
        return Options(cache_folder, jobs=1, python=mypy.python_executable)


def _is_module(file: str) -> bool:
    """Not a stub, a namespace package's folder or the text of `mypy -c`."""
    return not file.endswith(".pyi") and os.path.isfile(file)
