"""What the checks on parameters share: a tensor that an optimizer holds is trained after all."""

from torch import Tensor
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from shapesafe.dryrun.events import Backward, Listener
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.session import Session
from shapesafe.spec.findings import Severity


class UntrainedCheck(Listener):
    """Looks once at each leaf that gets a gradient."""

    def __init__(self, session: Session, severity: Severity = "warning") -> None:
        self.session = session
        self._severity: Severity = severity
        self._seen = WeakIdKeyDictionary()
        self._has_reported = False

    def problems(self, leaves: list[Tensor]) -> list[Problem | None]:
        """Return what is wrong with each leaf."""
        raise NotImplementedError

    def after_backward(self, backward: Backward) -> None:
        leaves = [leaf for leaf in backward.leaves if leaf not in self._seen]
        if not (backward.accumulates and leaves):
            return
        for leaf, problem in zip(leaves, self.problems(leaves), strict=True):
            self._seen[leaf] = problem
            if problem is not None:
                self._has_reported = True
                self.session.report(problem, self._severity)

    def before_step(self, optimizer: Optimizer) -> None:
        for group in optimizer.param_groups if self._has_reported else ():
            for tensor in group["params"]:
                _, leaf = self.session.fakes.get(id(tensor), (None, tensor))
                if problem := self._seen.get(leaf):  # type: ignore[no-untyped-call]
                    self.session.withdraw(problem)
