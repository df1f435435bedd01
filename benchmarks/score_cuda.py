#!/usr/bin/env python3
"""Score preflight's picture of CUDA against what a real GPU did."""

import argparse
import json
import runpy
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import shapesafe as ss

Row = dict[str, Any]
MODELS = Path(__file__).resolve().parent / "cases/cuda/models.py"


def autocast_of(row: Row) -> torch.dtype | None:
    return getattr(torch, row["autocast"]) if row["autocast"] else None


def judge(row: Row) -> str:
    seen = []

    class Probe(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = nn.Parameter(torch.ones(1))

        def forward(self) -> Tensor:
            value = eval(row["code"], {"torch": torch, "nn": nn, "F": F})
            dtype = str(value.dtype).removeprefix("torch.")
            seen.append([list(value.shape), dtype, value.device.type])
            return self.weight.sum()

    try:
        report = ss.preflight(Probe, device="cuda", autocast=autocast_of(row))
    except ss.PreflightError:
        return "right" if "error" in row else "false_alarm"
    if report.status == "inconclusive":
        return "inconclusive"
    if "error" in row:
        return "missed"
    return "right" if seen[0] == [row["shape"], row["dtype"], row["device"]] else "wrong_type"


def operators(rows: list[Row]) -> dict[str, int]:
    totals = Counter(cases=len(rows), right=0, false_alarm=0)
    for row in rows:
        verdict = judge(row)
        totals[verdict] += 1
        if verdict != "right":
            print(verdict, row["code"], f"autocast={row['autocast']}")
    return totals


def memory(rows: list[Row]) -> dict[str, int]:
    models = runpy.run_path(str(MODELS))
    totals = {"cases": len(rows), "within_5_percent": 0}
    for row in rows:
        report = ss.preflight(
            models[row["model"]],
            *models["inputs"](row["model"], row["batch"]),
            optimizer=ss.AdamW(),
            device="cuda",
            autocast=autocast_of(row),
        )
        ratio = report.peak_memory_bytes / row["peak_bytes"]
        totals["within_5_percent"] += abs(ratio - 1) <= 0.05
        print(f"{row['model']} batch={row['batch']} autocast={row['autocast']}: {ratio:.3f}")
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="operators.jsonl or memory.jsonl")
    rows = [json.loads(line) for line in parser.parse_args().file.read_text().splitlines()]
    warnings.simplefilter("ignore")
    print(json.dumps(memory(rows) if "peak_bytes" in rows[0] else operators(rows)))


if __name__ == "__main__":
    main()
