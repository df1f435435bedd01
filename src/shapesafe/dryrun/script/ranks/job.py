"""Starts the ranks, as torchrun or `mp.spawn` would, and joins their reports."""

import copy
import os
import sys
import threading
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.process import BaseProcess
from typing import Any, Final

import torch
from torch import distributed

from shapesafe.dryrun.environment import Patch, Row, entered
from shapesafe.dryrun.fake.devices import stand_in
from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.options import Job
from shapesafe.dryrun.script.ranks import sharding
from shapesafe.dryrun.script.ranks.collectives import Collectives
from shapesafe.dryrun.script.ranks.ddp import DataParallel
from shapesafe.dryrun.script.ranks.doubts import Decisions
from shapesafe.dryrun.script.ranks.functional import FunctionalCollectives
from shapesafe.dryrun.script.ranks.groups import Groups
from shapesafe.dryrun.script.ranks.lockstep import Lockstep
from shapesafe.dryrun.script.ranks.objects import NOT_RUN, ObjectCollectives
from shapesafe.dryrun.script.ranks.peer import Halted, Peer
from shapesafe.dryrun.script.ranks.reports import joined
from shapesafe.dryrun.script.report import RunReport
from shapesafe.dryrun.script.sandbox.overlay import Overlay
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.dryrun.sites import Site, current_site, frame_outside_torch
from shapesafe.spec.findings import Finding
from shapesafe.torch_compat import ranks as internals

_PORT: Final = "29500"
Attempt = Callable[[Callable[[], object]], RunReport]


