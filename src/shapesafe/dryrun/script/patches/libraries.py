"""Libraries that open files natively, wait for a person, or refuse a subclass of `float`."""

import functools
import operator
import os
import threading
import time
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from shapesafe.dryrun.environment import Patch, Row
from shapesafe.dryrun.script import frameworks, made_up
from shapesafe.dryrun.script.patches import exporting, safetensors
from shapesafe.dryrun.script.patches.imports import adapting
from shapesafe.dryrun.script.sandbox.files import Files
from shapesafe.dryrun.script.sandbox.network import Network

_SECONDS_SLEPT = 2.0
"""In all, as the script may be waiting for a thread or a process of its own."""


class _PathArgument(NamedTuple):
    function: str
    position: int
    keyword: str
    writes: Callable[..., bool]
    """Given the call's arguments."""


def _always(*args: Any, **kwargs: Any) -> bool:
    return True


def _never(*args: Any, **kwargs: Any) -> bool:
    return False


def _by_mode(*args: Any, mode: str = "r", **kwargs: Any) -> bool:
    return (args[2] if len(args) > 2 else mode) not in ("r", "rb", None)


_NATIVE_FILES: Final = {
    "cv2": [
        _PathArgument("imwrite", 0, "filename", _always),
        _PathArgument("VideoWriter", 0, "filename", _always),
        _PathArgument("imread", 0, "filename", _never),
    ],
    "h5py": [_PathArgument("File.__init__", 1, "name", _by_mode)],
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
            return (
                translate(path)
                if isinstance(path, str | os.PathLike) and path != ":memory:"
                else path
            )

        args = tuple(translated(a) if n == argument.position else a for n, a in enumerate(args))
        kwargs = {k: translated(v) if k == argument.keyword else v for k, v in kwargs.items()}
        return original(*args, **kwargs)

    return call


def _no_windows(pyplot: Any) -> None:
    pyplot.show = pyplot.pause = pyplot.waitforbuttonpress = lambda *args, **kwargs: None
    pyplot.switch_backend("agg")
    pyplot.switch_backend = lambda backend: None


def _first_and_last_frames(animation: Any) -> None:
    every_frame = animation.FuncAnimation.new_saved_frame_seq

    def frames(self: object) -> Any:
        chosen = list(every_frame(self))
        del chosen[1:-1]
        return iter(chosen)

    animation.FuncAnimation.new_saved_frame_seq = frames


def _plain_numbers(representer: Any) -> None:
    for cls in made_up.SUBCLASSES.values():
        for dumper in (representer.SafeRepresenter, representer.Representer):
            dumper.add_representer(cls, lambda self, number: self.represent_data(number.plain()))


def _sleeping(session: object, original: Callable[[float], None]) -> Any:
    left = _SECONDS_SLEPT

    def sleep(seconds: float) -> None:
        nonlocal left
        if threading.current_thread() is threading.main_thread():  # Any other would spin.
            seconds = min(seconds, left)
            left -= seconds
        original(seconds)

    return sleep


def rows(files: Files, network: Network) -> list[Row]:
    adapters: dict[str, Callable[[Any], None]] = {
        **{name: functools.partial(_redirect, files, rows) for name, rows in _NATIVE_FILES.items()},
        **safetensors.adapters(files),
        **frameworks.adapters(files, network),
        "matplotlib.pyplot": _no_windows,
        "matplotlib.animation": _first_and_last_frames,
        "yaml.representer": _plain_numbers,
        "torch.onnx": lambda onnx: vars(onnx).update(export=exporting.export_onnx),
    }
    return [Patch(time, "sleep", _sleeping), lambda session: adapting(adapters)]
