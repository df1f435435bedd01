"""The static checker's speed and memory, each against a peer measured in the same run. Linux."""

import argparse
import ast
import compileall
import os
import random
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
RELEASED = "e7e26da"
EDITS = 40
# Beside the random edits, the worst kind: to the classes that most other files use.
SHARED = {"models/vision_transformer.py": "VisionTransformer", "layers/mlp.py": "Mlp"}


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


def released(folder: Path, libraries: Path) -> None:
    """Cold checks in one process, against those of version 0.1, which git has."""
    archive = subprocess.check_output(["git", "archive", RELEASED, "src", "stubs"])
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    compileall.compile_dir(folder / "src", quiet=1)
    paths = {"a 199-line model": (MODEL, 9), "timm": (libraries / "timm", 3)}
    for name, (path, runs) in paths.items():
        ours = [*CHECK, "--no-cache", "--jobs=1", str(path)]
        costs = alternate(ours, ["env", f"PYTHONPATH={folder / 'src'}", *ours], folder, runs)
        compare(f"{name} cold, against version 0.1", costs[0], costs[1], 1.2)


def functions_in(node: ast.AST) -> list[ast.FunctionDef]:
    return [one for one in ast.walk(node) if isinstance(one, ast.FunctionDef)]


def edit_and_check(folder: Path, file: Path, function: ast.FunctionDef) -> Cost:
    """Add a statement to the function, before its last one."""
    last = function.body[-1]
    line = min(node.lineno for node in (last, *getattr(last, "decorator_list", ())))
    lines = file.read_text().split("\n")
    lines.insert(line - 1, " " * last.col_offset + "edited = True")
    file.write_text("\n".join(lines))
    ast.parse(file.read_text())  # a file that does not parse would be checked in no time
    return measure([*CHECK, "timm"], folder)


def after_edits(folder: Path, cold: Cost) -> None:
    draw = random.Random(0)
    files = sorted((folder / "timm").rglob("*.py"))
    files = [file for file in files if functions_in(ast.parse(file.read_text()))]
    costs = {}
    for file in draw.sample(files, EDITS):
        function = draw.choice(functions_in(ast.parse(file.read_text())))
        costs[f"{function.name} in {file.name}"] = edit_and_check(folder, file, function)
    ranked = sorted(costs, key=lambda edit: costs[edit].seconds)
    within = sum(cost.seconds <= cold.seconds / 10 for cost in costs.values())
    print(f"timm after an edit to a random function: {within} of {EDITS} within the target")
    compare("the median edit, against cold", costs[ranked[EDITS // 2]], cold, 1 / 10)
    compare(f"the slowest, to {ranked[-1]}", costs[ranked[-1]], cold, 1 / 10)
    for name, cls in SHARED.items():
        file = folder / "timm" / name
        [node] = [
            one for one in ast.parse(file.read_text()).body if getattr(one, "name", "") == cls
        ]
        again = edit_and_check(folder, file, functions_in(node)[0])
        compare(f"timm after an edit to the constructor of {cls}", again, cold, 1 / 10)


def scale(folder: Path, libraries: Path) -> None:
    shutil.copytree(libraries / "timm", folder / "timm")
    cold, peer = alternate([*CHECK, "timm"], [*MYPY, "timm"], folder, 5)
    compare("timm cold, against cold mypy", cold, peer, 1 / 4)
    measure([*CHECK, "timm"], folder)
    compare("timm unchanged, against cold", measure([*CHECK, "timm"], folder), cold, 1 / 10)
    after_edits(folder, cold)
    models = sorted((libraries / "transformers" / "models").glob("[a-z]*/"))
    trees = {
        "a quarter of transformers' models": models[::4],
        "transformers": [models[0].parents[1]],
    }
    for name, paths in trees.items():
        lines = sum(file.read_bytes().count(b"\n") for path in paths for file in path.rglob("*.py"))
        cost = measure([*CHECK, "--no-cache", *map(str, paths)], folder, watch_memory=True)
        print(f"{name}, {lines:,} lines: {cost}, {lines / cost.seconds:,.0f} lines a second")
        print(f"    {cost.peak_bytes / 2**30:.2f} GiB in all processes, target under 2", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["startup", "plugin", "scale", "released"])
    parser.add_argument("libraries", nargs="?", type=Path, default=Path("build/libraries"))
    arguments = parser.parse_args()
    # pip compiled the peers as it installed them; an editable install may not be.
    compileall.compile_dir(Path(shapesafe.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        if on_libraries := {"scale": scale, "released": released}.get(arguments.benchmark):
            on_libraries(Path(folder), arguments.libraries.resolve())
        else:
            {"startup": startup, "plugin": plugin}[arguments.benchmark](Path(folder))


if __name__ == "__main__":
    main()
