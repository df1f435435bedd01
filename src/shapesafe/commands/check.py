"""`shapesafe check`."""

import atexit
import sys
from argparse import Namespace
from pathlib import Path

from shapesafe.commands.reporting import count, exit_status, print_findings, tally
from shapesafe.commands.terminal import COULD_NOT_RUN, FAILED, PASSED, progress, say
from shapesafe.static.driver.checker import Options, check_files
from shapesafe.static.driver.results import Coverage
from shapesafe.static.project.discovery import discover
from shapesafe.static.project.garbage_collection import keep
from shapesafe.static.project.ignores import without_ignored
from shapesafe.static.project.settings import UsageError, load_settings

_LOSSES_SHOWN = 10


def run(arguments: Namespace) -> int:
    files = discover([Path(path) for path in arguments.paths], arguments.force_exclude)
    if not files and not arguments.force_exclude:
        raise UsageError(
            f"there is no Python file or notebook to check in {', '.join(arguments.paths)} "
            "(hidden, excluded and git-ignored ones and virtual environments are left out)"
        )
    options = Options(_cache_folder(arguments), arguments.jobs, arguments.python_executable)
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
        say(f"{summary}.")
    if arguments.stats and arguments.output == "json":
        print(_describe(outcome.coverage), file=sys.stderr)
    elif arguments.stats:
        say(_describe(outcome.coverage))
    return COULD_NOT_RUN if outcome.faults else status


def _cache_folder(arguments: Namespace) -> Path | None:
    if arguments.no_cache:
        return None
    return Path(arguments.cache_dir or load_settings(Path.cwd()).root / ".shapesafe_cache")


def _describe(coverage: Coverage) -> str:
    if not coverage.total:
        return "No tensor expressions were reached. Annotate a function's tensor arguments."
    lines = [
        f"Known shapes: {coverage.known:,} of {count(coverage.total, 'tensor expression')} "
        f"({coverage.known / coverage.total:.1%})."
    ]
    if coverage.lost_in:
        losses = sorted(coverage.lost_in.items(), key=lambda loss: (-loss[1], loss[0]))
        lines.append("Calls that most often lose track:")
        lines += [f"{times:7,}  {name}" for name, times in losses[:_LOSSES_SHOWN]]
    return "\n".join(lines)
