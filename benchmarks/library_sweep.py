"""Check whole published libraries: no crash, no false alarm, and how much is known."""

import argparse
import sys
from pathlib import Path

from shapesafe.static.driver.checker import CheckOptions, check_files
from shapesafe.static.project.settings import ProjectSettings

LIBRARIES = ("timm", "torchvision", "transformer_lens", "transformers")
# tests/static/test_libraries.py runs each of these on real torch, and sees it fail.
REAL_FAULTS = {("timm/models/mobilevit.py", 377)}


def sweep(folder: Path, library: str, step: int = 1) -> tuple[list[str], str]:
    """The crashes and false alarms in every `step`th file, and a summary."""
    paths = sorted((folder / library).rglob("*.py"))[::step]
    outcome = check_files(dict.fromkeys(paths, ProjectSettings(folder)), CheckOptions())
    findings = [finding for finding in outcome.findings if finding.severity != "note"]
    alarms = [
        finding
        for finding in findings
        if (Path(finding.file).relative_to(folder).as_posix(), finding.line) not in REAL_FAULTS
    ]
    known, total = outcome.coverage.known, outcome.coverage.total
    summary = (
        f"{library}: {len(paths)} files, {len(outcome.faults)} crashes (target 0), "
        f"{len(alarms)} false alarms (target 0), {len(findings) - len(alarms)} real faults; "
        f"{known:,} of {total:,} tensor expressions are known ({known / max(total, 1):.1%})"
    )
    return [str(finding) for finding in (*outcome.faults, *alarms)], summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the libraries are installed")
    parser.add_argument("--library", choices=LIBRARIES, action="append")
    args = parser.parse_args()
    failed = False
    for library in args.library or LIBRARIES:
        problems, summary = sweep(args.folder.resolve(), library)
        print(*problems, summary, sep="\n", flush=True)
        failed = failed or bool(problems)
    sys.exit(failed)


if __name__ == "__main__":
    main()
