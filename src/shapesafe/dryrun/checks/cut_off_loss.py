"""Finds the line at which a loss lost its gradient."""

from dataclasses import replace

from torch import Tensor

from shapesafe.dryrun.events import Backward, Listener
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.problems import Problem, expression_at
from shapesafe.dryrun.session import Session


class CutOffLoss(Listener):
    def __init__(self, session: Session) -> None:
        self._session = session

    def backward_failed(self, backward: Backward, error: Exception) -> None:
        loss = next((root for root in backward.roots if not root.requires_grad), None)
        if loss is not None and backward.accumulates and backward.node is None:
            problem = cut_off(loss, "the loss is cut off from the parameters")
            self._session.blame(error).problem = replace(
                problem, site=problem.site or backward.site
            )


def cut_off(loss: Tensor, text: str) -> Problem:
    """The loss has no graph, or one that reaches no parameter."""
    site = loss.cut if isinstance(loss, FakeTensor) else None
    if site is None:
        advice = "Look for .detach(), .item(), argmax, torch.tensor(...) or torch.no_grad()."
        return Problem(None, "grad", text, notes=(advice,))
    cause = f"{text}: {expression_at(site) or 'this line'} has no gradient"
    advice = "Compute the loss from tensors that were never detached, rounded or made into numbers."
    return Problem(site, "grad", cause, notes=(advice,))
