"""Runs scripts in forks of one process that has imported torch, which saves 3 s on each."""

import contextlib
import json
import os
import pickle
import runpy
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from shapesafe.dryrun.script.launch import read_report
from shapesafe.dryrun.script.options import Job, RunOptions
from shapesafe.dryrun.script.recording.records import RecordedCalls, keep_lines

ROOT = Path(__file__).parents[3]


class Forks:
    def __init__(self):
        variables = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "MPLBACKEND": "agg"}
        self._server = subprocess.Popen(
            [sys.executable, "-B", "-m", __spec__.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env=os.environ | variables,
        )
        self.output = ""

    def close(self):
        self._server.communicate()

    def _ask(self, folder, work, task):
        pickle.dump((str(folder), work, task), self._server.stdin)
        self._server.stdin.flush()
        status = int(self._server.stdout.readline())
        self.output = Path(work, "output.txt").read_text(encoding="utf-8", errors="replace")
        return status

    def dry_run(
        self, folder, *words, allowance=None, uses_kernel=True, is_recorded=False, **options
    ):
        """As `shapesafe.dry_run`, from `folder`. An allowance of 0 forces skipping."""
        is_module = words[0] == "-m"
        target, *arguments = words[is_module:]
        options = RunOptions(target=target, arguments=arguments, is_module=is_module, **options)
        with tempfile.TemporaryDirectory() as name:
            work = os.path.realpath(name)
            job = Job(
                options=options,
                folder=work,
                scratch=options.scratch or os.path.join(work, "scratch"),
                deadline=time.time() + (options.time or 120),
                uses_kernel=uses_kernel,
                records_calls=is_recorded,
                **({} if allowance is None else {"allowance": allowance}),
            )
            status = self._ask(folder, work, job)
            if is_recorded:
                with contextlib.chdir(folder):
                    keep_lines(Path(work))
                self.calls = RecordedCalls.read(Path(work))
            return read_report(job, status)

    def real_run(self, folder, script):
        """Return the script's lines in the traceback and the error, or None if it succeeds."""
        with tempfile.TemporaryDirectory() as work:
            self._ask(folder, work, script)
            return json.loads(Path(work, "failure.json").read_text(encoding="utf-8"))


def _for_real(script, work):
    failure = None
    try:
        sys.argv = [script]
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        failure = [frame.lineno for frame in frames if frame.filename == script], repr(error)
    Path(work, "failure.json").write_text(json.dumps(failure), encoding="utf-8")


def _in_fork(folder, work, task):
    from shapesafe.dryrun.script import main

    output = os.open(os.path.join(work, "output.txt"), os.O_WRONLY | os.O_CREAT)
    for source, target in (os.open(os.devnull, os.O_RDONLY), 0), (output, 1), (output, 2):
        os.dup2(source, target)
    os.chdir(folder)
    tempfile.tempdir = os.environ["TMPDIR"] = work
    sys.stdout.reconfigure(write_through=True)
    main.run(task) if isinstance(task, Job) else _for_real(task, work)


def _serve():
    import gc

    import torch._dynamo  # noqa: F401

    import shapesafe.dryrun.script.driver  # noqa: F401

    gc.freeze()
    while sys.stdin.buffer.peek():
        request = pickle.load(sys.stdin.buffer)
        if not (child := os.fork()):
            try:
                _in_fork(*request)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
