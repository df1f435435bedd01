"""The random generators of Python, NumPy and torch: saving them, and lending them to the data."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from shapesafe.dryrun.model.isolation.generators import Generator, has_generator_state
from shapesafe.training.reachability import reachable


def derive_seed(*parts: int | str) -> int:
    """A seed for one purpose, unrelated to the seeds of neighbouring epochs, batches or runs."""
    return int.from_bytes(hashlib.sha256("/".join(map(str, parts)).encode()).digest()[:4])


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def global_state(device: torch.device) -> dict[str, Any]:
    """The state of every global generator that a step on `device` can draw from."""
    state = {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "cpu": torch.get_rng_state(),
    }
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_global_state(state: dict[str, Any], device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)


@contextmanager
def globals_preserved(device: torch.device) -> Iterator[None]:
    state = global_state(device)
    try:
        yield
    finally:
        set_global_state(state, device)


class PrivateRandom:
    """Inside `with`, the global CPU generators are a second set, which keeps its place.

    Data is read there. Its shuffles and augmentations then do not depend on what dropout drew in
    between, so they can be replayed after a resume, and are the same in every process.
    """

    def __init__(self, seed: int) -> None:
        self._python = random.Random(seed).getstate()
        self._numpy: np.random.BitGenerator = np.random.MT19937(seed)
        self._torch = torch.Generator().manual_seed(seed).get_state()
        self._outer_numpy: dict[str, Any] = {}

    @classmethod
    def as_seeded(cls, seed: int) -> Self:
        """In the state that `seed_globals` gives."""
        private = cls(seed)
        with private:
            np.random.seed(seed)
        return private

    def state_dict(self) -> dict[str, Any]:
        return {"python": self._python, "numpy": self._numpy.state, "cpu": self._torch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._python, self._torch = state["python"], state["cpu"]
        self._numpy.state = state["numpy"]

    def __enter__(self) -> None:
        self._outer_numpy = np.random.get_state(legacy=False)
        self.swap()

    def __exit__(self, *error: object) -> None:
        self.swap()
        # NumPy makes normal numbers in pairs, and a swap drops the one that it has left over.
        if self._outer_numpy["has_gauss"]:
            np.random.set_state(self._outer_numpy)

    def swap(self) -> None:
        """Enter or leave. Quicker than `with`, for use inside another `PrivateRandom`."""
        outer = random.getstate(), get_bit_generator(), torch.get_rng_state()
        random.setstate(self._python)
        set_bit_generator(self._numpy)  # 200 times quicker than copying its state
        torch.set_rng_state(self._torch)
        self._python, self._numpy, self._torch = outer


def generators_in_reach(
    roots: Iterable[tuple[str, object]], apart_from: Iterable[object] = ()
) -> dict[str, Generator]:
    """The generators that these objects refer to, by their paths, without the global ones."""
    shared = [
        torch.default_generator,
        vars(random).get("_inst"),
        vars(np.random.mtrand).get("_rand"),
    ]
    found = reachable(roots, [*shared, *apart_from])
    return {name: value for name, value in found.items() if has_generator_state(value)}
