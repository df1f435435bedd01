"""`shapesafe preflight FILE_OR_MODULE:FACTORY`"""

import argparse
import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import torch

from shapesafe import optim
from shapesafe.commands.reporting import exit_status, print_findings
from shapesafe.commands.terminal import say
from shapesafe.dryrun import Report
from shapesafe.dryrun.environment.patches import replaced
from shapesafe.dryrun.model.api import check_options, parse_device
from shapesafe.dryrun.model.importing import importing_for
from shapesafe.dryrun.model.inputs import InputError
from shapesafe.dryrun.model.request import Request
from shapesafe.dryrun.model.subject import NoModuleError
from shapesafe.dryrun.sites import Owner, owner_of, site_outside_torch
from shapesafe.spec.errors import AnnotationError
from shapesafe.static.project.settings import UsageError, suggest

T = TypeVar("T")

_AUTOCASTS = {"bfloat16": torch.bfloat16, "float16": torch.float16}
_OPTIMIZERS: dict[str, optim.Options] = {
    options.__name__.lower(): options()
    for options in (optim.SGD, optim.Adam, optim.AdamW, optim.Adagrad, optim.RMSprop, optim.LBFGS)
}


def run(arguments: argparse.Namespace) -> int:
    # What the user's code prints must not mix with JSON.
    output = sys.stdout if arguments.output == "text" else sys.stderr
    # A script that parses its own options gets their defaults, and not ours.
    with redirect_stdout(output), replaced(sys, "argv", [arguments.target.rpartition(":")[0]]):
        try:
            report = _preflight(arguments)
        except (InputError, NoModuleError, AnnotationError) as error:
            raise UsageError(str(error)) from None
    if arguments.output == "text" and (overview := report.overview()):
        say(f"{overview}\n")
    print_findings(report.findings, arguments.output)
    if arguments.output == "text":
        say(report.verdict())
    return exit_status(report.findings, arguments.strict)


def _preflight(arguments: argparse.Namespace) -> Report:
    named = "cuda" if arguments.device is None and arguments.gpu_memory else arguments.device
    device = None if named is None else parse_device(named)
    autocast = _choose("autocast dtype", arguments.autocast, _AUTOCASTS)
    optimizer = _choose("optimizer", arguments.optimizer, _OPTIMIZERS)
    place, _, name = arguments.target.rpartition(":")
    if not place or not name:
        raise UsageError(
            f"{arguments.target!r} names no factory. Write FILE:FACTORY, as in model.py:build."
        )
    with importing_for(device) as imported, _users_code(f"importing {place}"):
        module = _import(place)
    factory = _member(module, place, name)
    loss = arguments.loss and _member(module, place, arguments.loss)
    # Errors in the model's steps become findings, so what is raised comes from building it.
    with _users_code(name):
        check_options(loss, optimizer, autocast)
        sizes = dict(arguments.sizes)
        request = Request(
            site_outside_torch(),
            factory,
            (),
            loss,
            optimizer,
            device,
            autocast,
            sizes,
            gpu=imported.gpu,
            gpu_memory=arguments.gpu_memory,
        )
        # The process ends with the report, so there is nothing to isolate it from.
        return replace(request.report(), strict=arguments.strict)


def _choose(what: str, name: str | None, known: Mapping[str, T]) -> T | None:
    if name is None:
        return None
    if name.lower() not in known:
        raise UsageError(f"unknown {what} {name!r}; {suggest(name, list(known))}")
    return known[name.lower()]


@contextmanager
def _users_code(what: str) -> Iterator[None]:
    """Report an exception as the user's, with their line, and not as a crash."""
    try:
        yield
    except (UsageError, InputError, NoModuleError, AnnotationError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if owner_of(frame.filename) is Owner.USER]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        advice = (
            '. Put what the script does under if __name__ == "__main__":'
            if isinstance(error, SystemExit)
            else ""
        )
        raise UsageError(f"{what} raised {type(error).__name__}{where}: {error}{advice}") from None


def _import(place: str) -> ModuleType:
    path = Path(place)
    sys.path.insert(0, str(Path.cwd()))
    if path.is_file():
        return _import_file(path.resolve())
    if path.suffix == ".py" or not all(part.isidentifier() for part in place.split(".")):
        raise UsageError(f"no such file: {place}")
    try:
        return importlib.import_module(place)
    except ModuleNotFoundError as error:
        if f"{place}.".startswith(f"{error.name}."):
            raise UsageError(f"no such file or module: {place}") from None
        raise


def _import_file(path: Path) -> ModuleType:
    """Import a file under the name that it has in its package, so that relative imports work."""
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file() and root != root.parent:
        root, parts = root.parent, [root.name, *parts]
    sys.path.insert(0, str(root))
    name = ".".join(parts)
    if len(parts) > 1:
        return importlib.import_module(name.removesuffix(".__init__"))
    if name in sys.modules:  # a file called code.py, say
        name = f"{name}_under_preflight"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None  # It is None only with no loader.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _member(module: ModuleType, place: str, name: str) -> Callable[..., Any]:
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            members = vars(module).items()
            known = [n for n, v in members if getattr(v, "__module__", None) == module.__name__]
            hint = f"; {suggest(name, known)}" if known else ""
            raise UsageError(f"{place} has no {name!r}{hint}")
        found = getattr(found, part)
    if not callable(found):
        raise UsageError(f"{name} in {place} is a {type(found).__name__}, not a function or class.")
    function: Callable[..., Any] = found
    return function
