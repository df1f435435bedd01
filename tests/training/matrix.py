"""`train` against a hand-written loop, on generated cases.

A case is a kind of data, with workers, accumulation, processes, wrappers and resumes.
`python -m tests.training.matrix --help` runs many; the tests run a sample.
"""

import argparse
import contextlib
import copy
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import distributed, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader

import shapesafe as ss
from tests.machine import LOOPBACK, let_fsdp_run_on_the_cpu
from tests.training import matrix_data
from tests.training.matrix_data import KINDS, X, Y
from tests.training.models import on, plain_model

WRAPPERS = ["none", "none", "ddp", "static", "one ddp", "two ddp", "fsdp", "fsdp ignoring", "zero"]
SAMPLE_OF_TWO = range(1, len(KINDS), 3)
START_METHOD = "fork" if "fork" in multiprocessing.get_all_start_methods() else "spawn"


@dataclass(frozen=True)
class Case:
    seed: int
    ranks: int
    kind: str
    count: int
    size: int
    workers: int
    persistent: bool
    start_method: str
    accumulate: int
    epochs: int
    wrapper: str
    clip_norm: float | None
    validation: str
    every: int | None
    save_every: int | None
    cuts: tuple
    """How and at which step each earlier try of the run ends."""
    preflight: bool


def generate(seed, ranks, spawns=False):
    draw = random.Random(f"{seed}/{ranks}")
    steps = sorted(draw.sample(range(1, 10), draw.choice([0, 1, 1, 2, 3])))
    return Case(
        seed=seed,
        ranks=ranks,
        kind=list(KINDS)[seed % len(KINDS)],
        count=draw.randint(14, 26),
        size=draw.randint(2, 8),
        workers=draw.choice([0, 0, 0, 1, 2]),
        persistent=draw.random() < 0.5,
        start_method="spawn" if draw.random() < 0.01 and spawns else START_METHOD,
        accumulate=draw.choice([1, 1, 2, 3]),
        epochs=draw.randint(1, 3),
        wrapper=draw.choice(WRAPPERS) if ranks > 1 else "none",
        clip_norm=draw.choice([None, 0.5]),
        validation=draw.choice(["none", "own", "shared"]),
        every=draw.choice([None, None, 1, 3]),
        save_every=draw.choice([None, None, 1, 2]),
        cuts=tuple((draw.choice(["crash", "limit", "signal"]), step) for step in steps),
        preflight=draw.random() < 0.15,
    )


def schedule(step):
    return 1 / (1 + step / 10)


def by_hand(case):
    """One process, which joins all the examples of a step into one batch."""
    model = plain_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)
    kinds = [KINDS[case.kind](case, rank) for rank in range(case.ranks)]
    kinds = kinds if kinds[0].is_own else kinds[:1]
    for each in (each for kind in kinds for each in kind.takes_epoch):
        if isinstance(each.epoch, torch.Tensor):
            each.epoch.share_memory_()  # for persistent workers
    losses = []
    for epoch in range(case.epochs):
        passes = [one_pass(case, kind, rank, epoch) for rank, kind in enumerate(kinds)]
        total = count = 0
        for first in range(0, max(map(len, passes)), case.accumulate):
            step = [batch for each in passes for batch in each[first : first + case.accumulate]]
            x, y = (torch.cat(column) for column in zip(*step, strict=True))
            optimizer.zero_grad()
            loss = F.mse_loss(model(x), y)
            loss.backward()
            if case.clip_norm:
                nn.utils.clip_grad_norm_(model.parameters(), case.clip_norm)
            optimizer.step()
            scheduler.step()
            total, count = total + loss.item() * len(x), count + len(x)
        losses.append(total / count)
    return model, losses


def one_pass(case, kind, rank, epoch):
    matrix_data.process["rank"] = rank
    for each in kind.takes_epoch:
        each.set_epoch(epoch)
    data = shuffle_of_train(case, epoch) if case.kind == "tensors" else kind.data
    return [
        copy.deepcopy(kind.unpack(*b) if isinstance(b, list | tuple) else kind.unpack(b))
        for b in data
    ]


def shuffle_of_train(case, epoch):
    """The order is `train`'s to choose, so it comes from its seed."""
    from shapesafe.training.data.randomness import derive_seed

    generator = torch.Generator().manual_seed(derive_seed(0, "order", epoch))
    return matrix_data.batches(case, torch.randperm(case.count, generator=generator).tolist())


