"""The parts of torch that are not operators. Importing this registers their natives."""

from shapesafe.static.library.pytorch import (  # noqa: F401
    autograd,
    checkpoints,
    containers,
    data,
    joining,
    modes,
    module,
    optimizers,
    tensors,
)
