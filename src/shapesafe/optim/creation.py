"""Making an optimizer state, from options or from an optimizer that exists."""

from collections.abc import Iterable
from typing import TypeVar

from torch.optim import Optimizer

from shapesafe.optim import assembly, fusion, saved
from shapesafe.optim.binding import Binding, parameters_of
from shapesafe.optim.groups import Group, Selector, require_matches
from shapesafe.optim.options import Adopted, Options, T
from shapesafe.optim.state import M, OptimizerState
from shapesafe.params import ParameterType
from shapesafe.params.errors import mismatch
from shapesafe.params.naming import describe, held_parameters, model_name

OptionsT = TypeVar("OptionsT", bound=Options)


def init_optimizer(
    options: OptionsT, model: M, groups: Iterable[Group] | None = None
) -> OptimizerState[OptionsT, M]:
    """An optimizer state for the model's trainable parameters.

    >>> model = nn.Linear(4, 2)
    >>> state = init_optimizer(AdamW(lr=1e-3), model, groups=[Group("bias", weight_decay=0)])

    Each `Group` overrides some options for the parameters it selects; the first match wins.
    Make the state after moving, casting and freezing the model.
    """
    _require_options(options)
    held = held_parameters(model)
    if not any(each.tensor.requires_grad for each in held):
        cause = "all of them are frozen" if held else "are its layers in a plain list or dict?"
        raise ValueError(f"{model_name(model)} has no trainable parameters: {cause}")
    chosen = _require_groups(groups)
    overridden = [group.applied_to(options) for group in chosen]
    require_matches(chosen, held)
    selectors = [Selector(group.match) for group in chosen]
    optimizer = assembly.build(options, overridden, selectors, held)
    fusion.choose_kernels(optimizer)
    return OptimizerState(options, optimizer, Binding(model, held), selectors)


def adopt(torch_optimizer: T, model: M) -> OptimizerState[Adopted[T], M]:
    """A state for any torch optimizer over all or some of the model's parameters.

    >>> model = nn.Linear(4, 2)
    >>> state = adopt(torch.optim.NAdam(model.parameters()), model)

    The optimizer keeps its own options and kernels. From now on its steps are checked too.
    """
    if not isinstance(torch_optimizer, Optimizer):
        raise TypeError(
            f"adopt takes a torch.optim.Optimizer, got {describe(torch_optimizer)}. "
            "For shapesafe's own options, use init_optimizer."
        )
    binding = Binding(model, held_parameters(model))
    trained = parameters_of(torch_optimizer)
    if foreign := [(at, p) for at, p in enumerate(trained) if id(p) not in binding.names]:
        held = set(map(id, trained))
        left_out = [each.name for each in binding.held if id(each.tensor) not in held]
        problems = [f"its tensor {at}, {ParameterType.of('', p).show()}" for at, p in foreign]
        hint = f" It does not train {', '.join(left_out[:8])}." if left_out else ""
        raise mismatch(
            f"this {type(torch_optimizer).__name__} holds tensors that are not parameters of "
            f"{model_name(model)}",
            problems,
            f"It was made for another model, or before a layer was replaced.{hint} "
            "To train several modules with it, pass them in one nn.ModuleDict.",
        )
    if misplaced := list(saved.misplaced_moments(torch_optimizer, binding)):
        raise mismatch(
            f"the state of this {type(torch_optimizer).__name__} does not fit its parameters",
            misplaced,
            "The model was moved or cast after the optimizer made its state. "
            "optimizer.load_state_dict(optimizer.state_dict()) converts it.",
        )
    options = Adopted(type(torch_optimizer), dict(torch_optimizer.defaults))
    return OptimizerState(options, torch_optimizer, binding)


def _require_options(options: object) -> None:
    if isinstance(options, Optimizer | Adopted):
        raise TypeError("init_optimizer takes options; for a torch optimizer, use adopt")
    if not isinstance(options, Options):
        raise TypeError(
            "the optimizer must be given as options, such as shapesafe.Adam(lr=1e-3), "
            f"got {describe(options)}"
        )


def _require_groups(groups: object) -> list[Group]:
    if groups is None:
        return []
    listed = []
    for group in groups if isinstance(groups, Iterable) else [groups]:
        if not isinstance(group, Group):
            raise TypeError(
                f"groups must be a list such as [Group('head.*', lr=1e-2)], got {describe(group)}"
            )
        listed.append(group)
    return listed
