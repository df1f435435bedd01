"""What checking one file gives, in the form that the cache and the workers pass on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from shapesafe.spec.findings import Finding, callers_of
from shapesafe.static.project.coverage import Coverage, combined


@dataclass(frozen=True)
class FileResult:
    path: Path
    findings: tuple[Finding, ...] = ()
    """These may lie in other checked files, which this one calls."""
    coverage: Coverage = field(default_factory=Coverage)
    fault: Finding | None = None
    """Where shapesafe itself failed, if it did."""


@dataclass(frozen=True)
class CheckResult:
    """The results of many files as one, whatever order they came in."""

    findings: list[Finding]
    faults: list[Finding]
    coverage: Coverage


def combine(results: Iterable[FileResult]) -> CheckResult:
    reports: dict[tuple[object, ...], list[Finding]] = {}
    faults = []
    coverages = []
    for result in sorted(results, key=lambda result: result.path):
        for finding in result.findings:
            alike = reports.setdefault((*_place(finding), finding.severity, finding.code), [])
            # Several files may reach one fault. Its own file tells it best.
            alike.insert(0 if finding.file == str(result.path) else len(alike), finding)
        if result.fault:
            faults.append(result.fault)
        coverages.append(result.coverage)
    findings = [finding for alike in reports.values() for finding in _distinct(alike)]
    failing = {_place(finding) for finding in findings if finding.severity == "error"}
    findings = [one for one in findings if one.severity != "warning" or _place(one) not in failing]
    return CheckResult(sorted(findings, key=_place), faults, combined(coverages))


def _distinct(alike: list[Finding]) -> list[Finding]:
    """Return one finding for the place, or one for each way in which callers make it fail."""
    own = [finding for finding in alike if not callers_of(finding.details)]
    if own or alike[0].severity != "error":
        return (own or alike)[:1]
    by_message: dict[str, Finding] = {}
    for finding in alike:
        by_message.setdefault(finding.message, finding)
    return list(by_message.values())


def _place(finding: Finding) -> tuple[str, int, int, int]:
    return finding.file, finding.cell or 0, finding.line, finding.column
