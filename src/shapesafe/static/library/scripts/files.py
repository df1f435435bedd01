"""Paths and open files, so far as to know which file a script reads or writes."""

import os
from pathlib import Path
from typing import Final

from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native, native_property, new_instance
from shapesafe.static.objects.definitions import Instance
from shapesafe.static.objects.heap import LOWERED, MISSING, Sentinel
from shapesafe.static.values import SOME_STR, UNKNOWN, Value

PATH: Final = "pathlib.path.instance"
_FILE: Final = "io.file.instance"
_TEXT: Final = "io.text.instance"
_NAME: Final = Sentinel("name")


def path_text(value: Value) -> str | None:
    """The path that a string or a `Path` holds, or from which a file or its text came."""
    name = value.slots.get(_NAME) if isinstance(value, Instance) else value
    return os.path.normpath(name) if isinstance(name, str) and "\0" not in name else None


def existing_file(m: AbstractMachine, value: Value) -> Path | None:
    """The file on disk, unless the script has written to that path."""
    name = path_text(value)
    if name is None or ("file", name) in m.world.slots or m.frame.module.is_stub:
        return None
    return m.loader.data_file(name)


def note_written(m: AbstractMachine, file: Value, contents: Value = UNKNOWN) -> None:
    if (name := path_text(file)) is not None:
        m.store.write(m.world, ("file", name), contents)


def written_to(m: AbstractMachine, file: Value) -> Value:
    """What the script has saved at this path, or MISSING."""
    return m.settle(m.world.slots.get(("file", path_text(file)), MISSING))


def _named(m: AbstractMachine, kind: str, name: str | None) -> Value:
    if name is None:
        return UNKNOWN
    instance = new_instance(m, kind)
    instance.slots.update({_NAME: name, LOWERED: UNKNOWN})
    return instance


@native("os.path", "join")
def join(m: AbstractMachine, *parts: Value) -> Value:
    texts = [part if isinstance(part, str) else path_text(part) for part in parts]
    known = [text for text in texts if text is not None]
    return os.path.join(*known) if known and len(known) == len(parts) else SOME_STR


@native("os.path", "dirname")
def folder_name(m: AbstractMachine, path: Value) -> Value:
    return os.path.dirname(path) if isinstance(path, str) else SOME_STR


@native("pathlib", "Path")
@native(PATH, "__truediv__ joinpath")
def new_path(m: AbstractMachine, *parts: Value) -> Value:
    return _named(m, PATH, path_text(join(m, *parts or (".",))))


@native("os.path", "abspath realpath")
@native(PATH, "resolve absolute")
def absolute(m: AbstractMachine, path: Value) -> Value:
    return path if os.path.isabs(path_text(path) or "") else UNKNOWN


@native_property(PATH, "parent")
def parent(m: AbstractMachine, path: Instance) -> Value:
    return new_path(m, folder_name(m, path_text(path)))


@native(PATH, "with_name")
def sibling(m: AbstractMachine, path: Instance, name: Value) -> Value:
    return new_path(m, parent(m, path), name)


@native(PATH, "__eq__ __ne__")
@native(_TEXT, "__eq__ __ne__")
def compared(m: AbstractMachine, one: Value, other: Value) -> Value:
    return UNKNOWN


@native("builtins", "open", spread=True)
@native(PATH, "open", spread=True)
def open_file(
    m: AbstractMachine, /, file: Value = UNKNOWN, mode: Value = "r", *args: Value, **options: Value
) -> Value:
    m.possible_raises += 1
    if mode not in ("r", "rb", "rt"):
        note_written(m, file)
    return _named(m, _FILE, path_text(file))


@native(PATH, "write_text write_bytes", spread=True)
def write(m: AbstractMachine, path: Value, /, *args: Value, **options: Value) -> Value:
    note_written(m, path)
    return UNKNOWN


@native(PATH, "read_text read_bytes")
@native(_FILE, "read")
def read(m: AbstractMachine, file: Value, *, encoding: Value = None) -> Value:
    m.possible_raises += 1
    return _named(m, _TEXT, path_text(file))


@native(_FILE, "__enter__ __exit__")
def itself(m: AbstractMachine, file: Value, *exception: Value) -> Value:
    return file
