"""A pass over the validation data."""

from collections.abc import Callable

import torch

from shapesafe.torch_compat.sharding import reshard
from shapesafe.training.data.feed import Feed
from shapesafe.training.data.randomness import globals_preserved
from shapesafe.training.distributed.replicas import Replica
from shapesafe.training.distributed.world import World
from shapesafe.training.reports.means import Means
from shapesafe.training.step.objective import as_floats
from shapesafe.training.step.placement import Modes, Placement


def evaluate(
    replica: Replica,
    feed: Feed,
    placement: Placement,
    world: World,
    is_interrupted: Callable[[], bool],
) -> dict[str, float] | None:
    """The mean of each metric, as "val_...". Training goes on as if this had not happened.

    Returns None if it was interrupted, and can then be done again with the same result.
    """
    means, before = Means(), feed.source.state_dict(0)
    is_done = False
    with Modes(replica.model), globals_preserved(placement.device), torch.no_grad():
        replica.model.eval()
        try:
            for [part] in feed.steps(epoch=0, start=0, accumulate=1):
                if feed.source.is_reusable and is_interrupted():
                    break
                with placement.precision():
                    loss, aux = replica.local_loss(placement.place(part.batch))
                means.add(as_floats(loss, aux), part.size)
            else:
                is_done = True
        except Exception:  # the signal may have ended a loader's workers
            if world.size > 1 or not feed.source.is_reusable or not is_interrupted():
                raise
    reshard(replica.model)
    if not is_done:
        feed.source.load_state_dict(before)
        return None
    return {
        f"val_{name}": mean for name, mean in Means().merge(world.gather(means)).result().items()
    }
