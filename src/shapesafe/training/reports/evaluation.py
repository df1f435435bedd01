"""A pass over the validation data."""

import torch

from shapesafe.torch_compat.sharding import reshard
from shapesafe.training.data.batches import size_of
from shapesafe.training.data.feed import Feed
from shapesafe.training.data.randomness import globals_preserved
from shapesafe.training.distributed.replicas import Replica
from shapesafe.training.distributed.world import World
from shapesafe.training.reports.means import Means
from shapesafe.training.step.objective import as_floats
from shapesafe.training.step.placement import Modes, Placement


def evaluate(replica: Replica, feed: Feed, placement: Placement, world: World) -> dict[str, float]:
    """The mean of each metric, as "val_...". Training goes on as if this had not happened."""
    means = Means()
    with Modes(replica.model), globals_preserved(placement.device), torch.no_grad():
        replica.model.eval()
        for [part] in feed.steps(epoch=0, start=0, accumulate=1):
            with placement.precision():
                loss, aux = replica.local_loss(placement.place(part.batch))
            means.add(as_floats(loss, aux), size_of(part.batch, part.drawn) if part.weight else 0)
    reshard(replica.model)
    return {
        f"val_{name}": mean for name, mean in Means().merge(world.gather(means)).result().items()
    }
