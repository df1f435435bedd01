"""NumPy's arrays. Importing this registers their natives."""

from shapesafe.static.library.numpy import conversions, factories, files, operations  # noqa: F401
