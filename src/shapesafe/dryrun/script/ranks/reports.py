"""Joins the reports of the first and the last rank."""

from dataclasses import replace

from shapesafe.dryrun.script.report import RunReport


def joined(first: RunReport, last: RunReport, rank: int) -> RunReport:
    """The steps are the first rank's, and the memory is that of the one that needs more."""
    seen = {(f.file, f.line, f.code) for f in first.findings}
    added = [f for f in last.findings if (f.file, f.line, f.code) not in seen]
    labelled = [replace(f, details=(*f.details, f"on rank {rank}")) for f in added]
    # A file that one rank never imported is missing from its table, as is one that it ran whole.
    lines = {
        file: sorted(set(numbers) & set(last.lines_not_run.get(file, ())))
        for file, numbers in first.lines_not_run.items()
    }
    peaks = {
        "0": first.peak_memory_bytes,
        **first.rank_memory_bytes,
        str(rank): last.peak_memory_bytes,
    }
    return replace(
        max(first, last, key=lambda report: report.peak_memory_bytes),
        findings=(*first.findings, *labelled),
        steps_run=first.steps_run,
        steps_skipped=first.steps_skipped,
        samples_read=first.samples_read + last.samples_read,
        samples=first.samples + last.samples,
        lines_not_run={file: numbers for file, numbers in lines.items() if numbers},
        rank_memory_bytes=peaks,
    )
