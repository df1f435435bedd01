"""Keeps the arguments with which a loss called the model, to repeat that call in eval mode."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from shapesafe.dryrun.model.inputs import map_inputs
from shapesafe.dryrun.session import Session
from shapesafe.torch_compat.containers import leaves
from shapesafe.torch_compat.dryrun import is_transformed


class SavedCall:
    """Arguments to use again later, which keep neither a graph nor the run's memory alive."""

    def __init__(self, session: Session, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._session, self._store = session, Session()
        self._saved = _copied([args, kwargs], session, self._store)

    @staticmethod
    def can_save(*arguments: object) -> bool:
        """Not an object such as a cache, which the first call may have changed."""
        return all(
            not is_transformed(leaf) if isinstance(leaf, Tensor) else not hasattr(leaf, "__dict__")
            for leaf in leaves(arguments)
        )

    def arguments(self) -> list[Any]:
        return _copied(self._saved, self._store, self._session)


def _copied(values: Sequence[Any], source: Session, target: Session) -> list[Any]:
    return map_inputs(lambda t: target.imitate(t) if source.owns(t) else t, values)
