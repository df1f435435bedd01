"""The time and memory of `shapesafe run`, beside the real run's time, extrapolated from few steps.

The script is `cases/gpt.py`. A real step's time is the difference between runs of two lengths.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

SCRIPT = str(Path(__file__).parent / "cases" / "gpt.py")
GPT2 = "--layers 12 --width 768 --heads 12 --context 1024 --vocabulary 50304"
# Each with its steps, the batches in a step, a smaller real run to time, and the target.
CASES = {
    "small": ("--layers 2 --width 64 --heads 2 --context 32 --batch 8", 5000, 1, 200, "10 s"),
    "GPT-2": (f"{GPT2} --batch 12", 600_000, 40, 1, "30 s"),
    "7B": ("--layers 32 --width 4096 --heads 32 --context 2048 --batch 1", 100_000, 1, 0, "2 GiB"),
}


def measure(*words: str) -> tuple[float, float, str]:
    """Return the seconds, the peak GiB of the largest process, and the output."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *words], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(words)} failed:\n{output}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20, output


def real_seconds(model: str, steps: int) -> float:
    """For one batch. A long run is timed on one sequence, and scaled."""
    *words, batch = model.split()
    timed = batch if steps > 1 else "1"
    common = [SCRIPT, *words, timed, "--evaluate-every", "0"]
    short, long = (measure(*common, "--steps", str(n))[0] for n in (steps, 3 * steps))
    return (long - short) / (2 * steps) * int(batch) / int(timed)


def dry_run(*words: str) -> tuple[float, str]:
    """Return the seconds, and a line about the run."""
    seconds, memory, output = measure("-m", "shapesafe", "run", "--output", "json", *words)
    summary = json.loads(output.splitlines()[-1])["summary"]
    steps = f"{summary['steps_run']} of {summary['steps_run'] + summary['steps_skipped']:,} steps"
    return seconds, f"{summary['status']}, {steps} run, {seconds:.1f} s, {memory:.2f} GiB"


def main() -> None:
    for name, (model, steps, accumulate, timed_steps, target) in CASES.items():
        options = [*model.split(), "--steps", str(steps), "--accumulate", str(accumulate)]
        seconds, line = dry_run(SCRIPT, *options)
        line = f"{name}: {line} (target: under {target})"
        if timed_steps:
            real = real_seconds(model, timed_steps) * steps * accumulate
            line += f"; real on this CPU: {real:,.0f} s, {real / seconds:,.0f} times as long"
        print(line, flush=True)
    options = [*CASES["GPT-2"][0].split(), "--steps", "600000"]
    (two, _), (many, line) = (dry_run("--ranks", n, SCRIPT, *options) for n in ("2", "512"))
    print(f"GPT-2 on 512 ranks: {line}; {many / two:.2f} of the time on 2 (target: about 1)")


if __name__ == "__main__":
    main()
