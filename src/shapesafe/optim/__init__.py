"""torch's optimizers, bound to the parameters that they were made for."""

from shapesafe.optim.creation import adopt, init_optimizer
from shapesafe.optim.groups import Group
from shapesafe.optim.options import (
    LBFGS,
    SGD,
    Adagrad,
    Adam,
    AdamW,
    Adopted,
    FirstOrder,
    Options,
    RMSprop,
)
from shapesafe.optim.state import OptimizerState
from shapesafe.optim.steps import apply_gradients, run_step

__all__ = [
    "LBFGS",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adopted",
    "FirstOrder",
    "Group",
    "OptimizerState",
    "Options",
    "RMSprop",
    "adopt",
    "apply_gradients",
    "init_optimizer",
    "run_step",
]
