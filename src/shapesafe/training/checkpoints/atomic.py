"""Replacing a file so that a kill, a full disk or a power cut leaves the old one or the new one."""

import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_SUFFIX = ".partial"


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """A hidden folder beside `path`, on the same file system, that is removed afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{path.name[:40]}."  # cut, since file systems limit the length of a name
    for leftover in path.parent.glob(f"{glob.escape(prefix)}*{_SUFFIX}"):
        with _lock(leftover) as abandoned:
            if abandoned:
                shutil.rmtree(leftover, ignore_errors=True)
    while True:
        folder = Path(tempfile.mkdtemp(_SUFFIX, prefix, path.parent))
        with _lock(folder, wait=True):
            if not folder.exists():  # another save took it for a leftover before it was locked
                continue
            try:
                yield folder
                return
            finally:
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. If the block succeeds, that file durably becomes `path`."""
    path = path.resolve()  # write through a link, not over it
    with scratch_folder(path) as folder:
        draft = folder / "draft"
        draft.touch()
        mode = (path if path.exists() else draft).stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(PermissionError):  # some mounts have no modes
            draft.chmod(mode)  # safetensors makes files that only their owner can read
        draft.replace(path)
        # Not every system can sync a folder, and the file is whole either way.
        with suppress(OSError), _opened(path.parent) as descriptor:
            os.fsync(descriptor)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _lock(folder: Path, wait: bool = False) -> Iterator[bool]:
    """Yield whether this process got the folder's lock. A killed process loses its locks."""
    with ExitStack() as stack:
        locked = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = stack.enter_context(_opened(folder))
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                locked = True
        yield locked
