"""Finds trainable tensors that a module holds where `parameters()` does not look."""

from torch import Tensor

from shapesafe.dryrun.checks.untrained import UntrainedCheck
from shapesafe.dryrun.module_tree import Contents, Holding
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import assignment_of
from shapesafe.params.losses import graph_nodes
from shapesafe.torch_compat import dryrun as internals


class UnregisteredParameters(UntrainedCheck):
    def problems(self, leaves: list[Tensor]) -> list[Problem | None]:
        contents = self.session.tree.contents()
        return [unregistered(self.session, contents, leaf) for leaf in leaves]


def unregistered(session: Session, contents: Contents, fake: Tensor) -> Problem | None:
    """Return the problem, if a module holds this trainable tensor but has not registered it."""
    original = session.original(fake)
    tensor = fake if original is None else original
    holding = contents.holding(tensor)
    if holding is None or id(tensor) in contents.registered:
        return None
    with internals.no_torch_function():
        leaves = (leaf for _, leaf in graph_nodes(tensor) if leaf is not None)
        if not tensor.requires_grad or any(id(leaf) in contents.registered for leaf in leaves):
            return None  # It is a constant, or was computed from a parameter.
    text = (
        f"self.{holding.path} is used and trainable but not registered, "
        "so it would never be trained, moved or saved"
    )
    site = assignment_of(holding.owner, holding.attribute)
    owner = session.tree.name(holding.owner)
    return Problem(site, "parameters", text, owner, notes=(_advice(holding),))


def _advice(holding: Holding) -> str:
    value = vars(holding.owner).get(holding.attribute)
    if not isinstance(value, list | tuple | dict):
        return (
            f"Assign an nn.Parameter or an nn.Module to self.{holding.attribute}, "
            "with no .to() or arithmetic after nn.Parameter(...)."
        )
    items = value.values() if isinstance(value, dict) else value
    kind = "Parameter" if any(isinstance(item, Tensor) for item in items) else "Module"
    return f"Make self.{holding.attribute} an nn.{kind}{'Dict' if items is not value else 'List'}."
