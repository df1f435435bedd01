"""Describes the public interface of the shapesafe that is imported, as plain data.

interface.json is its output for the released commit, e7e26da: see `make record-interface`.
"""

import argparse
import dataclasses
import inspect
import io
import json
import re
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import get_args

import shapesafe as ss
from shapesafe import cli
from shapesafe.spec.findings import Code
from shapesafe.static.project import settings

PROGRAM = "import torch\ntorch.ones(2) + torch.ones(3)\n"


def parameters(function):
    """Each as its name, its kind, and its default if it has one."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        [p.name, p.kind.name, *([] if p.default is p.empty else [shown(p.default)])] for p in found
    ]


def shown(default):
    return re.sub(r" at 0x\w+|shapesafe(\.\w+)*\.", "", repr(default))


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("shapesafe")


def members(cls):
    for owner in filter(is_ours, reversed(cls.__mro__)):
        yield from dict.fromkeys(vars(owner).get("__annotations__", ())).items()
        yield from ((name, getattr(cls, name, None)) for name in vars(owner))
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        yield field.name, None


def public():
    return {name: getattr(ss, name) for name in ss.__all__}


def names():
    schedules = {f"schedules.{n}": v for n, v in vars(ss.schedules).items() if is_ours(v)}
    for name, value in (public() | schedules).items():
        if name.rpartition(".")[2].startswith("_"):
            continue
        yield name, parameters(value) if is_ours(value) else None
        if isinstance(value, type) and is_ours(value):
            yield from ((f"{name} is a {base.__name__}", None) for base in bases(value))
            for member, item in members(value):
                if not member.startswith("_"):
                    yield f"{name}.{member}", parameters(item) if inspect.isroutine(item) else None


def bases(cls):
    return (b for b in cls.__mro__[1:-1] if b.__module__ == "builtins" or b.__name__ in ss.__all__)


def flags():
    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                yield f"{command} {flag}, by default {action.default!r}"
                yield from (f"{command} {flag} {choice}" for choice in action.choices or ())


def json_fields():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("model.py").write_text(PROGRAM, encoding="utf-8")
        with redirect_stdout(output := io.StringIO()):
            cli.main(["check", "--no-cache", "--output", "json", "model.py"])
    for row in map(json.loads, output.getvalue().splitlines()):
        for name, value in row.items():
            yield f"{name}: {type(value).__name__}"
            for inner, item in value.items() if isinstance(value, dict) else ():
                yield f"{name}.{inner}: {type(item).__name__}"


def describe():
    return {
        "names": dict(sorted(dict(names()).items())),
        "homes": sorted(f"{v.__module__}:{n}" for n, v in public().items() if is_ours(v)),
        "flags": sorted(flags()),
        "json": sorted(set(json_fields())),
        "settings": sorted(settings._NAMES),
        "codes": sorted(get_args(Code)),
    }


if __name__ == "__main__":
    sections = describe()
    rows = ",\n".join(
        f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in sections.pop("names").items()
    )
    print(f'{json.dumps(sections, indent=1)[:-2]},\n "names": {{\n{rows}\n }}\n}}')
