"""The command as a real process, with real pipes, terminals and signals."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from shapesafe import __version__
from shapesafe.cli import main
from shapesafe.commands import check
from tests.static.project.sample import BROKEN

pty = pytest.importorskip("pty", reason="Windows has no pseudo-terminals")

SHAPESAFE = [sys.executable, "-m", "shapesafe"]
# The command line, with a checker that takes a while over each file.
SLOWED = """
import signal, sys, time
from shapesafe.cli import main
from shapesafe.static.analysis import Analyzer
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to it
check = Analyzer.check
Analyzer.check = lambda self, source: time.sleep(0.06) or check(self, source)
sys.exit(main())
"""


def start_on_terminal(command, **variables):
    reader, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    process = subprocess.Popen(
        command, stdout=terminal, stderr=terminal, env=env, start_new_session=True
    )
    os.close(terminal)
    return process, reader


def read_to_end(reader):
    """Returns only once every process that holds the terminal has ended."""
    output = b""
    with suppress(OSError):
        while chunk := os.read(reader, 4096):
            output += chunk
    os.close(reader)
    return output.decode()


@pytest.mark.parametrize(
    ("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_colour_on_a_terminal(project, variables, coloured):
    project.write({"model.py": BROKEN})
    process, reader = start_on_terminal([*SHAPESAFE, "check"], **variables)
    assert ("\x1b[" in read_to_end(reader)) == coloured
    assert process.wait() == 1


def test_a_pipe_gets_neither_colour_nor_progress(project):
    project.write({f"m{number}.py": BROKEN for number in range(4)})
    done = subprocess.run([sys.executable, "-c", SLOWED, "check"], capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")
    assert b"\x1b" not in done.stdout
    assert b"\r" not in done.stdout


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_progress_shows_and_ctrl_c_ends_everything_quietly(project, jobs):
    project.write({f"m{number}.py": BROKEN for number in range(400)})
    process, reader = start_on_terminal([sys.executable, "-c", SLOWED, "check", "-j", jobs])
    assert b"of 400 files" in os.read(reader, 4096)
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in read_to_end(reader)
    assert process.wait() == 130


def test_workers_do_not_outlive_a_killed_command(project):
    project.write({f"m{number}.py": BROKEN for number in range(400)})
    process, reader = start_on_terminal([sys.executable, "-c", SLOWED, "check", "-j", "2"])
    os.read(reader, 4096)
    process.kill()
    assert "Traceback" not in read_to_end(reader)
    assert process.wait() == -signal.SIGKILL


@pytest.mark.parametrize("command", [["check"], ["shapes", "model.py"]])
def test_a_closed_pipe_keeps_the_exit_status(project, command):
    project.write({"model.py": BROKEN + "# a long file\n" * 2000})
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*SHAPESAFE, *command], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_an_ascii_terminal_gets_escapes(project):
    project.write({"模型.py": BROKEN.replace("batch", "größe")})
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*SHAPESAFE, "check"], capture_output=True, env=env)
    assert (done.returncode, done.stderr) == (1, b"")
    assert done.stdout.startswith(rb"\u6a21\u578b.py:6:12: error")


def test_check_needs_only_the_standard_library_and_runs_nothing(project):
    project.write({"model.py": f"{BROKEN}open('ran', 'w')\n"})
    program = """
import sys
before = set(sys.modules)
from shapesafe.cli import main
status = main(["check"])
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
print(status, *(loaded - sys.stdlib_module_names))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "1 shapesafe"
    assert not os.path.exists("ran")


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["--version"], 0, f"shapesafe {__version__}"),
        (["--help"], 0, "preflight"),
        (["check", "--help"], 0, "--strict"),
        ([], 2, "COMMAND"),
        (["check", "--output", "xml"], 2, "github"),
        (["check", "--jobs", "0"], 2, "from 1 up"),
        (["preflight", "m.py:build", "--size", "batch"], 2, "as in batch=8"),
    ],
)
def test_usage(capsys, arguments, status, text):
    with pytest.raises(SystemExit) as stopped:
        main(arguments)
    assert stopped.value.code == status
    assert text in "".join(capsys.readouterr())


def test_a_crash_is_status_2(project, monkeypatch):
    monkeypatch.setattr(check, "run", lambda arguments: 1 // 0)
    status, _, err = project.run("check")
    assert status == 2
    assert "internal fault" in err