class Ranks:
    """This process is the first rank, and a fork of it is the last."""

    def __init__(
        self,
        job: Job,
        session: ScriptSession,
        progress: LoopProgress,
        overlay: Overlay,
        attempt: Attempt,
    ) -> None:
        """`attempt` runs a function, judges what it raises, and reports."""
        self._job, self._session, self._progress, self._overlay = job, session, progress, overlay
        self._attempt = attempt
        self._groups, self._decisions = Groups(session), Decisions()
        self._groups.on_first_start, self._patches = self._allow_sharding, ExitStack()
        self._peers: dict[Peer, int] = {}
        self._process_site: Site | None = None
        self.listener = DataParallel(self._groups, self._decisions)
        progress.on_decision = self._decisions.add if job.options.ranks else None

    def rows(self) -> list[Row]:
        if not distributed.is_available():
            return []
        functions = self._groups.replacements()
        for source in Collectives(self._groups), ObjectCollectives(self._groups, self._progress):
            functions |= {name: getattr(source, name) for name in dir(source) if name[0] != "_"}
        spawners = torch.multiprocessing, sys.modules["torch.multiprocessing.spawn"]
        return [
            lambda session: entered(
                {"": [Patch.to(*r) for r in internals.holders_of(functions)]}, session
            ),
            *(
                Patch.to(m, name, self._spawn)
                for m in spawners
                for name in ("spawn", "start_processes")
            ),
            Patch(BaseProcess, "start", self._starting),
            *self.listener.rows(),
            *sharding.early_rows(lambda: self.lacks_ranks),
        ]

    def _allow_sharding(self) -> None:
        rows = sharding.rows(self._session, FunctionalCollectives(Collectives(self._groups)))
        self._patches.enter_context(entered({"sharding": rows}, self._session))

    def run(self, script: Callable[[], None]) -> None:
        if (size := self._job.options.ranks) is None:
            script()
        else:
            self._start(size, lambda rank: self._as_torchrun(script, rank, size))
        if self._process_site and not self._groups.was_started and self._mentions_a_group():
            text = "processes that the script starts itself are not followed; those of mp.spawn are"
            self._session.report(Problem(self._process_site, "inconclusive", text))

    def report(self, own: RunReport) -> RunReport:
        """With what the last rank found. It waits for that."""
        for peer, rank in self._peers.items():
            if (other := peer.report()) is None:
                text = f"the process of rank {rank} died, which may be the dry run's doing"
                finding = Finding(self._job.options.target, 1, 1, "warning", "inconclusive", text)
                own = replace(own, findings=(*own.findings, finding))
            else:
                own = joined(own, other, rank)
        return own

    @property
    def lacks_ranks(self) -> bool:
        """Whether some ranks of the job did not run."""
        return any(rank > 1 for rank in self._peers.values()) or (
            self._groups.lockstep is not None and self._groups.lockstep.size > 2
        )

    def note_reading_back(self) -> None:
        """A folder lacks the files of the ranks that did not run."""
        if self.lacks_ranks and (site := current_site()) is not None:
            names = self._progress.program.results_at(site.file, site.line)
            self._progress.uncertainty.add(names, NOT_RUN)

    def _as_torchrun(self, script: Callable[[], None], rank: int, size: int) -> None:
        local = min(size, self._job.options.gpus_per_machine)
        variables = {
            "RANK": rank,
            "ROLE_RANK": rank,
            "LOCAL_RANK": rank % local,
            "GROUP_RANK": rank // local,
            "WORLD_SIZE": size,
            "ROLE_WORLD_SIZE": size,
            "LOCAL_WORLD_SIZE": local,
            "GROUP_WORLD_SIZE": -(-size // local),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": _PORT,
            "TORCHELASTIC_RUN_ID": "none",
            "TORCHELASTIC_RESTART_COUNT": 0,
            "TORCHELASTIC_MAX_RESTARTS": 0,
        }
        os.environ.update({name: str(value) for name, value in variables.items()})
        script()

    def _spawn(
        self,
        fn: Callable[..., object],
        args: Any = (),
        nprocs: int = 1,
        join: bool = True,
        *_: Any,
        **options: Any,
    ) -> None:
        if not join or self._groups.lockstep is not None or self._job.options.ranks:
            raise Undecidable("mp.spawn is followed only with join=True, and without --ranks")
        self._progress.on_decision = self._decisions.add
        variables, gpu = dict(os.environ), self._session.gpu
        own = [copy.copy(a) if isinstance(a, Namespace | dict | list) else a for a in args]
        if nprocs > 0:
            self._start(nprocs, lambda rank: fn(rank, *own))
        # The script goes on as the parent, which the ranks have left as it was.
        if distributed.is_initialized():
            distributed.destroy_process_group()
        os.environ.clear()
        os.environ.update(variables)
        self._session.gpu = gpu

    def _start(self, size: int, work: Callable[[int], object]) -> None:
        if size == 1:
            return _run_ignoring_clean_exit(work, 0)
        if not hasattr(os, "fork"):
            raise Undecidable("several ranks need os.fork, which this system lacks")
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            peer = Peer.fork()  # The other threads only wait.
        if not peer.is_first:
            self._run_last_rank(peer, size, work)
        self._peers[peer] = size - 1
        try:
            return self._run_rank(peer, size, work)
        finally:
            peer.stop()

    def _run_last_rank(self, peer: Peer, size: int, work: Callable[[int], object]) -> None:
        def rank() -> None:
            peer.wait_for_turn()
            self._run_rank(peer, size, work)

        try:
            self._peers.clear()
            torch.set_num_threads(1)  # OpenMP's threads were not forked.
            watchdog = threading.Timer(self._job.deadline + 1 - time.time(), os._exit, [0])
            watchdog.daemon = True
            watchdog.start()
            if self._session.gpus and not self._session.ledger.peak:
                place = stand_in(torch.device("cuda", (size - 1) % self._session.gpus))
                self._session.ledger.place = self._session.target = place
            peer.send_report(self._attempt(rank))
            with suppress(OSError, ValueError):
                sys.stdout.flush()
        finally:
            os._exit(0)

    def _run_rank(self, peer: Peer, size: int, work: Callable[[int], object]) -> None:
        groups, progress = self._groups, self._progress
        lockstep = Lockstep(peer, size, self._session, progress, self._overlay, self._decisions)
        alone, outer = progress.pass_over, list(progress.loops)
        groups.lockstep = lockstep
        progress.pass_over = lambda *skip: (alone if groups.joins else lockstep.skipping.skip)(
            *skip
        )
        progress.loops.clear()
        try:
            _run_ignoring_clean_exit(work, lockstep.rank)
            lockstep.end()
        except Exception as error:  # A script may turn anything into an error of its own.
            if isinstance(error.__context__, Halted):
                raise Halted from None
            raise
        finally:
            groups.lockstep, progress.pass_over = None, alone
            progress.loops[:] = outer

    def _starting(self, session: object, original: Callable[..., None]) -> Any:
        def start(process: BaseProcess) -> None:
            if self._progress.program.is_users(frame_outside_torch().f_code.co_filename):
                self._process_site = self._process_site or current_site()
            original(process)

        return start

    def _mentions_a_group(self) -> bool:
        program = self._progress.program
        lines = ((f, n) for f, numbers in program.lines_not_run().items() for n in numbers)
        return any("init_process_group" in program.names_at(*line) for line in lines)


def _run_ignoring_clean_exit(work: Callable[[int], object], rank: int) -> None:
    try:
        work(rank)
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise
