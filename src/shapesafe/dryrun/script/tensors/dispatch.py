"""Runs an operator for real if all of its operands are, and otherwise on the fake machine."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Final

import torch
from torch import Tensor

from shapesafe.dryrun.fake import dynamic, index_rules, values
from shapesafe.dryrun.fake.call import traits_of
from shapesafe.dryrun.fake.devices import CPU, stand_in
from shapesafe.dryrun.fake.dispatch import FakeDispatch
from shapesafe.dryrun.fake.inference import Outcome, Output
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.problems import Exhibit, Problem, expression_at
from shapesafe.dryrun.script.tensors import bounds, extremes, reading
from shapesafe.torch_compat.dryrun import Operator

if TYPE_CHECKING:
    from shapesafe.dryrun.script.tensors.session import ScriptSession

MOST_REAL_ELEMENTS: Final = 1 << 25
"""A random or constant tensor with more has no values."""
_COMPARISONS: Final = frozenset({"lt", "le", "gt", "ge", "eq", "ne"})
_SIZED_BY_VALUES: Final = frozenset(
    {"nonzero", "masked_select", "_unique", "_unique2", "unique_dim", "unique_consecutive"}
    | {"bincount", "repeat_interleave", "_pack_padded_sequence", "torchvision::nms"}
)


class ScriptDispatch(FakeDispatch):  # type: ignore[no-untyped-call]
    machine: "ScriptSession"
    collectives: Callable[[str, Any, dict[str, Any]], Any] | None = None
    """Runs the operators that talk to other ranks, once there is a process group."""

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.collectives is not None:
            if any(kind.__name__ == "DTensor" for kind in types):
                return operator(*args, **kwargs)
            if operator.namespace.startswith(("_c10d_functional", "_dtensor")):
                return self.collectives(operator.__name__.partition(".")[0], args, kwargs)
        if types or _needs_fake(args, kwargs):
            return super().__torch_dispatch__(operator, types, args, kwargs)
        return operator(*args, **kwargs)

    def _dispatch(
        self, operator: Operator, args: Any, kwargs: dict[str, Any], operands: list[FakeTensor]
    ) -> Any:
        name, machine = traits_of(operator).name, self.machine
        if name == "_local_scalar_dense" and reading.is_unknown(args[0]):
            machine.on_made_up(args[0])
            return reading.item(machine.inventor, args[0])
        guessed = len(machine.guesses.numbers)
        selectors = _selectors(name, args) if name in _SIZED_BY_VALUES or name == "index" else ()
        for selector in selectors:
            if not selector.spec.dtype.is_floating_point:
                machine.inventor.store_made_up_values(selector)
        if name in _COMPARISONS and type(args[0]) is FakeTensor and args[0].spec.numel == 1:
            machine.inventor.store_made_up_values(args[0])  # so that a library's range check passes
        result = super()._dispatch(operator, args, kwargs, operands)
        if selectors or len(machine.guesses.numbers) != guessed:
            self._note_sizes(result, operands, any(map(reading.is_unknown, selectors)), guessed)
        elif name in dynamic.HANDLERS:
            _inherit(operands, _tensors_of(result))
        return result

    def _note_sizes(
        self, result: Any, operands: list[FakeTensor], is_made_up: bool, guessed: int
    ) -> None:
        outputs = _tensors_of(result)
        _inherit(operands, outputs)
        for output in outputs if is_made_up or len(self.machine.guesses.numbers) != guessed else ():
            output.block.has_made_up_size = output.block.is_made_up = True
            self.machine.made_up_sizes.add(output.spec.shape[0] if output.spec.shape else 0)

    def _realise(self, output: Output, operands: list[FakeTensor]) -> Any:
        fake = super()._realise(output, operands)
        # An operator that works in place must return the very tensor that it was given.
        return vars(fake).get("real", fake) if output.is_source else fake

    def _follow_values(
        self, outcome: Outcome, operands: list[FakeTensor], outputs: list[FakeTensor]
    ) -> None:
        call, traits = outcome.call, outcome.call.traits
        for position, output in enumerate(outcome.outputs if traits.written else ()):
            if output.source is not None:
                outputs = [*outputs[:position], operands[output.source], *outputs[position + 1 :]]
        if traits.written and torch.Tag.inplace_view in call.operator.tags:
            return
        if traits.family in index_rules.INDEXING:
            for use in index_rules.index_uses(call):
                self._check_index(use, operands[use.position])
        if traits.family == "_amp_foreach_non_finite_check_and_unscale":
            return  # Gradients are finite, so the flag keeps its zero.
        values.propagate(outcome, operands, outputs, draws=True)
        extremes.follow(outcome, operands, outputs)
        if outputs:
            _inherit(operands, outputs)
            if outputs[0].block.values is None:
                bounds.follow(call, operands, outputs)
            if traits.family in ("all", "_is_all_true"):
                outputs[0].likely = True

    def _check_index(self, use: index_rules.IndexUse, tensor: FakeTensor) -> None:
        machine = self.machine
        if not reading.is_unknown(tensor):
            index_rules.check_index(use, tensor)
            machine.on_index(use, tensor)
        elif (known := tensor.block.bounds) and known[1] >= use.size and known[1] != use.ignored:
            text = (
                f"{expression_at(machine.site) or 'this line'} has {use.size} {use.unit}, but its "
                f"indices can be as large as {known[1]}"
            )
            exhibit = Exhibit("indices", tensor.spec, tensor.block.origin)
            machine.report(Problem(machine.site, "index", text, exhibits=(exhibit,)))


def _needs_fake(args: Any, kwargs: dict[str, Any]) -> bool:
    """For a call with no fake operand: whether it names a GPU, or makes a huge tensor."""
    given = (value for value in args if isinstance(value, torch.device))
    if (device := kwargs.get("device") or next(given, None)) is None:
        return False
    if stand_in(device) != CPU or kwargs.get("pin_memory"):
        return True
    sizes = (a for a in args if isinstance(a, list | tuple) and all(type(n) is int for n in a))
    return math.prod(next(sizes, ())) > MOST_REAL_ELEMENTS


def _selectors(name: str, args: Any) -> list[FakeTensor]:
    """The operands whose values decide the size of the result."""
    if name == "index":
        masks = (index for index in args[1] if type(index) is FakeTensor)
        return [mask for mask in masks if mask.spec.dtype in (torch.bool, torch.uint8)]
    chosen = args[1] if name in ("masked_select", "_pack_padded_sequence") else args[0]
    return [chosen] if type(chosen) is FakeTensor else []


def _tensors_of(result: Any) -> list[FakeTensor]:
    parts = result if isinstance(result, tuple | list) else [result]
    return [part for part in parts if isinstance(part, Tensor) and type(part) is FakeTensor]


def _inherit(operands: Sequence[FakeTensor], outputs: Sequence[FakeTensor]) -> None:
    for operand in operands:
        if (block := operand.block).is_made_up or block.has_made_up_size:
            for output in outputs:
                output.block.is_made_up |= block.is_made_up
                output.block.has_made_up_size |= block.has_made_up_size and bool(output.spec.shape)
