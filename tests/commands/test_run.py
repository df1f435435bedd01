"""`shapesafe run` in processes of its own, as users start it."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

import shapesafe as ss
from shapesafe.cli import main


def test_findings_go_to_stdout_and_the_scripts_output_to_stderr(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(
        "import sys, numpy as np, torch\n"
        "np.savetxt('curve.txt', [1, 2])\n"
        "print(sys.argv[1:], np.loadtxt('curve.txt').sum())\n"
        "torch.zeros(1000, device='cuda').view(7)\n"
        "print('never')\n"
    )
    assert main(["run", "--output", "json", "train.py", "--output", "-m", "x"]) == 1
    out, err = capsys.readouterr()
    finding, last = map(json.loads, out.splitlines())
    assert (finding["file"], finding["line"], finding["code"]) == ("train.py", 4, "shape")
    summary = last["summary"]
    assert (summary["status"], summary["lines_not_run"]) == ("failed", {"train.py": [5]})
    assert summary["peak_memory_bytes"] == 4096
    assert "~ ['--output', '-m', 'x'] 3.0" in err
    assert os.listdir(tmp_path) == ["train.py"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "name a script"),
        (["absent.py"], "no such script"),
        (["--time", "0", __file__], "time must be"),
        (["--scratch", ".", __file__], "holds the current folder"),
    ],
)
def test_unusable_options(words, complaint, capsys):
    assert main(["run", *words]) == 2
    assert complaint in capsys.readouterr().err


def test_a_process_that_dies_is_inconclusive_at_its_line(tmp_path):
    (script := tmp_path / "train.py").write_text("import os\n\nos.abort()\n")
    report = ss.dry_run(script)
    assert (report.status, report.findings[0].line) == ("inconclusive", 3)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ctrl_c_leaves_no_process(tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, subprocess\n"
        "child = subprocess.Popen(['sleep', '60'], start_new_session=True)\n"
        "print('started', os.getpid(), child.pid)\n"
        "child.wait()\n"
    )
    command = [sys.executable, "-m", "shapesafe", "run", "train.py"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        started = next(line for line in process.stderr if "started" in line).split()[2:]
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130

    def is_alive(number):
        try:
            with open(f"/proc/{number}/stat") as status:
                return status.read().rpartition(") ")[2][0] != "Z"
        except (FileNotFoundError, ProcessLookupError):
            return False

    deadline = time.monotonic() + 10
    while any(map(is_alive, started)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(started) == 2 and not any(map(is_alive, started))
