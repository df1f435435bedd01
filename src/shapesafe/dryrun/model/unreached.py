"""Parameters that the loss reaches in none of preflight's runs."""

import dis
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.model.subject import Subject
from shapesafe.dryrun.problems import Problem, expression_at
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import Site, assignment_of, definition_of
from shapesafe.dryrun.syntax import is_in_assert
from shapesafe.params import named_modules
from shapesafe.params.losses import graph_nodes
from shapesafe.torch_compat import dryrun as internals

_MOST_NAMES = 4
_DETACHING = (Tensor.detach, torch.detach, torch.tensor, Tensor.item)


class Cuts(Listener):
    """Notes, for each parameter, the last line that detached something computed from it."""

    def __init__(self, session: Session, model: nn.Module, found: dict[str, Site]) -> None:
        self._session, self._model, self._found = session, model, found

    def function(
        self, function: object, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> None:
        site, source = self._session.site, next(iter(args), None)
        if function not in _DETACHING or site is None or not isinstance(source, Tensor):
            return
        with internals.no_torch_function():
            leaves = {id(leaf) for _, leaf in graph_nodes(source)}
        for name, module in named_modules(self._model):
            for own, parameter in module.named_parameters(name, recurse=False):
                if id(parameter) in leaves:
                    self._found[own] = site


def is_used_later(subject: Subject, parameter: str, called: Collection[str]) -> bool:
    """Whether code names a layer that never ran, after a test such as `step > warmup`."""
    modules, parts = dict(named_modules(subject.model)), parameter.split(".")
    for depth, attribute in enumerate(parts):
        path = ".".join(parts[: depth + 1])
        if not any(f"{name}.".startswith(f"{path}.") for name in called):
            classes = type(modules.get(".".join(parts[:depth]))).__mro__
            methods = [f for cls in classes for name, f in vars(cls).items() if name != "__init__"]
            return any(_names_after_a_count(f, attribute) for f in [*methods, subject.loss])
    return False


def _names_after_a_count(function: object, attribute: str) -> bool:
    if (definition := definition_of(function)) is None:
        return False
    has_counted = False
    for instruction in dis.get_instructions(definition.code):
        if instruction.opname.endswith("_OP") and re.search("[<>%]", instruction.argrepr):
            has_counted |= not is_in_assert(Site(definition.code, instruction.offset))
        elif has_counted and instruction.argval == attribute:
            return True
    return False


def unreached(
    subject: Subject, missed: Collection[str], cuts: Mapping[str, Site]
) -> Iterator[Problem]:
    """One warning for each line that detaches, or else defines, some of these parameters."""
    modules = dict(named_modules(subject.model))
    by_site: dict[Site | None, list[str]] = {}
    for name in missed:
        by_site.setdefault(cuts.get(name) or _definition(modules, name), []).append(name)
    for site, names in by_site.items():
        more = len(names) - _MOST_NAMES
        listed = ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
        they, them = ("it", "it") if len(names) == 1 else ("they", "them")
        text = f"the loss never reaches {listed}, so {they} would not be trained"
        advice = (
            f"Unless a later step uses {them}, remove {them} or freeze {them} with "
            "requires_grad_(False)."
        )
        if names[0] in cuts:
            text += f": {expression_at(site) or 'this line'} cuts {them} off"
            advice = f"If that is meant, freeze {them} with requires_grad_(False)."
        yield Problem(site, "grad", text, notes=(advice,))


def _definition(modules: dict[str, nn.Module], name: str) -> Site | None:
    """The innermost assignment on the way to this parameter that is not torch's own."""
    parts = name.split(".")
    for depth in reversed(range(len(parts))):
        owner = modules.get(".".join(parts[:depth]))
        if owner is not None and (site := assignment_of(owner, parts[depth])):
            return site
    return None
