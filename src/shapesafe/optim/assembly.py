"""Making torch's optimizer from options and groups."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer

from shapesafe.optim import lbfgs, rates
from shapesafe.optim.groups import Selector, group_index
from shapesafe.optim.options import LBFGS, Options
from shapesafe.params.naming import Held
from shapesafe.torch_compat.optimizers import accepted_options


def build(
    options: Options,
    overridden: Sequence[Options],
    selectors: Sequence[Selector],
    held: Sequence[Held],
) -> Optimizer:
    """torch's optimizer, with the user's groups in order and then one for the rest, if any.

    A group whose parameters are all frozen stays, empty, and so does the one for the rest:
    unfreezing them later must leave the number of groups, which schedulers rely on, as it is.
    """
    places = [group_index(selectors, each) for each in held]
    members: list[list[Tensor]] = [[] for _ in range(max(len(selectors), max(places) + 1))]
    for each, place in zip(held, places, strict=True):
        if each.tensor.requires_grad:
            members[place].append(each.tensor)
    chosen = [*overridden, options]
    optimizer: Optimizer
    if isinstance(options, LBFGS):
        lbfgs.require_one_vector(members)
        optimizer = lbfgs.make(members[0], chosen[0].as_dict())
    else:
        torch_class = type(options).torch_class
        given = [accepted_options(torch_class, each.as_dict()) for each in chosen]
        groups = [given[at] | {"params": params} for at, params in enumerate(members)]
        optimizer = torch_class(groups, **given[-1])
    rates.record_ratios(optimizer.param_groups, optimizer.defaults["lr"])
    optimizer.state.clear()
    start_accumulators(optimizer)
    return optimizer


def start_accumulators(optimizer: Optimizer) -> None:
    """Starts Adagrad's sums, for which torch ignores a group's own initial value."""
    if type(optimizer) is not torch.optim.Adagrad:
        return
    for group in optimizer.param_groups:
        value = group["initial_accumulator_value"]
        for parameter in group["params"]:
            if not optimizer.state[parameter]:
                start = complex(value, value) if parameter.is_complex() else value
                optimizer.state[parameter] = {
                    "step": torch.tensor(0.0, device=parameter.device if group["fused"] else "cpu"),
                    "sum": torch.full_like(parameter, start),
                }
