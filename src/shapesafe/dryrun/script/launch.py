"""Starts the process that runs a script, relays its output, and leaves nothing of it behind."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any, Final

from shapesafe.dryrun.script.options import DEFAULT_SECONDS, Job, RunError, RunOptions
from shapesafe.dryrun.script.recording.records import RecordedCalls, keep_lines
from shapesafe.dryrun.script.report import RunReport, decode
from shapesafe.spec.findings import Finding

REPORT, STACK = "report.json", "stack.txt"
GRACE_SECONDS: Final = 3.0
_HEADING: Final = "shapesafe: the script's own output is marked with ~. Its numbers are made up.\n"
_FRAME: Final = re.compile(r'File "(.+)", line (\d+) in ')
_ENVIRONMENT: Final = {
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    "MPLBACKEND": "agg",
    # With --allow-network too, no tracker gets a run of made-up numbers.
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_XET": "1",  # It would write weights natively.
    "HYDRA_FULL_ERROR": "1",  # Otherwise Hydra swallows the exception.
}


def dry_run(script: str | os.PathLike[str], *args: object, **options: Any) -> RunReport:
    """Run a training script or a notebook from its first line to its last, computing nothing.

    `args` are the script's own arguments, and `options` those of `shapesafe run`: `device`, `gpus`,
    `ranks`, `gpu_model`, `gpu_memory`, `time`, `scratch` and `allow_network`. To run a module,
    write `dry_run("-m", "package.train")`.
    The script runs in a process of its own, and what it prints goes to `sys.stderr`.

    Raises `ValueError` if the options, or the script's arguments, are unusable.
    """
    words = [os.fspath(script), *map(str, args)]
    if is_module := words[0] == "-m":
        del words[0]
    if not words:
        raise RunError("-m needs the name of a module")
    if (scratch := options.get("scratch")) is not None:
        options["scratch"] = os.fspath(scratch)
    return launch(RunOptions(target=words[0], arguments=words[1:], is_module=is_module, **options))


def launch(
    options: RunOptions, take_calls: Callable[[RecordedCalls], None] | None = None
) -> RunReport:
    """With `take_calls`, the calls of the user's functions are recorded, and given to it.

    It is not called if the run is cut short, as by the end of its budget.
    """
    if not options.is_module and not os.path.isfile(options.target):
        raise RunError(f"no such script: {options.target}")
    seconds = options.time or DEFAULT_SECONDS
    with tempfile.TemporaryDirectory(prefix="shapesafe-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        job = Job(
            options=options,
            folder=str(folder),
            scratch=_scratch(options.scratch or folder / "scratch"),
            deadline=time.time() + seconds,
            records_calls=take_calls is not None,
        )
        status = _run(job, seconds)
        keep_lines(folder)
        if take_calls is not None and (calls := RecordedCalls.read(folder)) is not None:
            take_calls(calls)
        return read_report(job, status)


def read_report(job: Job, status: int | None) -> RunReport:
    """Of a run whose process has ended with this status, or has had to be ended."""
    if not (path := Path(job.folder, REPORT)).exists():
        return _without_report(job, status, job.options.time or DEFAULT_SECONDS)
    fields = json.loads(path.read_text(encoding="utf-8"))
    if isinstance(fields, str):
        raise RunError(fields)
    return decode(fields)


def _scratch(path: str | Path) -> str:
    folder = Path(path).resolve()
    if Path.cwd().resolve().is_relative_to(folder):
        raise RunError(f"the scratch folder {path} holds the current folder; name one of its own")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(f"cannot make the scratch folder {path}: {error.strerror}") from None
    return str(folder)


def _environment(job: Job) -> Mapping[str, str]:
    (temporary := Path(job.folder, "tmp")).mkdir()
    folders = dict.fromkeys(("TMPDIR", "TEMP", "TMP", "JOBLIB_TEMP_FOLDER"), str(temporary))
    return {**os.environ, **_ENVIRONMENT, **folders}


def _run(job: Job, seconds: float) -> int | None:
    """Return the exit status, or None if the process had to be ended."""
    # -P keeps a user's `random.py` or `shapesafe.py` from being imported in our place.
    command = [sys.executable, "-P", "-m", f"{__package__}.main", json.dumps(asdict(job))]
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,  # Its end tells the run that this process has gone.
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=_environment(job),
        start_new_session=True,
    )
    relay = threading.Thread(target=_relay, args=[process.stdout], daemon=True)
    relay.start()
    try:
        return process.wait(seconds + 2 * GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        return None
    finally:
        _end_with_children(process)
        relay.join(GRACE_SECONDS)


def _end_with_children(process: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    if process.stdin is not None:
        process.stdin.close()


def _relay(output: IO[bytes]) -> None:
    heading = _HEADING
    with output:
        for line in output:
            # Of a progress bar that redraws itself, the last state is enough.
            text = line.decode(errors="replace").rstrip("\r\n").rpartition("\r")[2]
            with suppress(OSError, ValueError):
                sys.stderr.write(f"{heading}~ {text}\n")
            heading = ""


def _without_report(job: Job, status: int | None, seconds: float) -> RunReport:
    """The process died, or was stuck in native code. `faulthandler` has said where."""
    stack = Path(job.folder, STACK)
    text = stack.read_text(encoding="utf-8", errors="replace") if stack.exists() else ""
    target = os.path.abspath(job.options.target)
    libraries = (str(Path(__file__).parents[2]), sys.prefix, sys.base_prefix, "<")
    frames = [(file, int(line)) for file, line in _FRAME.findall(text)]
    own = (frame for frame in frames if frame[0] == target or not frame[0].startswith(libraries))
    file, line = next(own, (target, 1))
    if status is None:
        message = (
            f"the budget of {seconds:g} s ran out here, in a native call. Raise it with --time"
        )
    else:
        message = f"the process ended here with status {status}, which may be the dry run's doing"
    return RunReport(findings=(Finding(file, line, 1, "warning", "inconclusive", message),))
