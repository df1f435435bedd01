"""TorchScript and ONNX need real weights. The model is called as it is, and a marker is saved."""

import copy
import os
from collections.abc import Callable
from functools import partial
from typing import Any, Final

import torch
from torch import nn

from shapesafe.dryrun.environment import Patch, Row
from shapesafe.dryrun.memory.limit import COMPILED
from shapesafe.dryrun.sites import Owner, caller, owner_of
from shapesafe.torch_compat import scripts

_MARKER: Final = b"a model from a dry run: "
_saved: list[Any] = []


def _script(obj: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(obj, nn.Module):
        return obj
    scripted = copy.copy(obj)
    vars(scripted)["save"] = partial(_save, obj)
    for name in {"code", "graph", "inlined_graph"}.difference(dir(obj)):
        vars(scripted)[name] = "(a dry run compiles nothing)"
    return scripted


def _trace(func: Any, example_inputs: Any = None, *args: Any, **kwargs: Any) -> Any:
    _call(func, example_inputs, kwargs.get("example_kwarg_inputs"))
    return _script(func)


def _call(model: Any, args: Any, kwargs: Any) -> None:
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    if args and isinstance(args[-1], dict) and len(args) > 1:
        args, kwargs = args[:-1], args[-1]
    model(*args, **kwargs or {})


def _save(m: Any, f: Any, *args: Any, **kwargs: Any) -> None:
    _saved.append(m)
    content = _MARKER + str(len(_saved) - 1).encode()
    if isinstance(f, str | os.PathLike):
        with open(f, "wb") as stream:
            stream.write(content)
    elif f is not None:
        f.write(content)


def _loading(session: object, original: Callable[..., Any]) -> Any:
    def load(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(f, str | os.PathLike):
            return original(f, "cpu", *args, **kwargs)
        with open(f, "rb") as stream:
            if stream.read(len(_MARKER)) == _MARKER and (number := int(stream.read())) < len(
                _saved
            ):
                model = copy.deepcopy(_saved[number])
                return _script(model if map_location is None else model.to(map_location))
            stream.seek(0)
            return original(stream, "cpu", *args, **kwargs)

    return load


def export_onnx(model: nn.Module, args: Any = (), f: Any = None, *_: Any, **options: Any) -> None:
    modes = {module: module.training for module in model.modules()}
    _call(model.eval(), args, options.get("kwargs"))
    for module, is_training in modes.items():
        module.training = is_training
    _save(model, f)


def _export_trace(profile: object, path: str, *args: Any, **kwargs: Any) -> None:
    with open(path, "w", encoding="utf-8") as stream:
        stream.write('{"traceEvents": []}')


def _compiling(session: Any, original: Callable[..., Any]) -> Any:
    def compile_eagerly(model: Any = None, **options: Any) -> Any:
        """Nothing is compiled in any case, and the default backend takes a second to import."""
        # Libraries compile functions as they are imported, and may never call them.
        is_users = owner_of(caller().f_code.co_filename) is not Owner.LIBRARY
        if (is_users or isinstance(model, nn.Module)) and not options.get("disable"):
            session.overestimate = COMPILED
        return original(model, backend="eager", disable=options.get("disable", False))

    return compile_eagerly


ROWS: Final[list[Row]] = [
    Patch(torch, "compile", _compiling),
    *(Patch.to(*row) for row in scripts.without_tracing_rules()),
    Patch.to(torch.profiler.profile, "export_chrome_trace", _export_trace),
    Patch.to(torch.jit, "script", _script),
    Patch.to(torch.jit, "trace", _trace),
    Patch.to(torch.jit, "save", _save),
    Patch(torch.jit, "load", _loading),
]
