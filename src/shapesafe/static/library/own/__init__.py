"""shapesafe's own functions. Importing this registers their natives."""

from shapesafe.static.library.own import annotations, optimizers, parameters  # noqa: F401
