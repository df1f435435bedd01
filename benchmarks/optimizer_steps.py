"""`run_step` with AdamW, checks included, against the hand-written loop with torch's default."""

import copy
import runpy
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import shapesafe as ss

DIGITS = Path(__file__).parents[1] / "examples" / "digits.py"
BATCH_SIZE = 64  # as in the demo
ROUNDS = 41


def compare(
    ours: Callable[[], object], theirs: Callable[[], object], calls: int
) -> tuple[float, float]:
    """The median seconds per call of each. Rounds alternate, so that both meet the same load."""
    times: tuple[list[float], list[float]] = [], []
    for _ in range(ROUNDS + 1):
        for step, found in zip((ours, theirs), times, strict=True):
            start = time.perf_counter()
            for _ in range(calls):
                step()
            found.append((time.perf_counter() - start) / calls)
    return statistics.median(times[0][1:]), statistics.median(times[1][1:])


def whole_steps(model: nn.Module, x: Tensor, y: Tensor, calls: int) -> tuple[float, float]:
    twin = copy.deepcopy(model)
    state, optimizer = ss.init_optimizer(ss.AdamW(), model), torch.optim.AdamW(twin.parameters())

    def by_hand() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(F.cross_entropy(twin(x), y))
        optimizer.step()

    return compare(lambda: ss.run_step(model, state, F.cross_entropy(model(x), y)), by_hand, calls)


def updates(model: nn.Module, calls: int) -> tuple[float, float]:
    twin = copy.deepcopy(model)
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        ours.grad = torch.randn_like(ours)
        theirs.grad = ours.grad.clone()
    state, optimizer = ss.init_optimizer(ss.AdamW(), model), torch.optim.AdamW(twin.parameters())
    return compare(state.step, optimizer.step, calls)


def report(what: str, times: tuple[float, float], target: float) -> None:
    ours, theirs = times
    verdict = "met" if theirs / ours >= target else "MISSED"
    print(
        f"{what}: {ours * 1e3:.3f} ms against {theirs * 1e3:.3f} ms by hand, "
        f"{theirs / ours:.2f} times as fast (target {target}: {verdict})"
    )


def main() -> None:
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    digits = runpy.run_path(str(DIGITS))
    x, y = (tensor[:BATCH_SIZE] for tensor in digits["load"]())
    report("whole step, the demo's classifier", whole_steps(digits["build"](), x, y, 50), target=1)
    large = nn.Sequential(*(nn.Linear(1000, 1000) for _ in range(10)))
    report("update alone, 10 million parameters", updates(large, 2), target=2)


if __name__ == "__main__":
    main()
