"""Patches Python's file functions so that they work on an `Overlay`."""

import builtins
import errno
import functools
import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Final, Self

from shapesafe.dryrun.script.sandbox.files import Files
from shapesafe.dryrun.script.sandbox.overlay import Overlay, error, through_real_links

_WRITE_FLAGS: Final = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_CHANGING_METADATA: Final = ("chmod", "chown", "lchown", "utime", "setxattr", "removexattr")
# Modules that took their own reference to `open` before it was patched.
_HOLDING_OPEN: Final = (("bz2", "_builtin_open"), ("tarfile", "bltn_open"))


class _Entry:
    """An `os.DirEntry` of a folder that the script has changed."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self.path).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())


class _Entries(Iterator[_Entry]):
    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def close(self, *exception: object) -> None:
        pass

    __exit__ = close


class _Redirected:
    """Stands in for a built-in function, so it is not bound when it is a class's attribute."""

    def __init__(self, original: Callable[..., Any], body: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._original, self._body = original, body

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if any(name.endswith("dir_fd") and fd is not None for name, fd in kwargs.items()):
            return self._original(*args, **kwargs)
        try:
            return self._body(self._original, *args, **kwargs)
        except OSError as failure:
            if failure.filename is not None and args and isinstance(args[0], str | os.PathLike):
                failure.filename = os.fspath(args[0])
            raise

    def __reduce__(self) -> str:
        return self._original.__name__


class _Functions:
    """Each method takes the original function, and then its arguments."""

    def __init__(self, files: Files) -> None:
        self._files, self._overlay = files, files.overlay

    def open(self, original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener") is not None:  # It calls `os.open`.
            return original(file, mode, *args, **kwargs)
        if set(mode) & set("wax+"):
            path = self._files.to_write(file, keep="w" not in mode)
        else:
            self._files.create_if_skipped(file)
            path = self._files.to_read(file)
            if path is not file and "b" not in mode:
                self._files.on_reading_back()
        stream = original(path, mode, *args, **kwargs)
        if path is not file:
            raw = getattr(buffer := getattr(stream, "buffer", stream), "raw", buffer)
            raw.name = os.fspath(file)
        return stream

    def os_open(self, original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        if flags & _WRITE_FLAGS:
            path = self._files.to_write(path, keep=not flags & os.O_TRUNC)
        else:
            path = self._files.to_read(path)
        return original(path, flags, *args, **kwargs)

    def read(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        follow = kwargs.get("follow_symlinks", original.__name__ not in ("lstat", "readlink"))
        try:
            return original(self._files.to_read(path, follow), *args, **kwargs)
        except FileNotFoundError:
            if self._files.template_for(path):
                self._files.on_missing()
            raise

    def rmtree(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        self._files.create_if_skipped(path)
        return original(path, *args, **kwargs)

    def write(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self._files.to_write(path), *args, **kwargs)

    def change(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        """Only the script's own copies have their permissions and times changed."""
        if (absolute := self._files.absolute(path)) is None:
            return original(path, *args, **kwargs)
        if not self._overlay.exists(absolute):
            raise error(errno.ENOENT, absolute)
        if (found := self._overlay.for_reading(absolute)) != absolute:
            return original(found, *args, **kwargs)
        return None

    def getcwd(self, original: Any) -> str:
        return self._overlay.original_of(original())

    def listdir(self, original: Any, path: Any = os.curdir) -> Any:
        if (absolute := self._files.absolute(os.curdir if path is None else path)) is None:
            return original(path)
        names = self._overlay.names_in(absolute)
        if os.path.lexists(self._overlay.copy_of(absolute)):
            self._files.on_reading_back()
        return [os.fsencode(name) for name in names] if isinstance(path, bytes) else names

    def scandir(self, original: Any, path: Any = os.curdir) -> Any:
        absolute = self._files.absolute(path := os.curdir if path is None else path)
        is_changed = absolute is not None and os.path.lexists(self._overlay.copy_of(absolute))
        if not is_changed and self._files.to_read(path) is path:
            return original(path)
        return _Entries([_Entry(os.fspath(path), name) for name in os.listdir(path)])

    def mkdir(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        if (absolute := self._files.absolute(path, follow=False)) is None:
            return original(path, *args, **kwargs)
        return self._overlay.make_folder(absolute)

    def rmdir(self, original: Any, path: Any, **kwargs: Any) -> Any:
        if (absolute := self._files.absolute(path, follow=False)) is None:
            return original(path)
        return self._overlay.remove_folder(absolute)

    def unlink(self, original: Any, path: Any, **kwargs: Any) -> Any:
        if (absolute := self._files.absolute(path, follow=False)) is None:
            return original(path)
        self._files.create_if_skipped(path)
        return self._overlay.remove_file(absolute)

    def rename(self, original: Any, src: Any, dst: Any, **kwargs: Any) -> None:
        self._files.create_if_skipped(src)
        source, target = (
            self._files.absolute(path, follow=False) or os.path.abspath(os.fsdecode(path))
            for path in (src, dst)
        )
        self._overlay.move(source, target)

    def symlink(self, original: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
        if (absolute := self._files.absolute(dst, follow=False)) is None:
            return original(src, dst, *args, **kwargs)
        return self._overlay.make_link(os.fsdecode(src), absolute)

    def link(self, original: Any, src: Any, dst: Any, **kwargs: Any) -> None:
        """A copy, as a write through a hard link would change the real file."""
        if os.path.lexists(dst):
            raise error(errno.EEXIST, dst)
        shutil.copyfile(src, dst)


class _WrittenModules(MetaPathFinder):
    """Python's own search for a module does not go through `os`."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        given = (os.path.abspath(f) for f in path or sys.path if isinstance(f, str))
        folders = map(through_real_links, given)
        copies = [copy for f in folders if os.path.isdir(copy := self._overlay.copy_of(f))]
        for copy in copies:
            sys.path_importer_cache.pop(copy, None)
        spec = PathFinder.find_spec(fullname, copies) if copies else None
        return spec if spec is not None and spec.origin is not None else None


def redirect_files(files: Files) -> None:
    """Lasts as long as the process. Call it before importing libraries, which keep `open`."""
    functions = _Functions(files)
    bodies: dict[str, Callable[..., Any]] = {
        "open": functions.os_open,
        **dict.fromkeys(("stat", "lstat", "access", "readlink", "chdir"), functions.read),
        **dict.fromkeys(("statvfs", "listxattr", "getxattr"), functions.read),
        **dict.fromkeys(("truncate", "mkfifo"), functions.write),
        **dict.fromkeys(_CHANGING_METADATA, functions.change),
        **dict.fromkeys(("unlink", "remove"), functions.unlink),
        **dict.fromkeys(("rename", "replace"), functions.rename),
        **{
            name: getattr(functions, name)
            for name in ("getcwd", "listdir", "scandir", "mkdir", "rmdir", "symlink", "link")
        },
    }
    for name in bodies.keys() & vars(os).keys():
        redirected = _Redirected(original := getattr(os, name), bodies[name])
        setattr(os, name, redirected)
        if original in os.supports_follow_symlinks:
            os.supports_follow_symlinks.add(redirected)
    if os.name == "nt":  # There these are native, and do not call `os.stat`.
        for name in ("exists", "lexists", "isdir", "isfile", "islink"):
            setattr(os.path, name, _Redirected(getattr(os.path, name), functions.read))
    opener = _Redirected(io.open, functions.open)
    holders = [
        (sys.modules[module], name) for module, name in _HOLDING_OPEN if module in sys.modules
    ]
    for holder, name in [(builtins, "open"), (io, "open"), *holders]:
        setattr(holder, name, opener)
    vars(shutil).update(rmtree=_Redirected(shutil.rmtree, functions.rmtree))
    sys.meta_path.append(_WrittenModules(files.overlay))
    # `rmtree` would otherwise work on descriptors of the real folders.
    vars(shutil).update(_use_fd_functions=False, _rmtree_impl=vars(shutil)["_rmtree_unsafe"])
