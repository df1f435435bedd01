"""One dry run of a script, within the process that `launch` has started."""

import builtins
import os
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from importlib.machinery import PathFinder
from types import CodeType
from typing import Final

import torch

from shapesafe.dryrun.checks import all_checks
from shapesafe.dryrun.checks.annotations import Annotations
from shapesafe.dryrun.checks.optimizer_parameters import OptimizerParameters
from shapesafe.dryrun.diagnosis import as_finding, frames_of
from shapesafe.dryrun.environment import Table
from shapesafe.dryrun.fake.devices import CPU, stand_in
from shapesafe.dryrun.gpus import DEFAULT_GPU
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.script.data.loaders import Loaders
from shapesafe.dryrun.script.frameworks import has_training_loop
from shapesafe.dryrun.script.hooks import Hooks
from shapesafe.dryrun.script.loops.activity import ActivityCounter
from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.memory import ScriptMemory
from shapesafe.dryrun.script.options import DEFAULT_SECONDS, Job, RunError
from shapesafe.dryrun.script.patches import cuda, exporting, libraries, parallel, saving, tensors
from shapesafe.dryrun.script.ranks.job import Ranks
from shapesafe.dryrun.script.ranks.peer import Halted
from shapesafe.dryrun.script.recording.recorder import Recorder
from shapesafe.dryrun.script.recording.rewriting import RECORDER
from shapesafe.dryrun.script.report import RunReport
from shapesafe.dryrun.script.sandbox.confinement import Sandbox
from shapesafe.dryrun.script.sandbox.programs import STOOD_IN, is_stood_in
from shapesafe.dryrun.script.source.importer import InstrumentingFinder, compile_instrumented
from shapesafe.dryrun.script.source.instrument import HOOKS
from shapesafe.dryrun.script.source.program import Program
from shapesafe.dryrun.script.target import Target
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.dryrun.script.uncertainty import NOT_WRITTEN
from shapesafe.dryrun.script.verdict import Limits, Verdict
from shapesafe.dryrun.sites import (
    Owner,
    Site,
    blamed_site,
    current_site,
    frame_outside_torch,
    is_housekeeping,
    owner_of,
    stack,
)
from shapesafe.spec.findings import Finding, Severity
from shapesafe.torch_compat import scripts

_SECONDS_FOR_SKIPPED_SAMPLES: Final = 5.0
_ARGUMENT_PARSERS: Final = ("argparse", "optparse", "click", "typer", "fire", "tyro", "absl")
_FILE_TESTS: Final = frozenset(
    {"exists", "isfile", "isdir", "is_file", "is_dir", "getsize", "stat"}
)
_SHAPE_ANNOTATIONS: Final = frozenset({"jaxtyping", "shapesafe"})


