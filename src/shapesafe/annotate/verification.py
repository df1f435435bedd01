"""Keeps only the annotations with which the project still passes `shapesafe check`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final

from shapesafe.annotate.editing import UsersFile
from shapesafe.annotate.signatures import NewSignature
from shapesafe.spec.findings import Finding
from shapesafe.static.analysis import Analyzer
from shapesafe.static.driver.faults import describe_fault
from shapesafe.static.driver.results import FileResult, combine
from shapesafe.static.project.discovery import discover
from shapesafe.static.project.environment import find_search_path
from shapesafe.static.project.ignores import not_ignored_in
from shapesafe.static.project.source_cache import SourceCache
from shapesafe.static.project.sources import SourceFile

_MOST_CALLERS: Final = 100


@dataclass
class Verified:
    kept: list[NewSignature] = field(default_factory=list)
    dropped: list[tuple[NewSignature, Finding]] = field(default_factory=list)
    """The annotations that were left out, each with what `check` would have said."""
    warnings: int = 0
    """How many more `check` gives now that it knows the shapes."""


class Verifier:
    def __init__(self, files: Mapping[str, UsersFile], others: Iterable[Path]) -> None:
        """`others` are the project's other files. Those that may import one of `files` count."""
        self._files = files
        paths = [file.path for file in files.values()]
        words = {(p.parent.name if p.stem == "__init__" else p.stem).encode() for p in paths}
        self._sources = SourceCache()
        callers = [p for p in others if any(word in self._sources.text(p) for word in words)]
        self._checked = discover([*paths, *callers[:_MOST_CALLERS]])
        roots = {settings.root for settings in self._checked.values()}
        self._search_paths = {root: find_search_path(root) for root in roots}
        self._before = Counter(map(_identity, self._findings([])))

    def verify(self, signatures: Sequence[NewSignature]) -> Verified:
        verdict = Verified()
        self._add(signatures, verdict)
        # What was added later may have settled an objection, and a second run must change nothing.
        while doubtful := [signature for signature, _ in verdict.dropped]:
            count, verdict.dropped = sum(len(one.hints) for one in doubtful), []
            for signature in doubtful:
                self._add([signature], verdict)
            if sum(len(one.hints) for one, _ in verdict.dropped) == count:
                break
        return verdict

    def _add(self, signatures: Sequence[NewSignature], verdict: Verified) -> None:
        if (objection := self._try(signatures, verdict)) is None:
            return
        if len(signatures) > 1:
            self._add(signatures[: len(signatures) // 2], verdict)
            self._add(signatures[len(signatures) // 2 :], verdict)
            return
        [whole] = signatures
        part = whole.without_result()
        if 0 < len(part.hints) < len(whole.hints) and self._try([part], verdict) is None:
            whole = replace(
                whole, hints={n: h for n, h in whole.hints.items() if n not in part.hints}
            )
        verdict.dropped.append((whole, objection))

    def _try(self, signatures: Sequence[NewSignature], verdict: Verified) -> Finding | None:
        """Keep them, or return a finding that they would cause."""
        findings = self._findings([*verdict.kept, *signatures])
        added = Counter(map(_identity, findings)) - self._before
        new = [finding for finding in findings if _identity(finding) in added]
        objection = next(filter(self._fails, new), None)
        if objection is None:
            verdict.kept += signatures
            verdict.warnings = sum(finding.severity == "warning" for finding in new)
        return objection

    def _fails(self, finding: Finding) -> bool:
        """A warning about a result says that its annotation is not true of every size.

        One about an argument is for sizes that the callee's own code refused in its probes.
        """
        settings = self._checked.get(Path(finding.file))
        counts = (settings and settings.strict) or "the result of " in finding.message
        return finding.severity == "error" or (finding.severity == "warning" and bool(counts))

    def _findings(self, signatures: Sequence[NewSignature]) -> list[Finding]:
        for name, file in self._files.items():
            own = [signature for signature in signatures if signature.file == name]
            self._sources.replace(file.path, file.annotated(own).code)
        findings = combine(map(self._check, self._checked)).findings
        sources = {file: self._sources.read(Path(file)) for file in {one.file for one in findings}}
        return [
            finding
            for finding in findings
            if isinstance(source := sources[finding.file], SourceFile)
            and not_ignored_in(source, [finding])
        ]

    def _check(self, path: Path) -> FileResult:
        source, settings = self._sources.read(path), self._checked[path]
        if isinstance(source, Finding):
            return FileResult(path)
        settings = replace(settings, search_path=self._search_paths[settings.root])
        try:
            analysis = Analyzer(settings, self._checked, self._sources).check(source)
        except Exception as error:
            return FileResult(path, (describe_fault(error, source),))
        return FileResult(path, tuple(analysis.findings))


def _identity(finding: Finding) -> tuple[str, ...]:
    """Not its line, which the new imports move."""
    return finding.file, finding.severity, finding.message
