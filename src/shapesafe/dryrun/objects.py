"""Whose class an object has, and its attributes."""

import sys
from types import MemberDescriptorType

from shapesafe.dryrun.sites import Owner, owner_of


def is_users(cls: type) -> bool:
    if cls.__module__.partition(".")[0] in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return file is None or owner_of(file) is Owner.USER


def slots_of(value: object) -> dict[str, object]:
    tables = (vars(cls) for cls in type(value).__mro__ if "__slots__" in vars(cls))
    names = [n for table in tables for n, v in table.items() if isinstance(v, MemberDescriptorType)]
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def attributes_of(value: object) -> dict[str, object]:
    return {**getattr(value, "__dict__", {}), **slots_of(value)}


def packages_of(cls: type) -> set[str]:
    """Also of its bases, since a class that is made on the fly may have no package."""
    packages = {base.__module__.partition(".")[0] for base in cls.__mro__}
    return packages - sys.stdlib_module_names - {"torch"}
