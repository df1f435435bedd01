"""Gives torch's optimizers the memory that they take on CUDA.

There they update all parameters at once by default, with a temporary copy of each. On a stand-in
they go one by one, which takes less for a deep model and more for one large table.
"""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, Final

from shapesafe.dryrun.environment.patches import Patch, Row
from shapesafe.dryrun.fake.devices import shown
from shapesafe.dryrun.fake.tensor import fakes_in

_ADAPTIVE: Final = ("adam", "adamw", "nadam", "radam", "rmsprop", "adagrad", "adadelta")


def _copies(name: str, options: Mapping[str, Any]) -> int:
    """Return how many temporary copies of the parameters a foreach step makes, at least."""
    decays_apart = name == "adamw" or options.get("decoupled_weight_decay")
    changes = options.get("maximize") or (options.get("weight_decay") and not decays_apart)
    return (name in _ADAPTIVE) + bool(changes)


def _updating(name: str, session: Any, original: Callable[..., None]) -> Callable[..., None]:
    def update(params: Any, *args: Any, **options: Any) -> None:
        ledger = session.ledger
        is_default = options.get("foreach") is None and options.get("fused") is None
        is_special = options.get("differentiable") or options.get("has_sparse_grad")
        on_cuda = session.is_here() and shown(ledger.place).type == "cuda"
        if is_special or ledger.is_paused or not (is_default and on_cuda):
            return original(params, *args, **options)
        ledger.is_paused = name in _ADAPTIVE  # SGD makes its state here.
        try:
            original(params, *args, **options)
        finally:
            ledger.is_paused = False
        session.workspaces.hold_copies(list(fakes_in(params)) * _copies(name, options))

    return update


ROWS: Final[list[Row]] = [
    Patch(import_module(f"torch.optim.{name}"), name, partial(_updating, name))
    for name in (*_ADAPTIVE, "sgd")
]
