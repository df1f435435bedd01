"""Where a script's settings come from. Importing this registers the natives."""

from shapesafe.static.library.scripts import configuration, files, options  # noqa: F401
