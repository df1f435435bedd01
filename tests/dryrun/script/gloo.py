"""Runs train.py in a folder on two real gloo processes, and prints whether they both succeeded."""

import multiprocessing
import os
import runpy
import sys

import torch._dynamo  # noqa: F401  (imported once, for both forks)

from tests.machine import LOOPBACK


def rank_of(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    runpy.run_path("train.py", run_name="__main__")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    os.environ.update(GLOO_SOCKET_IFNAME=LOOPBACK, CUDA_VISIBLE_DEVICES="")
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=rank_of, args=[rank]) for rank in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    print("failed" if any(process.exitcode for process in processes) else "passed")
