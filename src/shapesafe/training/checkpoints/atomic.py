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
_LOCK = "lock"
_ATTEMPTS = 20


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """A hidden folder beside `path`, on the same file system, that is removed afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{path.name[:40]}."  # cut, since file systems limit the length of a name
    for leftover in path.parent.glob(f"{glob.escape(prefix)}*{_SUFFIX}"):
        with _lock(leftover) as abandoned:
            if abandoned:
                shutil.rmtree(leftover, ignore_errors=True)
        if abandoned:
            shutil.rmtree(leftover, ignore_errors=True)  # Windows keeps the lock file while open
    for _ in range(_ATTEMPTS):
        folder = Path(tempfile.mkdtemp(_SUFFIX, prefix, path.parent))
        try:
            with _lock(folder) as locked:
                # Another save may have taken it for a leftover before it was locked.
                if locked is not False and (folder / _LOCK).exists():
                    yield folder
                    return
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    raise OSError(f"no folder beside {path} could be locked")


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
            _sync(file.fileno())
        with suppress(PermissionError):  # some mounts have no modes
            draft.chmod(mode)  # safetensors makes files that only their owner can read
        draft.replace(path)
        # Not every system can sync a folder, and the file is whole either way.
        with suppress(OSError), _opened(path.parent) as descriptor:
            _sync(descriptor)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache."""
    if sys.platform != "win32":
        import fcntl

        if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
            with suppress(OSError):  # network drives lack it
                fcntl.fcntl(descriptor, full_sync)
                return
    os.fsync(descriptor)


@contextmanager
def _lock(folder: Path) -> Iterator[bool | None]:
    """Yield whether this process got the folder's lock, or None on a file system with no locks.

    A killed process loses its locks.
    """
    with ExitStack() as stack:
        locked: bool | None = True
        try:
            file = stack.enter_context((folder / _LOCK).open("ab"))
        except (FileNotFoundError, NotADirectoryError, PermissionError):  # gone, or not ours
            locked = False
        else:
            try:
                _take_lock(file.fileno())
            except (BlockingIOError, PermissionError):
                locked = False
            except OSError:
                locked = None
        yield locked


def _take_lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
