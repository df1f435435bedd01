import os
import subprocess
import sys
from pathlib import Path

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def test_ddp_and_fsdp_match_one_process(tmp_path):
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.optim.two_processes", str(rank), tmp_path / "store"],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK, "OMP_NUM_THREADS": "1"},
        )
        for rank in range(2)
    ]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
