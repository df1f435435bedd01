"""Runs each of torch's operators on fake tensors, below autograd."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Final

import torch
from torch import Tensor

from shapesafe.dryrun.fake import dynamic, index_rules, sparse, values
from shapesafe.dryrun.fake.call import Call, traits_of
from shapesafe.dryrun.fake.errors import Refusal, Undecidable
from shapesafe.dryrun.fake.inference import Outcome, Output, infer
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.dryrun.fake.memory import Block
from shapesafe.dryrun.fake.operand_rules import check_operands
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.torch_compat import dryrun as internals
from shapesafe.torch_compat.dryrun import Operator

_REMEMBERED_CALLS: Final = 20_000
_NUMBERS: Final = {int: "i", float: "f", bool: "b"}


class _Key:
    """A call as the cache sees it. 1, 1.0 and True are equal in Python but not to torch."""

    __slots__ = ("_parts", "args", "kwargs", "operator")

    def __init__(
        self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], kinds: str
    ) -> None:
        self.operator, self.args, self.kwargs = operator, args, kwargs
        self._parts = (id(operator), args, tuple(kwargs.items()), kinds, torch.get_default_dtype())

    def __hash__(self) -> int:
        return hash(self._parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._parts == other._parts


@lru_cache(maxsize=_REMEMBERED_CALLS)
def _outcome_of(key: _Key) -> Outcome:
    return infer(Call(key.operator, key.args, key.kwargs))


class FakeDispatch(internals.DispatchMode):
    def __init__(self, machine: Machine) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.machine = machine

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if torch.is_inference_mode_enabled() and internals.is_composite(operator):
            with self:  # Autograd, which would have taken it apart, is off.
                return operator.decompose(*args, **kwargs or {})
        self.machine.operators += 1
        operands: list[FakeTensor] = []
        with internals.no_torch_function():
            try:
                return self._dispatch(operator, args, kwargs or {}, operands)
            except (Refusal, Undecidable) as error:
                self.machine.blame(error).operands = operands
                raise
            except Exception as error:  # a call that the rules did not foresee proves nothing
                undecided = Undecidable(f"{traits_of(operator).name} could not be followed")
                self.machine.blame(undecided)
                raise undecided from error

    def _dispatch(
        self, operator: Operator, args: Any, kwargs: dict[str, Any], operands: list[FakeTensor]
    ) -> Any:
        machine, traits = self.machine, traits_of(operator)
        if machine.most_operators is not None and machine.operators > machine.most_operators:
            raise Undecidable("it takes too many steps")
        if operator.namespace == "profiler":
            return operator(*args, **kwargs)
        if traits.name == "lift_fresh":  # the last step of `torch.tensor`
            return args[0] if machine.owns(args[0]) else machine.imitate(args[0])
        if traits.name == "set_":
            return self._set(*args, **kwargs)
        if operator.namespace.endswith(("c10d", "c10d_functional")):
            raise Undecidable("it talks to other processes")
        if traits.family in index_rules.SUBSCRIPTS:
            args = self._without_masks(traits.family, args)

        kinds: list[str] = []
        specs = self._abstract(args, operands, kinds)
        named = {name: self._abstract([v], operands, kinds)[0] for name, v in kwargs.items()}
        if handler := dynamic.HANDLERS.get(traits.name):
            return handler(machine, Call(operator, specs, named), operands)
        if "s" in kinds or "_sparse" in traits.name:
            return sparse.dispatch(machine, Call(operator, specs, named), operands)
        outcome = _outcome_of(_Key(operator, specs, named, "".join(kinds)))
        if traits.written or traits.random:
            check_operands(outcome.call, operands, [*args, *kwargs.values()])

        outputs = [self._realise(output, operands) for output in outcome.outputs]
        if traits.written or not traits.aliases:
            self._follow_values(outcome, operands, outputs)
        for notify in machine.handlers.operator:
            notify(outcome, operands, outputs)
        if isinstance(outcome.result, Output):
            return outputs[0]
        return _fill(outcome.result, iter(outputs))

    def _abstract(
        self, items: Sequence[Any], operands: list[FakeTensor], kinds: list[str]
    ) -> tuple[Any, ...]:
        """Put a `Spec` in the place of each tensor, and add the tensor to `operands`."""
        abstract = []
        for item in items:
            kind = type(item)
            if kind in _NUMBERS:
                kinds.append(_NUMBERS[kind])
            elif isinstance(item, Tensor):
                item = self._fake(item)
                operands.append(item)
                if item.block.layout is not torch.strided:
                    kinds.append("s")
                item = item.spec
            elif kind is list or kind is tuple:
                item = self._abstract(item, operands, kinds)
            elif isinstance(item, internals.Generator):
                item = None  # so that nothing draws from it
            abstract.append(item)
        return tuple(abstract)

    def _fake(self, tensor: Tensor) -> FakeTensor:
        if type(tensor) is FakeTensor and tensor.block.ledger is self.machine.ledger:
            return tensor
        return self.machine.fake_of(tensor)

    def _realise(self, output: Output, operands: list[FakeTensor]) -> FakeTensor:
        spec, machine = output.spec, self.machine
        if output.source is None:
            return FakeTensor.make(
                spec, Block(output.nbytes, spec.place, machine.ledger, machine.site)
            )
        source = operands[output.source]
        if not output.is_source:
            if torch.is_inference_mode_enabled() and not source.is_inference():
                with torch.inference_mode(False):  # A view is of the same kind as its base.
                    return FakeTensor.make(spec, source.block)
            return FakeTensor.make(spec, source.block)
        if spec != source.spec:
            internals.reshape_wrapper(source, spec.shape, spec.strides, spec.offset)
            source.spec = spec
            if output.nbytes > source.block.nbytes:
                source.block = Block(output.nbytes, spec.place, machine.ledger, machine.site)
        return source

    def _follow_values(
        self, outcome: Outcome, operands: list[FakeTensor], outputs: list[FakeTensor]
    ) -> None:
        machine, traits = self.machine, outcome.call.traits
        if torch.Tag.inplace_view in outcome.call.operator.tags:
            return
        for use in (
            index_rules.index_uses(outcome.call) if traits.family in index_rules.INDEXING else ()
        ):
            index_rules.check_index(use, operands[use.position])
        values.propagate(outcome, operands, outputs)
        if traits.family in ("rand", "uniform") and _is_one_number(outputs[0]):
            low, high = outcome.call.named.get("from", 0), outcome.call.named.get("to", 1)
            drawn = low + machine.guesses.draw() * (high - low)
            values.store(outputs[0], torch.full(outputs[0].spec.shape, drawn))
        elif traits.family in ("all", "_is_all_true"):
            outputs[0].likely = True

    def _without_masks(self, family: str, args: Any) -> Any:
        data, indices, *rest = args
        fakes = [None if index is None else self._fake(index) for index in indices]
        dynamic.check_masks(self._fake(data), fakes)
        # One value fills any number of places, so there is nothing to guess.
        if family != "index" and self._fake(rest[0]).spec.numel == 1:
            return args
        return data, dynamic.expand_masks(self.machine, fakes), *rest

    def _set(self, tensor: Tensor, source: Any = None, *geometry: Any) -> FakeTensor:
        """`set_`, which builds a tensor on the bytes of a file."""
        target = self._fake(tensor)
        if not isinstance(source, Tensor):
            empty = torch.empty(0, dtype=target.spec.dtype, device=getattr(source, "device", None))
            source = self.machine.imitate(
                empty if source is None else empty.set_(source, *geometry)
            )
        fake = self._fake(source)
        spec = target.spec = fake.spec._replace(place=target.spec.place)
        internals.reshape_wrapper(target, spec.shape, spec.strides, spec.offset)
        target.block = fake.block
        return target


def _is_one_number(tensor: FakeTensor) -> bool:
    """Not a part of a larger tensor, nor a weight that is being initialised."""
    is_alone = tensor.block.nbytes == tensor.spec.dtype.itemsize
    return is_alone and tensor.spec.numel == 1 and not tensor.requires_grad


def _fill(result: Any, outputs: Any) -> Any:
    if isinstance(result, Output):
        return next(outputs)
    if isinstance(result, list | tuple):
        return type(result)(_fill(item, outputs) for item in result)
    return result
