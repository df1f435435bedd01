"""One call of an operator, with a `Spec` in the place of each tensor."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import torch

from shapesafe.dryrun.fake.devices import CPU, is_accelerator, stand_in
from shapesafe.dryrun.fake.layout import Spec
from shapesafe.torch_compat.containers import leaves
from shapesafe.torch_compat.dryrun import Generator, Operator, schema_of

# These share their input's storage, though their schemas do not say so.
_HIDDEN_VIEWS = frozenset({"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"})
# Older versions of torch have no tag for these.
_REDUCTIONS = frozenset(
    {"all", "any", "amax", "amin", "aminmax", "argmax", "argmin", "max", "min", "count_nonzero"}
    | {"sum", "nansum", "mean", "prod", "logsumexp", "std", "std_mean", "var", "var_mean"}
    | {"norm", "linalg_vector_norm", "linalg__powsum"}
)


@dataclass(frozen=True)
class Traits:
    """What an operator's schema and tags say."""

    name: str
    """With no overload: `add_`."""
    family: str
    """Also with no mark for in-place: `add`."""
    parameters: tuple[str, ...]
    written: frozenset[str]
    aliases: bool
    pointwise: bool
    reduction: bool
    random: bool
    dynamic: bool
    """The shape of the result depends on values."""


@cache
def traits_of(operator: Operator) -> Traits:
    schema = schema_of(operator)
    name = schema.name.removeprefix("aten::")
    family = name if name.endswith("__") else name.removesuffix("_")
    sibling = getattr(torch.ops.aten, family, None) if family != name else None
    tags = {*operator.tags}
    for overload in sibling.overloads() if sibling else ():  # in-place forms often lack tags
        tags |= {torch.Tag.pointwise} & {*getattr(sibling, overload).tags}
    return Traits(
        name=name,
        family=family,
        parameters=tuple(argument.name for argument in schema.arguments),
        written=frozenset(a.name for a in schema.arguments if a.alias_info and a.is_write),
        aliases=name in _HIDDEN_VIEWS or any(result.alias_info for result in schema.returns),
        pointwise=torch.Tag.pointwise in tags,
        reduction=family in _REDUCTIONS,
        random=torch.Tag.nondeterministic_seeded in tags,
        dynamic=torch.Tag.dynamic_output_shape in tags,
    )


@dataclass(frozen=True)
class Operand:
    parameter: str
    position: int
    """Among the call's tensors."""
    spec: Spec


@dataclass(frozen=True)
class Call:
    operator: Operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @cached_property
    def traits(self) -> Traits:
        return traits_of(self.operator)

    @cached_property
    def named(self) -> dict[str, Any]:
        return dict(zip(self.traits.parameters, self.args, strict=False)) | self.kwargs

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        pairs = ((name, spec) for name, value in self.named.items() for spec in _specs(value))
        return tuple(Operand(name, position, spec) for position, (name, spec) in enumerate(pairs))

    def operands_of(self, *parameters: str) -> list[Operand]:
        return [operand for operand in self.operands if operand.parameter in parameters]

    @cached_property
    def place(self) -> torch.device:
        """Where the result is."""
        if self.named.get("device") is not None:
            return stand_in(self.named["device"])
        places = [operand.spec.place for operand in self.operands]
        if self.traits.family in ("index", "copy"):
            return places[0]
        return next((place for place in places if place != CPU), CPU)

    @property
    def on_accelerator(self) -> bool:
        return is_accelerator(self.place)

    @property
    def draws_globally(self) -> bool:
        """Whether `run` would draw from torch's global generator, as it can name no other."""
        return self.traits.random and "generator" not in self.traits.parameters[len(self.args) :]

    def run(self, make: Callable[[Spec], torch.Tensor], device: str) -> Any:
        """Call the operator on tensors that `make` gives, in the order of `operands`."""

        def fill(value: Any) -> Any:
            if isinstance(value, Spec):
                return make(value)
            if isinstance(value, list | tuple):
                return [fill(item) for item in value]
            return torch.device(device) if isinstance(value, torch.device) else value

        args = fill(self.args)
        kwargs = {name: fill(value) for name, value in self.kwargs.items()}
        if "device" in self.traits.parameters[len(args) :]:
            kwargs["device"] = torch.device(device)
        if "generator" in self.traits.parameters[len(args) :] and device == "cpu":
            kwargs["generator"] = Generator()  # The user's random numbers must stay as they are.
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        return self.operator(*args, **kwargs)


def _specs(value: object) -> Iterator[Spec]:
    return filter(_is_spec, leaves(value, _is_spec))


def _is_spec(value: object) -> bool:
    return isinstance(value, Spec)
