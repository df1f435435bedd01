"""Gives libraries that open files natively the paths of the overlay."""

import functools
import operator
import os
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from shapesafe.dryrun.script.sandbox.files import Files
from shapesafe.dryrun.script.sandbox.overlay import is_missing_folder


class _PathArgument(NamedTuple):
    function: str
    position: int
    keyword: str
    writes: Callable[..., bool]
    """Given the call's arguments."""
    is_silent: bool = False
    """Whether it goes on without a word if the file's folder is missing."""


def _always(*args: Any, **kwargs: Any) -> bool:
    return True


def _never(*args: Any, **kwargs: Any) -> bool:
    return False


def _by_mode(*args: Any, mode: str = "r", **kwargs: Any) -> bool:
    return (args[2] if len(args) > 2 else mode) not in ("r", "rb", None)


_NATIVE_FILES: Final = {
    "cv2": [
        _PathArgument("imwrite", 0, "filename", _always, is_silent=True),
        _PathArgument("VideoWriter", 0, "filename", _always, is_silent=True),
        _PathArgument("imread", 0, "filename", _never),
    ],
    "h5py": [_PathArgument("File.__init__", 1, "name", _by_mode)],
    "safetensors.numpy": [_PathArgument("save_file", 1, "filename", _always)],
    "soundfile": [_PathArgument("SoundFile.__init__", 1, "file", _by_mode)],
    "sqlite3.dbapi2": [_PathArgument("connect", 0, "database", lambda *a, **k: not k.get("uri"))],
    "pyarrow": [
        _PathArgument("memory_map", 0, "path", lambda path, mode="r": mode not in ("r", "rb")),
        _PathArgument("input_stream", 0, "source", _never),
        _PathArgument("output_stream", 0, "source", _always),
    ],
    "pyarrow.parquet": [
        _PathArgument("write_table", 1, "where", _always),
        _PathArgument("read_table", 0, "source", _never),
    ],
    "tokenizers": [
        _PathArgument("Tokenizer.save", 1, "path", _always),
        _PathArgument("Tokenizer.from_file", 0, "path", _never),
    ],
    "sentencepiece": [_PathArgument("SentencePieceProcessor.LoadFromFile", 1, "arg", _never)],
}


def _redirect(files: Files, arguments: list[_PathArgument], module: Any) -> None:
    for argument in arguments:
        path, _, name = argument.function.rpartition(".")
        owner = operator.attrgetter(path)(module) if path else module
        setattr(owner, name, _redirected(files, argument, getattr(owner, name)))


def _redirected(files: Files, argument: _PathArgument, original: Callable[..., Any]) -> Any:
    @functools.wraps(original, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        translate = files.to_write if argument.writes(*args, **kwargs) else files.to_read

        def translated(path: Any) -> Any:
            if not isinstance(path, str | os.PathLike) or path == ":memory:":
                return path
            try:
                return translate(path)
            except OSError as failure:
                if argument.is_silent and is_missing_folder(failure):
                    return files.to_read(path)
                raise

        args = tuple(translated(a) if n == argument.position else a for n, a in enumerate(args))
        kwargs = {k: translated(v) if k == argument.keyword else v for k, v in kwargs.items()}
        return original(*args, **kwargs)

    if isinstance(original, type):  # Keep its static methods.
        vars(call).update({n: getattr(original, n) for n in dir(original) if n[0] != "_"})
    return call


def adapters(files: Files) -> dict[str, Callable[[Any], None]]:
    return {name: functools.partial(_redirect, files, rows) for name, rows in _NATIVE_FILES.items()}