def wrapped(case, rank):
    """The model as the script has it, and the optimizer."""
    from torch.distributed.fsdp import fully_shard

    model, options = plain_model(), ss.SGD(lr=0.05, momentum=0.9)
    if rank and not case.wrapper.startswith("fsdp"):
        model = plain_model(seed=rank)
    match case.wrapper:
        case "ddp" | "static":
            model = DDP(model, static_graph=case.wrapper == "static")
        case "one ddp":
            model[0] = DDP(model[0])
        case "two ddp":
            model[0], model[2] = DDP(model[0]), DDP(model[2])
        case "fsdp ignoring" if "ignored_params" in (fully_shard.__doc__ or ""):
            fully_shard(model, mesh=cpu_mesh(), ignored_params={model[2].bias})
        case "fsdp" | "fsdp ignoring":
            fully_shard(model[0], mesh=cpu_mesh())
            fully_shard(model, mesh=cpu_mesh())
        case "zero":
            from torch.distributed.optim import ZeroRedundancyOptimizer as Zero

            zero = Zero(model.parameters(), torch.optim.SGD, lr=0.05, momentum=0.9)
            return model, ss.adopt(zero, model)
    return model, options


def cpu_mesh():
    return distributed.DeviceMesh.from_group(distributed.group.WORLD, "cpu")


class Crash(BaseException):
    pass


def with_train(case, rank, path, how=None, step=None):
    matrix_data.process["rank"] = rank
    kind = KINDS[case.kind](case, rank)
    validation = None if case.validation == "none" else (X[50:], Y[50:])
    if case.validation == "shared" and kind.dataset is not None:
        validation = DataLoader(kind.dataset, 5)
    if "batch_dim" in kind.options:
        validation = None

    def loss(model, *batch):
        is_plain = len(batch) == 2 and batch[0].ndim == 2
        x, y = batch if is_plain else kind.unpack(*batch)
        return F.mse_loss(model(x), y)

    def cut(run):
        if run.step == step and how == "crash":
            raise Crash
        if run.step == step and how == "signal" and rank == case.ranks - 1 and not sent:
            sent.append(signal.raise_signal(signal.SIGINT))

    sent = []
    return ss.train(
        *wrapped(case, rank),
        loss=loss,
        data=kind.data,
        validation=validation,
        epochs=case.epochs,
        steps=step if how == "limit" else None,
        accumulate=case.accumulate,
        clip_norm=case.clip_norm,
        schedule=schedule,
        every=case.every,
        save_every=case.save_every,
        callbacks=[on(batch_end=cut)],
        checkpoint=path,
        preflight=case.preflight,
        progress=False,
        **kind.options,
    )


def check(case, folder, rank=0):
    path = Path(folder) / f"{case.seed} of {case.ranks}"
    with warnings.catch_warnings(action="ignore"):
        for how, step in case.cuts:
            with contextlib.suppress(Crash, KeyboardInterrupt):
                with_train(case, rank, path, how, step)
        assert_follows(with_train(case, rank, path), case)


def assert_follows(run, case):
    expected, losses = by_hand(case)
    state = run.model.state_dict().values()
    weights = [each.full_tensor() if hasattr(each, "full_tensor") else each for each in state]
    close = {"rtol": 1e-4, "atol": 2e-5}
    torch.testing.assert_close(weights, list(expected.state_dict().values()), **close)
    # Until a process's own data differs from the others', it counts once in the means.
    if case.every is None and case.kind != "own_list_alike_at_first":
        torch.testing.assert_close(run.history["loss"], losses, **close)


def failures(seeds, ranks, folder, rank=0, spawns=False):
    for seed in seeds:
        case = generate(seed, ranks, spawns)
        try:
            check(case, folder, rank)
        except Exception:
            yield f"{case}\n{traceback.format_exc(limit=-6)}"


def run_rank(options):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    if options.ranks[0] > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
        let_fsdp_run_on_the_cpu()
        store = (Path(options.folder) / "store").as_uri()
        distributed.init_process_group(
            "gloo", store, rank=options.rank, world_size=options.ranks[0]
        )
    seeds = range(options.first, options.first + options.cases)
    count = 0
    for failure in failures(seeds, options.ranks[0], options.folder, options.rank, options.spawn):
        count += 1
        print(f"rank {options.rank}: {failure}", flush=True)
    if not options.rank:
        print(f"{options.ranks[0]} processes: {count} of {len(seeds)} cases failed", flush=True)
    os._exit(count > 0)  # FSDP2's mesh keeps gloo's threads alive, which may abort Python's exit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=480, help="for each number of processes")
    parser.add_argument("--first", type=int, default=1000, help="the first case's seed")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--spawn", action="store_true", help="spawn the workers of 1 case in 100")
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank is not None:
        run_rank(options)
    statuses = []
    for ranks in options.ranks:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--folder", folder]
            processes = [
                subprocess.Popen([*command, "--ranks", str(ranks), "--rank", str(rank)])
                for rank in range(ranks)
            ]
            statuses += [process.wait() for process in processes]
    sys.exit(any(statuses))


if __name__ == "__main__":
    main()
