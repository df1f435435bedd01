"""Notes each `x.view(-1, n)`, which moves into the batch whatever does not fit into `n`."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import torch
from torch import Tensor

from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import Site

_RESHAPES: Final = (Tensor.view, Tensor.reshape, torch.reshape)


class Reshape(NamedTuple):
    before: Spec
    after: Spec

    @property
    def keeps_the_batch(self) -> bool:
        return self.before.shape[:1] == self.after.shape[:1]


class Reshapes(Listener):
    def __init__(self, session: Session, found: dict[Site | None, Reshape]) -> None:
        self._session, self._found = session, found

    def function(
        self, function: object, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> None:
        if function not in _RESHAPES or len(args) < 2 or not isinstance(result, FakeTensor):
            return
        sizes = args[1] if isinstance(args[1], tuple | list) else args[1:]
        if len(sizes) > 1 and type(sizes[0]) is int and sizes[0] == -1:
            self._found.setdefault(self._session.site, Reshape(args[0].spec, result.spec))
