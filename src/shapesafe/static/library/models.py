"""Finds a library's model from its name, where the library itself asks a registry."""

import itertools

from shapesafe.static.language.modules import lookup
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native
from shapesafe.static.objects.definitions import ClassValue, Module, RecordField
from shapesafe.static.objects.heap import MISSING
from shapesafe.static.values import UNKNOWN, Value


@native("torch._shapesafe", "in_source")
def in_source(m: AbstractMachine, module: str, name: str) -> Value:
    """The name as an installed module's own source has it, for a stub to build on."""
    found = m.loader.absolute(module, m.main)
    value = lookup(m, found, name) if isinstance(found, Module) else MISSING
    return UNKNOWN if value is MISSING else m.settle(value)


@native("torch._shapesafe", "module_with_function")
def module_with_function(m: AbstractMachine, package: str, name: Value) -> Value:
    """The module directly within this package that defines the function."""
    found = m.loader.absolute(package, m.main)
    if not (isinstance(name, str) and isinstance(found, Module) and found.folder):
        return UNKNOWN
    return _defining(m, found, "*.py", name)


@native("torch._shapesafe", "transformers_class")
def transformers_class(m: AbstractMachine, name: Value) -> Value:
    """A model or a config, from the folders whose names begin as its own does."""
    models = m.loader.absolute("transformers.models", m.main)
    if not (isinstance(name, str) and isinstance(models, Module) and models.folder):
        return UNKNOWN
    plain = name.lower().replace("_", "")
    folders = {path.name: path.name.replace("_", "") for path in models.folder.iterdir()}
    near = (
        folder
        for folder, letters in folders.items()
        if letters[:2] and plain.startswith(letters[:3])
    )
    kind = "configuration" if name.endswith("Config") else "modeling"
    for folder in sorted(
        near, key=lambda one: (-_shared_letters(folders[one], plain), len(one), one)
    ):
        package = m.loader.submodule(models, folder)
        if isinstance(package, Module) and isinstance(
            home := _defining(m, package, f"{kind}_*.py", name), Module
        ):
            return m.attribute(home, name)
    return UNKNOWN


def _shared_letters(one: str, other: str) -> int:
    return sum(itertools.takewhile(bool, map(str.__eq__, one, other)))


def _defining(m: AbstractMachine, package: Module, pattern: str, name: str) -> Value:
    for stem in m.loader.files_that_may_define(package, pattern, name):
        module = m.loader.submodule(package, stem)
        if isinstance(module, Module) and module.defines(name):
            return module
    return UNKNOWN


@native("torch._shapesafe", "default_of_field")
def default_of_field(m: AbstractMachine, value: Value) -> Value:
    """What a class attribute gives an instance, if it may be a `dataclasses.field(...)`."""
    if not isinstance(value, RecordField):
        return value
    if value.factory is not MISSING:
        return m.call(value.factory, (), {})
    return UNKNOWN if value.default is MISSING else value.default


@native("torch._shapesafe", "declared_fields")
def declared_fields(m: AbstractMachine, cls: Value) -> Value:
    """The names that a class and its bases assign as `dataclasses.field(...)`."""
    bases = cls.mro if isinstance(cls, ClassValue) else ()
    return tuple(
        {
            name: None
            for base in bases
            for name, value in base.slots.items()
            if isinstance(value, RecordField)
        }
    )
