"""The process in which a script runs. It confines itself before it imports torch."""

import faulthandler
import gc
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from shapesafe.dryrun.script.launch import GRACE_SECONDS, REPORT, STACK
from shapesafe.dryrun.script.options import Job, RunError, RunOptions
from shapesafe.dryrun.script.report import RunReport, encode
from shapesafe.dryrun.script.sandbox.confinement import confine
from shapesafe.spec.errors import UnsupportedTorchError


class _Ending:
    """Writes the one report, from whichever thread gets there first."""

    def __init__(self, job: Job) -> None:
        self._job, self._process = job, os.getpid()
        self._once = threading.Lock()

    def write(self, text: str) -> None:
        if os.getpid() == self._process and self._once.acquire(blocking=False):
            Path(self._job.folder, REPORT).write_text(text, encoding="utf-8")

    def now(self, report: RunReport) -> None:
        self.write(encode(report))
        os._exit(0)


def _end_with_parent() -> None:
    """Standard input is a pipe from the parent. The script gets an empty one."""
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(pipe, 1)
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def run(job: Job) -> None:
    """Confine this process, run the script in it, and write the report."""
    stack = os.open(os.path.join(job.folder, STACK), os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(stack)
    seconds = max(job.deadline - time.time(), 0) + GRACE_SECONDS
    faulthandler.dump_traceback_later(seconds, file=stack)
    sandbox, ending = confine(job), _Ending(job)

    gc.disable()  # torch's import makes no garbage, and a million objects to search.
    try:
        from shapesafe.dryrun.script.driver import ScriptRun
    except UnsupportedTorchError as error:
        ending.write(json.dumps(str(error)))
        return
    script = ScriptRun(job, sandbox)
    gc.freeze()
    gc.enable()
    watchdog = threading.Timer(job.deadline - time.time(), lambda: ending.now(script.out_of_time()))
    watchdog.daemon = True
    watchdog.start()
    try:
        ending.write(encode(script.perform()))
        script.recorder.probe()
    except RunError as error:
        ending.write(json.dumps(str(error)))
    if job.options.scratch is None:  # Otherwise Python's own exit flushes the script's files.
        os._exit(0)


if __name__ == "__main__":
    _end_with_parent()
    _fields = json.loads(sys.argv[1])
    run(Job(**_fields | {"options": RunOptions(**_fields["options"])}))
