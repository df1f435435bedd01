import os
import subprocess
import sys
from pathlib import Path

from tests.machine import LOOPBACK

ON_THE_CPU = {"GLOO_SOCKET_IFNAME": LOOPBACK, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def test_ddp_and_fsdp_match_one_process(tmp_path):
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.optim.two_processes", str(rank), tmp_path / "store"],
            cwd=Path(__file__).parents[2],
            env=os.environ | ON_THE_CPU,
        )
        for rank in range(2)
    ]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
