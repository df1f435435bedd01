"""`train` against the usual hand-written loop on the MNIST CNN, and its memory over a long run.

Each figure comes from a fresh process, so that `train` pays for its first preflight in full.
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import shapesafe as ss
from examples.mnist_cnn import CNN, load_mnist, loss

BATCH_SIZE = 64
SHORT_RUN = 200


def by_hand(model: CNN, data: tuple[torch.Tensor, ...], epochs: int) -> None:
    loader = DataLoader(TensorDataset(*data), BATCH_SIZE, shuffle=True)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(epochs):
        total = correct = 0.0
        for images, labels in loader:
            optimizer.zero_grad()
            logits = model(images)
            value = F.cross_entropy(logits, labels)
            value.backward()
            optimizer.step()
            total += value.item() * len(labels)
            correct += (logits.argmax(-1) == labels).sum().item()


def with_train(model: CNN, data: tuple[torch.Tensor, ...], epochs: int) -> None:
    ss.train(
        model,
        ss.AdamW(),
        loss=loss,
        data=data,
        epochs=epochs,
        batch_size=BATCH_SIZE,
        progress=False,
    )


def seconds(loop: Callable[..., None], epochs: int, clock: Callable[[], float]) -> float:
    model, data = CNN(10), load_mnist()
    start = clock()
    loop(model, data, epochs)
    return clock() - start


def peak_memory(steps: int) -> int:
    import resource  # Windows has none

    options = {"steps": steps, "batch_size": BATCH_SIZE, "progress": False}
    ss.train(CNN(10), ss.AdamW(), loss=loss, data=load_mnist(), **options)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_fresh_process(function: Callable[..., float], *arguments: object) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter

    rounds = [
        [in_fresh_process(seconds, loop, options.epochs, clock) for loop in (with_train, by_hand)]
        for _ in range(options.rounds)
    ]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    ratios = [pair[0] / pair[1] for pair in rounds]
    print(f"{options.epochs} epochs: train {ours:.2f} s, by hand {theirs:.2f} s")
    print(
        f"  time ratio {statistics.median(ratios):.2f} "
        f"(rounds from {min(ratios):.2f} to {max(ratios):.2f}); target: at most 1"
    )
    short, long = (in_fresh_process(peak_memory, steps) for steps in (SHORT_RUN, 10 * SHORT_RUN))
    print(f"peak memory of {10 * SHORT_RUN} steps over that of {SHORT_RUN}:")
    print(f"  memory ratio {long / short:.3f}; target: flat, at most 1.05")


if __name__ == "__main__":
    main()
