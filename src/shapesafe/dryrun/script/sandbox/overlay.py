"""A writable view of the file system, whose changes all lie in a scratch folder.

`files/` mirrors each path that was written. `removed/` has a marker for each real path that the
script removed, which hides it and all below it. Both are on disk, so a forked child and a later
run with the same scratch folder see them.
"""

import errno
import hashlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from io import FileIO

# Bound now, as `os` is about to be patched to call this module.
from os import access, listdir, lstat, mkdir, readlink, replace, rmdir, symlink, unlink
from shutil import copyfileobj
from typing import Final

_DEVICES: Final = ("/dev/", "/proc/", "\\\\.\\")
_MEMORY_DISK: Final = "/dev/shm/"
"""It holds ordinary files: clusters stage their data there."""
_MANY: Final = 3
_DIGITS: Final = re.compile(r"\d+(?:\.\d+)?")
_MOST_LINKS: Final = 40


def _mode(path: str) -> int:
    """0 if nothing is there."""
    try:
        return lstat(path).st_mode
    except (OSError, ValueError):
        return 0


@lru_cache(maxsize=4096)
def _real_link_at(path: str) -> str | None:
    is_link = not path.startswith(_DEVICES) and stat.S_ISLNK(_mode(path))
    return readlink(path) if is_link else None


def _resolved(path: str, follow: bool, link_at: Callable[[str], str | None], depth: int = 0) -> str:
    parent, name = os.path.split(path)
    if parent == path or depth > _MOST_LINKS:
        return path
    path = os.path.join(parent := _resolved(parent, True, link_at, depth), name)
    if follow and (target := link_at(path)) is not None:
        return _resolved(os.path.normpath(os.path.join(parent, target)), True, link_at, depth + 1)
    return path


def through_real_links(path: str, follow: bool = True) -> str:
    """Where the operating system would take an absolute, normalised path."""
    return _resolved(path, follow, _real_link_at)


def _make_folders(path: str) -> None:
    if not _mode(path):
        _make_folders(os.path.dirname(path))
        mkdir(path)


def _kind_of(path: str) -> tuple[str, str]:
    return os.path.dirname(path), os.path.splitext(path)[1]


def error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def is_missing_folder(failure: BaseException) -> bool:
    """Whether a file could not be written, as there is no folder for it."""
    return getattr(failure, "is_missing_folder", False)


