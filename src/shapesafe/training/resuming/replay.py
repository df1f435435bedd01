"""Redoing, on a resume, what callbacks had done to the run's set-up before it was saved.

The script builds the model and optimizer as they were at step 0. If a callback has since
unfrozen a layer or switched the optimizer, the checkpoint would not fit them.
"""

from typing import Any

from shapesafe import optim
from shapesafe.params import ParameterMismatchError
from shapesafe.params.naming import held_parameters
from shapesafe.training.checkpoints import Checkpoint
from shapesafe.training.checkpoints.optimizers import packed_groups
from shapesafe.training.run import Run

_OPTIONS = {
    kind.__name__: kind
    for kind in (optim.SGD, optim.Adam, optim.AdamW, optim.Adagrad, optim.RMSprop, optim.LBFGS)
}


def setup_of(run: Run[Any, Any]) -> dict[str, Any]:
    """Describe the optimizer and what is frozen, to tell a script's changes from a callback's."""
    return {
        "optimizer": type(run.optimizer.torch_optimizer).__name__,
        "groups": [sorted(group["params"]) for group in packed_groups(run.optimizer)],
        "frozen": sorted(e.name for e in held_parameters(run.model) if not e.tensor.requires_grad),
    }


def replay_changes(run: Run[Any, Any], checkpoint: Checkpoint) -> None:
    checkpoint.check(run.model)
    trainable = {
        row["name"]: row["requires_grad"] for row in checkpoint.contents["model"]["signature"]
    }
    for each in held_parameters(run.model):
        each.tensor.requires_grad_(trainable.get(each.name, each.tensor.requires_grad))
    saved = checkpoint.contents["optimizer"]["state"]
    if _fits(run, saved):
        return
    run.optimizer.rebind(run.model)
    if _fits(run, saved) or "options" not in saved:  # an adopted optimizer cannot be made again
        return
    groups = [_group_of(set(group["params"])) for group in saved["param_groups"] if group["params"]]
    options = _OPTIONS[saved["optimizer"]](**saved["options"])
    run.optimizer = optim.init_optimizer(options, run.model, groups)


def _fits(run: Run[Any, Any], saved: dict[str, Any]) -> bool:
    try:
        run.optimizer.check_state_dict(saved)
    except ParameterMismatchError:
        return False
    return True


def _group_of(names: set[str]) -> optim.Group:
    return optim.Group(lambda name, parameter: name in names)