class ScriptRun:
    def __init__(self, job: Job, sandbox: Sandbox) -> None:
        options = job.options
        self._job, self._sandbox, self._target = job, sandbox, Target(options)
        has_gpu = options.device == "cuda"
        place = stand_in(torch.device("cuda")) if has_gpu else CPU
        self._session = ScriptSession(place, gpus=options.gpus_per_machine * has_gpu)
        self._session.gpu_model = options.gpu or DEFAULT_GPU
        self._memory = ScriptMemory(self._session, lambda: self._progress, options.gpu is not None)
        self._is_users = cache(self._owns)
        self._is_followed = cache(lambda file: self._is_users(file) or has_training_loop(file))
        self._progress = LoopProgress(
            Program(), self._session, self._is_followed, job.allowance, self._memory
        )
        is_hasty = options.time is None or job.records_calls
        seconds = _SECONDS_FOR_SKIPPED_SAMPLES if is_hasty else (options.time or 0) / 4
        self._loaders = Loaders(self._progress, self._session, seconds)
        overlay = sandbox.files.overlay
        self._ranks = Ranks(job, self._session, self._progress, overlay, self._attempt)
        self.recorder = Recorder(job, self._session)
        self._stack = ExitStack()
        self._findings: list[Finding] = []
        self._checks_annotations = False
        self._default_site = Site(compile("", self._target.path, "exec"), -1)
        # The patches are never undone: the script's threads and exit handlers still need them.
        self._session.patches = self._patches()
        self._stack.enter_context(self._session)

    def perform(self) -> RunReport:
        session = self._session
        warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global")
        checks = [check for check in all_checks(session) if not isinstance(check, Annotations)]
        counter = ActivityCounter(self._progress, session.modules)
        listeners = [*checks, OptimizerParameters(session), counter, *self._memory.listeners]
        self._stack.enter_context(session.listening(*listeners, self._ranks.listener))
        self._install_hooks()
        return self._ranks.report(self._attempt(lambda: self._ranks.run(self._run_target)))

    def _attempt(self, work: Callable[[], object]) -> RunReport:
        session = self._session
        try:
            work()
            self._read_skipped_samples()
        except RunError:
            raise
        except Halted:
            pass
        except BaseException as error:
            sys.setprofile(None)
            self._judge(error)
        else:
            if session.undecided is not None:  # The script caught it.
                self._judge(session.undecided)
        return self._report()

    def out_of_time(self) -> RunReport:
        """Return the report of a run whose budget has ended. The watchdog's thread calls it."""
        if self._loaders.reading is None:
            frame = sys._current_frames()[threading.main_thread().ident or 0]
            seconds = self._job.options.time or DEFAULT_SECONDS
            text = f"the budget of {seconds:g} s ran out here. Raise it with --time"
            problem = Problem(blamed_site(stack(frame)), "inconclusive", text)
            self._add(problem, "warning", self._progress.context())
        return self._report()

    def _patches(self) -> Table:
        session, files = self._session, self._sandbox.files
        gpus = [*cuda.rows(session, session.gpu_model), *parallel.ROWS]
        return {
            "cuda": [cuda.NO_REAL_GPUS, *(gpus if session.gpus else ())],
            "loading": [*saving.rows(session, files), *exporting.ROWS],
            "real operators": [lambda session: scripts.not_faking()],
            "tensors": tensors.ROWS,
            "loaders": self._loaders.rows,
            "ranks": self._ranks.rows(),
            "libraries": libraries.rows(files, self._sandbox.network),
        }

    def _owns(self, file: str) -> bool:
        package = self._target.package_folder
        return owner_of(file) is Owner.USER or (package is not None and file.startswith(package))

    def _install_hooks(self) -> None:
        progress, children = self._progress, self._sandbox.children
        vars(builtins)[HOOKS] = Hooks(progress, self._session)
        vars(builtins)[RECORDER] = self.recorder
        finder = InstrumentingFinder(self._compile, self._is_followed)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
        children.on_start, children.on_refused_write = self._note_child, self._note_refused_write
        self._sandbox.files.on_reading_back = self._note_reading_back
        self._sandbox.files.on_missing = self._note_missing
        self._sandbox.files.may_have_skipped = lambda is_later: (
            any(loop.skips for loop in progress.loops) if is_later else progress.has_skipped
        )

    def _compile(self, text: str | bytes, file: str) -> CodeType:
        program = self._progress.program
        if not self._is_users(file):
            program.frameworks.add(file)
        record = partial(self.recorder.rewrite, text, file) if self._is_users(file) else None
        code = compile_instrumented(text, file, program, record)
        # Watching every call is slow, so it starts only once it can find something.
        if not self._checks_annotations and program.imported_packages(file) & _SHAPE_ANNOTATIONS:
            self._checks_annotations = True
            self._stack.enter_context(self._session.listening(Annotations(self._session)))
        return code

    def _note_child(self, command: object) -> bool:
        """Returns whether the user's own code has started it."""
        is_users = self._is_users(frame_outside_torch().f_code.co_filename)
        if is_users and is_stood_in(command) and (site := current_site()) is not None:
            names = self._progress.program.results_at(site.file, site.line)
            self._progress.uncertainty.add(names, STOOD_IN)
        return is_users

    def _note_reading_back(self) -> None:
        """A log or a folder of checkpoints lacks what the skipped iterations would have added."""
        if is_housekeeping():
            return
        self._ranks.note_reading_back()
        if self._progress.has_skipped and (site := current_site()) is not None:
            names = self._progress.program.results_at(site.file, site.line)
            self._progress.uncertainty.add(names, NOT_WRITTEN)

    def _note_missing(self) -> None:
        if (site := current_site()) is not None:
            names = self._progress.program.results_at(site.file, site.line) & _FILE_TESTS
            self._progress.uncertainty.add(names, NOT_WRITTEN)

    def _note_refused_write(self) -> None:
        text = "this child process was not allowed to write its files, and the run went on without"
        self._session.report(Problem(current_site(), "inconclusive", text))

    def _run_target(self) -> None:
        try:
            self._target.run(self._compile)
        except SystemExit as stop:
            if stop.code in (None, 0):
                return
            packages = (str(frame.f_globals.get("__name__")) for frame, _ in frames_of(stop))
            if (
                next(packages).partition(".")[0] in _ARGUMENT_PARSERS
                and not self._session.operators
            ):
                raise RunError(
                    "the script refused its arguments, as it says above. Give them after its name"
                ) from None
            if isinstance(stop.__context__, Exception) and not self._is_users(
                frames_of(stop)[0][1].file
            ):
                raise stop.__context__ from None  # A launcher has printed it, and given up.
            raise

    def _read_skipped_samples(self) -> None:
        deadline = self._job.deadline - 1
        if self._job.options.time is None or self._job.records_calls:  # Probes need the rest.
            deadline = min(deadline, time.time() + self._loaders.seconds)
        self._progress.failure_context = None, []
        self._loaders.read_skipped(deadline)

    def _judge(self, error: BaseException) -> None:
        if isinstance(error, SyntaxError) and error.filename and self._is_users(error.filename):
            column = error.offset or 1
            text = f"{type(error).__name__}: {error.msg}"
            self._findings.append(
                Finding(error.filename, error.lineno or 1, column, "error", "syntax", text)
            )
            return
        if (shortage := self._memory.explain(error)) is not None:
            self._add(*shortage, [])
            return
        sandbox, progress = self._sandbox, self._progress
        limits = Limits(
            refuses_writes=sandbox.has_kernel_guard,
            network=sandbox.network,
            files=sandbox.files,
            has_lost_files=sandbox.children.may_have_lost_files,
            lacks_ranks=self._ranks.lacks_ranks,
            never_called=progress.uncertainty.never_called(),
            has_skipped=progress.has_skipped,
            has_skipped_magic=self._target.has_skipped_magic,
        )
        if os.environ.get("SHAPESAFE_TRACEBACK"):
            traceback.print_exception(error)
        verdict = Verdict(error, self._session, progress, limits)
        try:
            problem = verdict.problem()
        except Exception as fault:  # It looks into the script's objects, which can do anything.
            text = f"{error!r} ended the run, and judging it raised {fault!r}; please report this"
            problem = Problem(
                blamed_site(site for _, site in frames_of(error)), "inconclusive", text
            )
        if problem.code == "index":
            holder = self._loaders.holder_of_wrong_label(problem.site)
            problem = replace(problem, notes=(*problem.notes, *holder))
        failed, context = progress.failure_context
        if failed is not error and progress.loops:  # A comprehension is not told of an exception.
            failed, context = error, progress.context()
        if (coverage := self._loaders.reading) is not None:
            problem = replace(problem, site=problem.site or coverage.site)
            failed, context = error, ["a batch that the dry run did not train on"]
        if problem.code == "inconclusive" and (overrun := verdict.dependence.overrun()):
            self._add(overrun, "warning", [])
        severity: Severity = "warning" if problem.code == "inconclusive" else "error"
        self._add(problem, severity, context if failed is error else [])

    def _add(self, problem: Problem, severity: Severity, context: list[str]) -> None:
        if context:
            problem = replace(problem, notes=(*problem.notes, f"when: {', '.join(context)}"))
        self._findings.append(as_finding(problem, severity, self._default_site))

    def _in_notebook(self, finding: Finding) -> Finding:
        cell = self._target.cells.get(finding.file)
        return finding if cell is None else replace(finding, file=self._target.path, cell=cell)

    def _report(self) -> RunReport:
        session, progress = self._session, self._progress
        self.recorder.save(self._target.path, self._target.cells)
        reported = [
            as_finding(*pair, self._default_site) for pair in list(session.reported.items())
        ]
        samples_read, samples = self._loaders.samples
        has_gpu = bool(session.gpus)
        return RunReport(
            findings=tuple(map(self._in_notebook, [*reported, *self._findings])),
            steps_run=progress.steps_run,
            steps_skipped=progress.steps_skipped,
            peak_memory_bytes=session.ledger.peak * has_gpu,
            reserved_memory_bytes=session.ledger.allocator.peak * has_gpu,
            memory=self._memory.parts if has_gpu else {},
            samples_read=samples_read,
            samples=samples,
            lines_not_run=progress.program.lines_not_run(),
        )