class Overlay:
    """Its methods take absolute, normalised paths, as the script sees them."""

    def __init__(self, scratch: str, writable: tuple[str, ...]) -> None:
        self._files = os.path.join(scratch, "files")
        self._removed = os.path.join(scratch, "removed")
        own = scratch, *writable
        self._own = tuple(folder + os.sep for folder in (*own, *map(through_real_links, own)))
        _make_folders(self._files)
        _make_folders(self._removed)
        self._has_removed = bool(listdir(self._removed))
        self._has_links = self._has_removed or bool(listdir(self._files))
        self._kinds: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        """By folder and suffix, the names of a few files that were written, without numbers."""
        self.numbered: dict[str, str] = {}
        """The latest file that was written, by its path with the numbers taken out."""

    def shared_state(self) -> tuple[bool, bool, dict[str, str]]:
        """What another process with the same scratch folder cannot see on the disk."""
        return self._has_removed, self._has_links, self.numbered

    def merge_state(self, shared_state: tuple[bool, bool, dict[str, str]]) -> None:
        self._has_removed |= shared_state[0]
        self._has_links |= shared_state[1]
        self.numbered = shared_state[2] | self.numbered

    def covers(self, path: str) -> bool:
        is_device = (path + os.sep).startswith(_DEVICES) and not (path + os.sep).startswith(
            _MEMORY_DISK
        )
        return not (is_device or (path + os.sep).startswith(self._own))

    def may_be_one_of_many(self, failure: BaseException) -> bool:
        """Whether a missing file is like those that a loop has written, one for each item."""
        if not isinstance(failure, FileNotFoundError) or not isinstance(failure.filename, str):
            return False
        path = self.through_links(os.path.abspath(failure.filename))
        return len(self._kinds[_kind_of(path)]) >= _MANY and not is_missing_folder(failure)

    def copy_of(self, path: str) -> str:
        drive, rest = os.path.splitdrive(path)
        parts = re.sub(r"\W", "", drive), rest.lstrip(os.sep)
        return os.path.normpath(os.path.join(self._files, *parts))

    def original_of(self, copy: str) -> str:
        if not copy.startswith(self._files + os.sep):
            return copy
        rest = copy.removeprefix(self._files)
        return f"{rest[1]}:{rest[2:]}" if os.name == "nt" else rest

    def _marker(self, path: str) -> str:
        return os.path.join(self._removed, hashlib.sha256(os.fsencode(path)).hexdigest())

    def _is_hidden(self, path: str) -> bool:
        while self._has_removed and (parent := os.path.dirname(path)) != path:
            if _mode(self._marker(path)):
                return True
            path = parent
        return False

    def _real_mode(self, path: str) -> int:
        return 0 if self._is_hidden(path) else _mode(path)

    def through_links(self, path: str, follow: bool = True) -> str:
        """The path with its links followed, the real ones and those that the script made."""
        return _resolved(path, follow, self._link_at)

    def _link_at(self, path: str) -> str | None:
        if self._has_links and stat.S_ISLNK(_mode(copy := self.copy_of(path))):
            return readlink(copy)
        target = _real_link_at(path)
        return None if target is None or self._is_hidden(path) else target

    def for_reading(self, path: str) -> str:
        """Where the path's content is. For a path that was removed, nothing is there."""
        copy = self.copy_of(path)
        if not (mode := _mode(copy)):
            return copy if self._is_hidden(path) else path
        return path if stat.S_ISDIR(mode) and self._real_mode(path) else copy

    def exists(self, path: str) -> bool:
        return bool(_mode(self.for_reading(path)))

    def is_folder(self, path: str) -> bool:
        return bool(_mode(os.path.join(self.for_reading(path), os.curdir)))

    def for_writing(self, path: str, keep: bool) -> str:
        """Where to write it. `keep` copies what the real file holds there first."""
        if not self.is_folder(parent := os.path.dirname(path)):
            failure = error(errno.ENOTDIR if self.exists(parent) else errno.ENOENT, path)
            vars(failure)["is_missing_folder"] = True
            raise failure
        guard = path if self._real_mode(path) and not self.is_folder(path) else parent
        if self.for_reading(guard) == guard and not access(guard, os.W_OK):
            raise error(errno.EACCES, path)
        if len(names := self._kinds[_kind_of(path)]) < _MANY:
            names.add(_DIGITS.sub("0", path))
        copy = self.copy_of(path)
        _make_folders(os.path.dirname(copy))
        if not _mode(copy) and self._real_mode(path):
            if self.is_folder(path):
                mkdir(copy)
            else:
                with FileIO(copy, "w") as target:
                    if keep:
                        with FileIO(path) as source:
                            copyfileobj(source, target)
        if _DIGITS.search(path):
            self.numbered[_DIGITS.sub("0", path)] = path
        return copy

    def latest_with_other_numbers(self, path: str) -> str | None:
        """The latest file written whose path differs from this one only in its numbers."""
        written = self.numbered.get(_DIGITS.sub("0", path))
        return written if written not in (None, path) else None

    def names_in(self, path: str) -> list[str]:
        real = listdir(self.for_reading(path))
        if not _mode(copy := self.copy_of(path)):
            return real
        visible = [name for name in real if not self._is_hidden(os.path.join(path, name))]
        return list(dict.fromkeys([*visible, *listdir(copy)]))

    def make_folder(self, path: str) -> None:
        if self.exists(path):
            raise error(errno.EEXIST, path)
        mkdir(self.for_writing(path, keep=False))

    def make_link(self, target: str, path: str) -> None:
        if self.exists(path):
            raise error(errno.EEXIST, path)
        symlink(target, self.for_writing(path, keep=False))
        self._has_links = True

    def remove_file(self, path: str) -> None:
        if stat.S_ISDIR(lstat(self.for_reading(path)).st_mode):
            raise error(errno.EISDIR, path)
        if _mode(copy := self.copy_of(path)):
            unlink(copy)
        self._hide(path)

    def remove_folder(self, path: str) -> None:
        if self.names_in(path):
            raise error(errno.ENOTEMPTY, path)
        if _mode(copy := self.copy_of(path)):
            rmdir(copy)
        self._hide(path)

    def _hide(self, path: str) -> None:
        if self._real_mode(path):
            _make_folders(os.path.dirname(self.copy_of(path)))
            FileIO(self._marker(path), "w").close()
            self._has_removed = True

    def move(self, source: str, target: str) -> None:
        """Either may lie in a folder that is not covered, as a temporary file does."""
        if self.covers(target) and self.is_folder(target) and self.names_in(target):
            raise error(errno.ENOTEMPTY if self.is_folder(source) else errno.EISDIR, target)
        origin = self._copied_whole(source) if self.covers(source) else source
        if self.covers(target):
            destination = self.for_writing(target, keep=False)
            replace(origin, destination)
            self._hide(target)
        else:
            replace(origin, target)
        if self.covers(source) and source != target:
            self._hide(source)

    def _copied_whole(self, path: str) -> str:
        if not self.exists(path):
            raise error(errno.ENOENT, path)
        if stat.S_ISDIR(_mode(self.for_reading(path))):
            for name in self.names_in(path):
                self._copied_whole(os.path.join(path, name))
        return self.for_writing(path, keep=True)
