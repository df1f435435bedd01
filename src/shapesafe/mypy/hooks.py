"""Runs the static checker once for a run of mypy, and hands each module its findings."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from mypy.nodes import MypyFile
from mypy.options import Options as MypyOptions
from mypy.plugin import Plugin, ReportConfigContext

from shapesafe.commands.reporting import shorten_paths
from shapesafe.mypy.head_start import HeadStart
from shapesafe.mypy.internals import Build, stop
from shapesafe.spec.findings import Finding
from shapesafe.static.driver.checker import Options, check_files
from shapesafe.static.project.discovery import discover
from shapesafe.static.project.ignores import is_wholly_ignored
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
        self._head_start: HeadStart | None = None
        self._scratch: TemporaryDirectory[str] | None = None

    def set_modules(self, modules: dict[str, MypyFile]) -> None:
        """Called before type checking. A warm mypy has asked for the findings by now."""
        super().set_modules(modules)
        if self.options.fine_grained_incremental:
            return
        named = self._named_modules  # attaches to the build while that is still possible
        # Parallel workers each load the plugin, and already use the other cores.
        if named and not self._findings and not self.options.num_workers:
            if not self._keeps_cache:
                self._scratch = TemporaryDirectory(ignore_cleanup_errors=True)
            self._head_start = HeadStart(named, self._run_options())

    def report_config_data(self, ctx: ReportConfigContext) -> list[str] | None:
        """The findings, so that mypy looks at a module again whenever they change.

        It would not otherwise: a dependency's body is no part of what mypy tracks.
        """
        findings = self._findings_in(ctx.id, ctx.path)
        return [f"{finding!r} {self._is_error(finding)}" for finding in findings] or None

    def get_additional_indirect_deps(self, file: MypyFile) -> set[str]:
        """Report here: it is called once a module, before mypy looks for unused ignores."""
        findings = self._findings_in(file.fullname, file.path)
        # For a comment above all code, mypy drops the code and keeps no record of the comment.
        if findings and not is_wholly_ignored(Path(file.path)):
            listing = read_listing(Path(file.path))
            self._build.enter(file, "\n".join(listing.lines))
            for finding in findings:
                shown = shorten_paths(finding, Path.cwd())
                self._build.report(shown, listing.line(finding.line), self._is_error(finding))
        return set()

    @cached_property
    def _build(self) -> Build:
        return Build(self.options)

    @cached_property
    def _named_modules(self) -> list[str]:
        return sorted(filter(_is_module, self._build.sources))

    @property
    def _keeps_cache(self) -> bool:
        return self.options.incremental and self.options.cache_dir != os.devnull

    def _run_options(self) -> Options:
        folder = Path(self.options.cache_dir, "shapesafe") if self._keeps_cache else None
        if self._scratch:
            folder = Path(self._scratch.name)
        return Options(folder, jobs=1, python=self.options.python_executable)

    def _is_error(self, finding: Finding) -> bool:
        strict = Path(finding.file) in self._strict
        return finding.severity == "error" or (strict and finding.severity == "warning")

    def _findings_in(self, module: str, file: str) -> list[Finding]:
        if self.options.fine_grained_incremental:
            return [] if os.getenv("SHAPESAFE_DISABLE") == "1" else stop(_NO_DAEMON)
        named = file in self._build.sources
        if not _is_module(file) or (not named and self._build.is_library(module, file)):
            return []
        path = Path(file).resolve()
        if path not in self._findings:
            # A call in one named file can fail in another, so those are checked together.
            # A module that mypy reached by an import is checked as it comes.
            self._check([Path(one).resolve() for one in self._named_modules] if named else [path])
        return self._findings[path]

    def _check(self, paths: list[Path]) -> None:
        if self._head_start:
            self._head_start.wait()
        try:
            files = discover(paths, force_exclude=True)
            outcome = check_files(files, self._run_options())
        except UsageError as error:
            stop(str(error))
        finally:
            if self._scratch:  # mypy exits without running finalizers
                self._scratch.cleanup()
                self._scratch = None
        # mypy has no module in which to report a broken stub.
        homeless = [finding for finding in outcome.findings if Path(finding.file) not in files]
        if fatal := [*outcome.faults, *homeless]:
            stop("\n".join(str(shorten_paths(finding, Path.cwd())) for finding in fatal))
        self._strict |= {path for path, settings in files.items() if settings.strict}
        self._findings |= {path: [] for path in paths}
        for finding in outcome.findings:
            self._findings[Path(finding.file)].append(_softened(finding))


def _softened(finding: Finding) -> Finding:
    """mypy has a parser of its own, so what it lets pass is syntax newer than this Python's."""
    if finding.code != "syntax":
        return finding
    return replace(finding, severity="warning", message=f"no shape checks here: {finding.message}")


def _is_module(file: str) -> bool:
    """Not a stub, a namespace package's folder or the text of `mypy -c`."""
    return not file.endswith(".pyi") and os.path.isfile(file)
