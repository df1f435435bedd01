"""The static checker's speed and memory, each against a peer measured in the same run. Linux."""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import shapesafe

MODEL = Path(__file__).parent / "cases" / "translator.py"
CHECK = [sys.executable, "-m", "shapesafe", "check"]
MYPY = [sys.executable, "-m", "mypy"]
# Edited in turn: a model, one that other models build on, and a layer that nearly all use.
EDITS = ("models/convnext.py", "models/vision_transformer.py", "layers/mlp.py")


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int = 0

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} s of CPU)"


def measure(command: Sequence[str], folder: Path, watch_memory: bool = False) -> Cost:
    """Run a checker to its end. Memory is the largest sum over it and its workers."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        peak = 0
        while not (ended := os.wait4(process.pid, os.WNOHANG if watch_memory else 0))[0]:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        _, status, usage = ended
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in (0, 1):
            output.seek(0)
            sys.exit(f"{' '.join(command)} could not run:\n{output.read().decode()[-2000:]}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss * 1024))


def resident_bytes(pid: int) -> int:
    with suppress(OSError):  # it has just ended
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return pages * os.sysconf("SC_PAGE_SIZE") + sum(map(resident_bytes, map(int, children)))
    return 0


def compare(what: str, ours: Cost, peer: Cost, target: float) -> None:
    ratio, cpu_ratio = ours.seconds / peer.seconds, ours.cpu_seconds / peer.cpu_seconds
    print(f"{what}: {ours} against {peer}")
    print(f"    ratio {ratio:.3f} (CPU {cpu_ratio:.3f}), target at most {target:.2f}", flush=True)


def alternate(ours: Sequence[str], peer: Sequence[str], folder: Path, runs: int) -> list[Cost]:
    """The median cost of each command, each run with no cache from an earlier one."""
    costs: tuple[list[Cost], list[Cost]] = [], []
    for _ in range(runs):
        for command, samples in zip((ours, peer), costs, strict=True):
            for cache in folder.glob(".*_cache"):
                shutil.rmtree(cache)
            samples.append(measure(command, folder))
    return [
        Cost(median(cost.seconds for cost in samples), median(cost.cpu_seconds for cost in samples))
        for samples in costs
    ]


def startup(folder: Path) -> None:
    shutil.copy(MODEL, folder)
    ours, peer = alternate([*CHECK, MODEL.name], [sys.executable, "-c", "import torch"], folder, 9)
    lines = len(MODEL.read_text().splitlines())
    compare(f"check on a {lines}-line model, against `import torch`", ours, peer, 1 / 3)


def plugin(folder: Path) -> None:
    shutil.copy(MODEL, folder)
    (folder / "with.ini").write_text("[mypy]\nplugins = shapesafe.mypy\n")
    (folder / "without.ini").write_text("[mypy]\n")
    mypy = [*MYPY, MODEL.name, "--config-file"]
    ours, peer = alternate([*mypy, "with.ini"], [*mypy, "without.ini"], folder, 3)
    compare("cold mypy with the plugin, against without", ours, peer, 1.1)


def scale(folder: Path, libraries: Path) -> None:
    shutil.copytree(libraries / "timm", folder / "timm")
    cold, peer = alternate([*CHECK, "timm"], [*MYPY, "timm"], folder, 1)
    compare("timm cold, against cold mypy", cold, peer, 1 / 4)
    measure([*CHECK, "timm"], folder)
    compare("timm unchanged, against cold", measure([*CHECK, "timm"], folder), cold, 1 / 10)
    for name in EDITS:
        with (folder / "timm" / name).open("a") as file:
            file.write("\nEDITED = True\n")
        again = measure([*CHECK, "timm"], folder)
        compare(f"timm after an edit to {name}, against cold", again, cold, 1 / 10)
    for name in ("torchvision", "timm", "transformers"):
        library = libraries / name
        lines = sum(file.read_bytes().count(b"\n") for file in library.rglob("*.py"))
        cost = measure([*CHECK, str(library)], folder, watch_memory=True)
        print(f"{name}, {lines:,} lines: {cost}, {lines / cost.seconds:,.0f} lines a second")
        print(f"    {cost.peak_bytes / 2**30:.2f} GiB in all processes, target under 2", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["startup", "plugin", "scale"])
    parser.add_argument("libraries", nargs="?", type=Path, default=Path("build/libraries"))
    arguments = parser.parse_args()
    # pip compiled the peers as it installed them; an editable install may not be.
    compileall.compile_dir(Path(shapesafe.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        if arguments.benchmark == "scale":
            scale(Path(folder), arguments.libraries.resolve())
        else:
            {"startup": startup, "plugin": plugin}[arguments.benchmark](Path(folder))


if __name__ == "__main__":
    main()
