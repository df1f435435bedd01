"""Finds an optimizer that does not hold the parameters which are being trained."""

import gc
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.optim import Optimizer

from shapesafe.dryrun.environment.patches import replaced
from shapesafe.dryrun.events import Backward, Listener
from shapesafe.dryrun.problems import Problem, expression_at
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import Site, current_site

_STEPS_LOOKED_AT = 3


class OptimizerParameters(Listener):
    """A model that is rebuilt, or a head that is replaced, after its optimizer was made."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._made_at: weakref.WeakKeyDictionary[Optimizer, Site | None] = (
            weakref.WeakKeyDictionary()
        )
        self._owners: dict[int, tuple[weakref.ref[Tensor], weakref.ref[nn.Module]]] = {}
        self._reached: dict[int, weakref.ref[Tensor]] = {}
        """The parameters that have had a gradient."""
        self._looks: dict[int, int] = {}
        self._called: weakref.WeakSet[nn.Module] = weakref.WeakSet()

    @contextmanager
    def active(self) -> Iterator[None]:
        add_group = Optimizer.add_param_group

        def added(optimizer: Optimizer, param_group: dict[str, Any]) -> None:
            self._made_at.setdefault(optimizer, current_site())
            add_group(optimizer, param_group)

        def registered(module: nn.Module, name: str, parameter: Tensor | None) -> None:
            if parameter is not None:
                self._owners[id(parameter)] = weakref.ref(parameter), weakref.ref(module)

        hook = register_module_parameter_registration_hook(registered)
        with replaced(Optimizer, "add_param_group", added), hook:
            yield

    def module_call(self, module: nn.Module, args: Sequence[Any]) -> None:
        if len(self._session.modules) == 1:
            self._called.add(module)

    def after_backward(self, backward: Backward) -> None:
        for leaf in backward.leaves if backward.accumulates else ():
            known = self._reached.get(id(leaf))
            if known is None or known() is not leaf:
                self._reached[id(leaf)] = weakref.ref(leaf)
                self._looks.clear()

    def before_step(self, optimizer: Optimizer) -> None:
        looks = self._looks[id(optimizer)] = self._looks.get(id(optimizer), 0) + 1
        if looks <= _STEPS_LOOKED_AT and (unheld := self._unheld()):
            held = [p for group in optimizer.param_groups for p in group["params"]]
            if self._is_out_of_date(held):
                self._report(optimizer, unheld)
        self._called.clear()

    def _unheld(self) -> dict[str, Tensor]:
        """Of the modules called since the last step: what has a gradient, and no optimizer."""
        groups = (group for optimizer in self._made_at for group in optimizer.param_groups)
        held = {id(parameter) for group in groups for parameter in group["params"]}
        return {
            name: parameter
            for module in self._called
            for name, parameter in module.named_parameters()
            if id(parameter) not in held and parameter.grad is not None
        }

    def _is_out_of_date(self, held: list[Tensor]) -> bool:
        """Whether it holds parameters of a module that is gone, or only of ones that sit idle."""
        in_use = {id(parameter) for module in self._called for parameter in module.parameters()}
        idle = [p for p in held if id(p) not in in_use and self._was_registered(p)]
        if not idle:
            return False
        if len(idle) == len(held) and all(parameter.grad is None for parameter in held):
            return True
        gc.collect()
        return any(self._is_orphan(parameter) for parameter in idle)

    def _was_registered(self, parameter: Tensor) -> bool:
        return id(parameter) in self._owners and self._owners[id(parameter)][0]() is parameter

    def _is_orphan(self, parameter: Tensor) -> bool:
        owner = self._owners[id(parameter)][1]()
        return owner is None or all(p is not parameter for p in owner.parameters(recurse=False))

    def _report(self, optimizer: Optimizer, unheld: dict[str, Tensor]) -> None:
        site, made_at = current_site(), self._made_at.get(optimizer)
        first, *others = unheld
        more = f" and {len(others)} more" if others else ""
        text = (
            f"{expression_at(site) or 'this step'} leaves {first}{more} untrained: the optimizer "
            "was made for parameters that the model no longer has"
        )
        notes = ["Make the optimizer after the model is complete, and again for each new model."]
        if site is not None and made_at is not None:
            notes.insert(0, f"the optimizer was made on {made_at.seen_from(site.file)}")
        self._session.report(Problem(site, "parameters", text, notes=tuple(notes)))
