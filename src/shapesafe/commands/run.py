"""`shapesafe run SCRIPT [ARG]...`"""

import argparse
import json
import os
from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import groupby
from pathlib import Path

from shapesafe.commands.reporting import count, exit_status, print_findings, tally
from shapesafe.commands.terminal import say
from shapesafe.dryrun.script.launch import launch
from shapesafe.dryrun.script.options import RunError, RunOptions
from shapesafe.dryrun.script.report import RunReport
from shapesafe.static.project.settings import UsageError

_MOST_FILES, _MOST_RANGES = 6, 12


def run(arguments: argparse.Namespace) -> int:
    try:
        report = launch(options_of(arguments))
    except RunError as error:
        raise UsageError(str(error)) from None
    print_report(report, arguments.output)
    return exit_status(report.findings, arguments.strict)


def options_of(arguments: argparse.Namespace) -> RunOptions:
    is_module = arguments.module is not None
    words = [*(arguments.module or ()), *arguments.script]
    if words[:1] == ["--"]:
        del words[0]
    if not words:
        raise UsageError("name a script, as in: shapesafe run train.py --epochs 3")
    given = {f.name: getattr(arguments, f.name) for f in fields(RunOptions) if f.name in arguments}
    return RunOptions(target=words[0], arguments=words[1:], is_module=is_module, **given)


def print_report(report: RunReport, output: str) -> None:
    here = f"{Path.cwd()}{os.sep}"
    lines = {file.removeprefix(here): numbers for file, numbers in report.lines_not_run.items()}
    report = replace(report, lines_not_run=lines)
    print_findings(report.findings, output)
    if output == "json":
        say(json.dumps({"summary": report.summary()}))
    else:
        say("\n".join(_summary(report)))


def _summary(report: RunReport) -> Iterator[str]:
    decided = [finding for finding in report.findings if finding.code != "inconclusive"]
    steps = f"{count(report.steps_run, 'step')} run, {report.steps_skipped:,} skipped"
    yield f"{report.status.capitalize()}: {tally(decided)}. {steps}."
    if report.peak_memory_bytes:
        parts = ", ".join(f"{name} {_size(size)}" for name, size in report.memory.items() if size)
        peak, reserved = _size(report.peak_memory_bytes), _size(report.reserved_memory_bytes)
        yield f"Peak GPU memory: {peak} ({parts}); {reserved} reserved."
    if any(report.rank_memory_bytes.values()):
        peaks = (f"rank {rank} {_size(size)}" for rank, size in report.rank_memory_bytes.items())
        yield f"By rank: {', '.join(peaks)}."
    if report.status == "passed" and report.samples_read < report.samples:
        yield f"Samples read: {report.samples_read:,} of {report.samples:,}; --time reads more."
    if report.status == "passed":
        for file, lines in list(report.lines_not_run.items())[:_MOST_FILES]:
            yield f"Not run in {file}: {_ranges(lines)}."
        if (more := len(report.lines_not_run) - _MOST_FILES) > 0:
            yield f"Lines of {count(more, 'more file')} did not run; --output json lists them all."


def _size(size: int) -> str:
    power = min(max((size.bit_length() - 1) // 10, 1), 4)
    return f"{size / 1024**power:.1f} {'KMGT'[power - 1]}iB"


def _ranges(lines: list[int]) -> str:
    """Such as "3, 7-9"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(lines), lambda p: p[1] - p[0])]
    words = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(words[:_MOST_RANGES] + ["..."] * (len(words) > _MOST_RANGES))
