"""Random generators of a GPU that need not be present."""

from weakref import WeakValueDictionary

import torch

from shapesafe.torch_compat import dryrun as internals

# An operator is handed another Python object for the same generator.
_by_identity: WeakValueDictionary[int, "FakeGenerator"] = WeakValueDictionary()


class FakeGenerator(internals.Generator):  # type: ignore[misc]
    """One of the CPU that says it is a GPU's. Fake operators draw nothing from it."""

    device: torch.device = torch.device("cuda")

    @staticmethod
    def on(device: torch.device) -> "FakeGenerator":
        generator = FakeGenerator()
        generator.device = device
        _by_identity[internals.generator_identity(generator)] = generator
        return generator


def device_of(generator: torch.Generator) -> torch.device:
    return _by_identity.get(internals.generator_identity(generator), generator).device
