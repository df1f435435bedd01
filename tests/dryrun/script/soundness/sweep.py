"""Dry-runs generated scripts with skipping forced on, and holds each verdict against real torch."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.dryrun.script.forking import Forks
from tests.dryrun.script.soundness.scripts import generate


def judge(forks, seed):
    """Return the outcome, and the dry run's report."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(generate(seed), encoding="utf-8")
        report = forks.dry_run(folder, "train.py", allowance=0, time=60)
        failure = forks.real_run(folder, "train.py")
    errors = [finding for finding in report.findings if finding.severity == "error"]
    if failure is None:
        return ("FALSE ERROR" if errors else f"correct, {report.status}"), report
    if errors:
        return ("mistake found" if errors[0].line in failure[0] else "FALSE ERROR"), report
    return f"mistake {'missed' if report.status == 'passed' else 'inconclusive'}", report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--scripts", type=int, default=2000)
    parser.add_argument("--verbose", action="store_true", help="list the inconclusive ones too")
    args = parser.parse_args()
    forks, outcomes = Forks(), Counter()
    for seed in range(args.first, args.first + args.scripts):
        outcome, report = judge(forks, seed)
        outcomes[outcome] += 1
        outcomes["skipped some steps"] += report.steps_skipped > 0
        is_plain = outcome in ("correct, passed", "mistake found")
        if outcome == "FALSE ERROR" or (args.verbose and not is_plain):
            print(seed, outcome, *(f"{f.line}: {f.message}" for f in report.findings), flush=True)
    forks.close()
    print(dict(sorted(outcomes.items())))
    return bool(outcomes["FALSE ERROR"])


if __name__ == "__main__":
    sys.exit(main())
