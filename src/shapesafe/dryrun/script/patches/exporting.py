"""Stand-ins for `torch.compile`, TorchScript, ONNX export and the profiler's trace.

They need real weights, so the model is called as it is, and a marker is saved in its place.
"""

import copy
import io
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Final

import torch
from torch import nn

from shapesafe.dryrun.environment import Patch, Row
from shapesafe.dryrun.fake.errors import Undecidable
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
    inputs = tuple(example_inputs) if isinstance(example_inputs, list) else example_inputs
    func(*_as_tuple(inputs), **kwargs.get("example_kwarg_inputs") or {})
    if isinstance(func, nn.Module):
        return _script(func)
    traced = partial(func)
    vars(traced)["save"] = partial(_save, func)
    return traced


def _as_tuple(args: Any) -> tuple[Any, ...]:
    return () if args is None else args if isinstance(args, tuple) else (args,)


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
        content = Path(f).read_bytes() if isinstance(f, str | os.PathLike) else f.read()
        if not content.startswith(_MARKER):
            model = original(io.BytesIO(content), "cpu", *args, **kwargs)
        elif (number := int(content.removeprefix(_MARKER))) < len(_saved):
            model = _script(copy.deepcopy(_saved[number]))
        else:
            raise Undecidable("an earlier dry run saved this model, and kept only its name")
        is_moved = map_location is not None and isinstance(model, nn.Module)
        return model.to(map_location) if is_moved else model

    return load


class _OnnxProgram:
    def __init__(self, model: nn.Module) -> None:
        self.save = partial(_save, model)

    def optimize(self) -> None:
        pass


def export_onnx(model: nn.Module, args: Any = (), f: Any = None, *_: Any, **options: Any) -> Any:
    modes = {module: module.training for module in model.modules()}
    args, kwargs = _as_tuple(args), options.get("kwargs") or {}
    if len(args) > 1 and isinstance(args[-1], dict):
        args, kwargs = args[:-1], args[-1]
    model.eval()(*args, **kwargs)
    for module, is_training in modes.items():
        module.training = is_training
    _save(model, f)
    return _OnnxProgram(model)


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
    *(
        Patch.to(torch.jit, name, lambda mod, *_, **__: mod)
        for name in ("freeze", "optimize_for_inference")
    ),
    Patch.to(torch.jit, "trace", _trace),
    Patch.to(torch.jit, "save", _save),
    Patch(torch.jit, "load", _loading),
]
