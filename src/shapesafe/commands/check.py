"""`shapesafe check`."""

import atexit
import os
import sys
from argparse import Namespace
from collections import Counter
from dataclasses import replace
from pathlib import Path

from shapesafe.commands.reporting import count, exit_status, print_findings, tally
from shapesafe.commands.terminal import COULD_NOT_RUN, FAILED, PASSED, progress, say
from shapesafe.static.driver.checker import CheckOptions, check_files
from shapesafe.static.project.cache_folder import CACHE_FOLDER
from shapesafe.static.project.coverage import Coverage, LostTrack
from shapesafe.static.project.discovery import discover
from shapesafe.static.project.garbage_collection import keep
from shapesafe.static.project.ignores import without_ignored
from shapesafe.static.project.settings import UsageError, load_settings

_CALLEES_SHOWN = 10
_MOSTLY_KNOWN = 90


def run(arguments: Namespace) -> int:
    paths = arguments.paths
    files = discover([Path(path) for path in paths], arguments.force_exclude)
    if not files and not arguments.force_exclude:
        raise UsageError(
            f"there is no Python file or notebook to check in {', '.join(paths)} "
            "(hidden, excluded and git-ignored ones and virtual environments are left out)"
        )
    if arguments.script_arguments is not None:
        if not os.path.isfile(paths[0]):
            raise UsageError("the arguments after `--` are a script's, so name that script first")
        script = next(iter(discover([Path(paths[0])])))
        if script in files:
            files[script] = replace(files[script], arguments=arguments.script_arguments)
    options = CheckOptions(_cache_folder(arguments), arguments.jobs, arguments.python_executable)
    atexit.register(keep)  # or Python's last collection walks every tree
    with progress() as update:
        outcome = check_files(files, options, update)
    findings = without_ignored(outcome.findings)
    print_findings([*findings, *outcome.faults], arguments.output)

    strict_files = {str(path) for path, settings in files.items() if settings.strict}
    status = max(
        (exit_status([one], arguments.strict or one.file in strict_files) for one in findings),
        default=PASSED,
    )
    if arguments.output == "text":
        summary = f"Found {tally(findings)} in {count(len(files), 'file')}"
        if outcome.faults:
            summary += f", but could not finish {len(outcome.faults)} of them"
        elif status == FAILED and exit_status(findings, strict=False) == PASSED:
            summary += ", and strict makes a warning fail"
        say(f"{summary}.{_share(outcome.coverage)}")
    if arguments.stats and arguments.output == "json":
        print(_describe(outcome.coverage), file=sys.stderr)
    elif arguments.stats:
        say(_describe(outcome.coverage))
    return COULD_NOT_RUN if outcome.faults else status


def _cache_folder(arguments: Namespace) -> Path | None:
    if arguments.no_cache:
        return None
    return Path(arguments.cache_dir or load_settings(Path.cwd()).root / CACHE_FOLDER)


def _share(coverage: Coverage) -> str:
    if not coverage.total:
        return " No tensor expression was reached."
    percent = 100 * coverage.known // coverage.total  # so that 100% means all
    advice = "; --stats says where track was lost" if percent < _MOSTLY_KNOWN else ""
    return f" {percent}% of shapes are known{advice}."


def _describe(coverage: Coverage) -> str:
    if not coverage.total:
        return "Annotate a function's tensor arguments to have it checked."
    lines = [_describe_loss(loss) for loss in coverage.losses]
    lines.append(
        f"Known shapes: {coverage.known:,} of {count(coverage.total, 'tensor expression')} "
        f"({coverage.known / coverage.total:.1%})."
    )
    if callees := Counter(loss.callee for loss in coverage.losses if loss.callee):
        ranked = sorted(callees.items(), key=lambda item: (-item[1], item[0]))
        lines.append("Calls that most often lose track:")
        lines += [f"{times:7,}  {name}" for name, times in ranked[:_CALLEES_SHOWN]]
    return "\n".join(lines)


def _describe_loss(loss: LostTrack) -> str:
    cell = "" if loss.cell is None else f":cell {loss.cell}"
    return f"{loss.file.removeprefix(f'{Path.cwd()}{os.sep}')}{cell}:{loss.line}: {loss.reason}"
