"""Which parameters an optimizer state was made for, and whether a model still has them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from shapesafe.params import ParameterType, Signature
from shapesafe.params.errors import mismatch
from shapesafe.params.naming import Held, held_parameters, model_name, named_modules
from shapesafe.torch_compat.modules import member_ids, parameter_table, unwrap


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class Binding:
    """A model's parameters as they were when the state was made or rebound."""

    def __init__(self, model: nn.Module, held: list[Held]) -> None:
        self.model = model
        self.held = held
        self.signature = Signature.of((each.name, each.tensor) for each in held)
        self._remember(model)

    def _remember(self, model: nn.Module) -> None:
        """Prepares the quick test. It compares ids, so it keeps their objects alive."""
        self.names = {id(each.tensor): each.name for each in self.held}
        self.sharded = any(each.managed for each in self.held)
        self._root = unwrap(model)
        self._modules = list(self._root.modules())
        self._members = [list(parameter_table(m).values()) for m in self._modules]
        self._ids = member_ids(self._modules)
        self._tensors = [each.tensor for each in self.held]
        self._types = [(entry.shape, entry.dtype, entry.device) for entry in self.signature]
        self._frozen = [
            tensor
            for tensor, entry in zip(self._tensors, self.signature, strict=True)
            if not entry.requires_grad
        ]

    def check(self, model: nn.Module, optimizer: Optimizer) -> None:
        """Raises `ParameterMismatchError` unless `model` has exactly the remembered parameters."""
        if self._unchanged(model):
            return
        current = held_parameters(model)
        if problems := list(self._problems(current, optimizer)):
            raise self._error(model, current, problems)
        # The same objects, perhaps renamed (by pruning, say) or given to `add_param_group`.
        # Those that were trainable count as such still, since freezing may be undone.
        was_trainable = {key for key, entry in self.entries().items() if entry.requires_grad}
        self.held = current
        self.signature = Signature(
            tuple(
                replace(
                    ParameterType.of(each.name, each.tensor),
                    requires_grad=each.tensor.requires_grad or id(each.tensor) in was_trainable,
                )
                for each in current
            )
        )
        self._remember(model)

    def entries(self) -> dict[int, ParameterType]:
        """The remembered type of each parameter, by its id."""
        return dict(zip(self.names, self.signature, strict=True))

    def _unchanged(self, model: nn.Module) -> bool:
        return (
            (model is self._root or unwrap(model) is self._root)
            and member_ids(self._modules) == self._ids
            and [(p.shape, p.dtype, p.device) for p in self._tensors] == self._types
            and not any(p.requires_grad for p in self._frozen)
        )

    def _problems(self, current: list[Held], optimizer: Optimizer) -> Iterator[str]:
        trained = set(map(id, parameters_of(optimizer)))
        by_id = self.entries()
        by_name = {name: by_id[id(each.tensor)] for each in self.held for name in each.names}
        for each in current:
            now = ParameterType.of(each.name, each.tensor)
            if (was := by_id.get(id(each.tensor))) is not None:
                if change := _change(was, now):
                    yield f"{each.name} {change}"
                elif now.requires_grad and not was.requires_grad and id(each.tensor) not in trained:
                    yield f"{each.name} was unfrozen, and this state does not train it"
            elif (was := by_name.get(each.name)) is not None:
                newly_sharded = each.managed and not self.sharded
                yield f"{each.name} {'was sharded' if newly_sharded else _replacement(was, now)}"
            elif id(each.tensor) not in trained:
                yield f"{each.name} was added: {now.show()}"
        present = {id(each.tensor) for each in current}
        holders = {name: each for each in current for name in each.names}
        for each in self.held:
            if id(each.tensor) not in present:
                holder = holders.get(each.name)
                if holder is None:
                    yield f"{each.name} was removed"
                elif id(holder.tensor) in by_id or holder.name != each.name:
                    yield f"{each.name} was replaced by {holder.name}"

    def _error(self, model: nn.Module, current: list[Held], problems: list[str]) -> Exception:
        name = model_name(model)
        if unwrap(model) is self._root:
            return mismatch(
                f"the parameters of {name} have changed since its optimizer state was made",
                problems,
                "Call state.rebind(model) to carry the state over by name, or make the state "
                "after the change.",
            )
        for path, module in named_modules(model):
            if module is self._root:
                return mismatch(
                    f"this optimizer state is not for all of {name}",
                    [f"it was made for its submodule {path}"],
                    "Pass that submodule as the model, or make a state for the whole model.",
                )
        ours = model_name(self._root)
        theirs = Signature.of((each.name, each.tensor) for each in current)
        return mismatch(
            f"this optimizer state was made for another model ({ours}), not for this {name}",
            self.signature.differences(theirs)
            or [f"{each.name} is another tensor of the same type" for each in current],
            "Pass the model that the state was made for, make a state for this one with "
            "init_optimizer, or move the state to it with state.rebind(model).",
        )

    def __getstate__(self) -> dict[str, Any]:
        return {key: vars(self)[key] for key in ("model", "held", "signature", "_root")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.names = {id(each.tensor): each.name for each in self.held}
        self.sharded = any(each.managed for each in self.held)
        # Ids mean nothing in a copy: the next check is a full one.
        self._modules, self._ids = [], [0]


def _change(was: ParameterType, now: ParameterType) -> str | None:
    parts = was.differing_parts(now)
    if "shape" in parts:
        return f"was resized from {was.show()} to {now.show()}"
    if "dtype" in parts:
        return f"was cast from {was.show(parts - {'grad'})} to {now.show(parts - {'grad'})}"
    if "device" in parts:
        return f"was moved from {was.device} to {now.device}"
    return None


def _replacement(was: ParameterType, now: ParameterType) -> str:
    """Casting or moving a model may make new parameter objects too."""
    if was.shape != now.shape:
        return f"was replaced: it was {was.show()} and is now {now.show()}"
    return _change(was, now) or f"was replaced by a new {now.show()}"
