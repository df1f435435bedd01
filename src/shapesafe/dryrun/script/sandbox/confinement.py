"""Puts the whole sandbox in place."""

import os
from dataclasses import dataclass
from pathlib import Path

from shapesafe.dryrun.script.options import Job
from shapesafe.dryrun.script.sandbox import landlock
from shapesafe.dryrun.script.sandbox.children import Children
from shapesafe.dryrun.script.sandbox.files import Files
from shapesafe.dryrun.script.sandbox.network import Network
from shapesafe.dryrun.script.sandbox.overlay import Overlay
from shapesafe.dryrun.script.sandbox.programs import stand_in_for_programs
from shapesafe.dryrun.script.sandbox.redirection import redirect_files


@dataclass(frozen=True)
class Sandbox:
    files: Files
    children: Children
    network: Network
    has_kernel_guard: bool


def confine(job: Job) -> Sandbox:
    """Lasts as long as the process."""
    files, network = Files(Overlay(job.scratch, (job.folder,))), Network()
    ports = None if job.options.allow_network else network.ports
    # Shared memory and semaphores live in /dev/shm, and a thread's name is set through /proc.
    writable = job.folder, job.scratch, "/dev", "/proc"
    is_guarded = job.uses_kernel and landlock.confine(map(os.path.realpath, writable), ports)
    if ports is not None:
        network.refuse()
        os.environ["HF_HUB_OFFLINE"] = "1"  # It uses its cache at once, and does not retry.
    stand_in_for_programs(Path(job.folder, "bin"), job.options.device == "cuda")
    # For the driver and for child processes. The script reads what the user has set.
    os.putenv("CUDA_VISIBLE_DEVICES", "")
    children = Children()
    children.watch(is_guarded)
    redirect_files(files)
    return Sandbox(files, children, network, is_guarded)
