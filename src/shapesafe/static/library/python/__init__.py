"""The built-ins and the standard library. Importing this registers their natives."""

from shapesafe.static.library.python import (  # noqa: F401
    containers,
    dicts,
    introspection,
    iterators,
    numbers,
    standard,
    text,
)
