"""Devices, mixed dtypes and autocast, against what a GPU was recorded to do."""

import json
from collections import Counter, defaultdict
from pathlib import Path

from tests.static.operators.oracle import HEADER, findings_of

RECORDINGS = Path(__file__).parents[3] / "benchmarks" / "cases" / "cuda" / "operators.jsonl"


def test_no_claim_contradicts_the_gpu(tmp_path):
    rows = [json.loads(line) for line in RECORDINGS.read_text().splitlines()]
    lines, by_line = HEADER.splitlines(), {}
    for number, row in enumerate(rows):
        mode = f"with torch.autocast('cuda', torch.{row['autocast']}): " if row["autocast"] else ""
        lines += [f"def case_{number}() -> None:", f"    {mode}reveal_type({row['code']})"]
        by_line[len(lines)] = row
    findings = defaultdict(list)
    for finding in findings_of("\n".join(lines), tmp_path):
        findings[finding.line].append(finding)

    wrong, caught = [], Counter()
    for line, row in by_line.items():
        errors = [f.message for f in findings[line] if f.severity == "error"]
        if "error" in row:
            caught[row["varies"], bool(errors)] += 1
            continue
        wrong += [(row["code"], row["autocast"], message) for message in errors]
        for claim in (f.revealed for f in findings[line] if f.revealed):
            truth = (tuple(row["shape"]), row["dtype"], row["device"])
            claimed = (
                None if None in (claim.shape or ()) else claim.shape,
                claim.dtype,
                claim.device,
            )
            if any(part not in (None, real) for part, real in zip(claimed, truth, strict=True)):
                wrong.append((row["code"], row["autocast"], claimed, truth))
    assert wrong == []
    for kind in ("device", "dtype"):
        assert caught[kind, True] > 3 * caught[kind, False]
