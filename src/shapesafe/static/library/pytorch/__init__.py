"""The parts of torch that are not operators. Importing this registers their natives."""

from shapesafe.static.library.pytorch import containers, joining, modes, module, tensors  # noqa: F401
