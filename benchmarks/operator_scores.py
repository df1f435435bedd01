"""Check folders that opbench.py generated, and print each score beside its target.

python -m benchmarks.operator_scores FOLDER...
"""

import subprocess
import sys
from pathlib import Path

from benchmarks.opbench import score

TARGETS = (
    ("core", "shapes right", "right", "good", 0.99),
    ("core", "bad lines caught", "caught", "bad", 0.95),
    ("all", "shapes right", "right", "good", 0.90),
    ("all", "dtypes right", "dtype_right", "good", 0.90),
    ("all", "bad lines caught", "caught", "bad", 0.80),
)
MISTAKES = {"wrong": "wrong shapes", "dtype_wrong": "wrong dtypes", "false_error": "false errors"}


def meets_targets(folder: Path) -> bool:
    files = [str(path) for path in sorted(folder.glob("*.py"))]
    command = [sys.executable, "-m", "shapesafe", "check", "--output", "json", *files]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(f"shapesafe check could not run: {done.stderr.strip()}")
    findings = folder / "findings.jsonl"
    findings.write_text(done.stdout)
    print(f"\n{folder}")
    totals = score(folder, findings, worst=10)
    met = []
    for group, label, part, whole, target in TARGETS:
        share = totals[group][part] / totals[group][whole]
        print(f"{group + ' operators, ' + label:36}{share:7.1%}   target {target:.0%}")
        met.append(share >= target)
    for key, label in MISTAKES.items():
        print(f"{label:36}{totals['all'][key]:7}   target 0")
        met.append(totals["all"][key] == 0)
    return all(met)


if __name__ == "__main__":
    verdicts = [meets_targets(Path(folder)) for folder in sys.argv[1:]]
    sys.exit(not verdicts or not all(verdicts))
