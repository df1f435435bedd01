"""A model's modules and parameters under the user's names, whatever wraps them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from torch import Tensor, nn

from shapesafe.params.errors import mismatch
from shapesafe.torch_compat.modules import child_table, parameter_table, unwrap, wrapped_child
from shapesafe.torch_compat.sharding import is_fsdp, is_sharded, sharded_originals


@dataclass
class Held:
    """One parameter with every place that holds it. A tied weight has several."""

    tensor: Tensor
    managed: bool
    """Whether FSDP2 owns it, and swaps in a gathered copy for each call."""
    names: list[str] = field(default_factory=list)
    places: list[tuple[nn.Module, str]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.names[0]


def wrappers(model: nn.Module) -> Iterator[nn.Module]:
    """What `unwrap` takes off, outermost first."""
    while (attribute := wrapped_child(model)) is not None:
        yield model
        model = child_table(model)[attribute]


def plain_name(model: nn.Module, name: str) -> str:
    """A dotted name within `model`, such as a `state_dict` key, without wrappers' segments."""
    kept = []
    module: nn.Module | None = model
    for segment in name.split("."):
        if module is not None and segment == wrapped_child(module):
            module = child_table(module)[segment]
            continue
        kept.append(segment)
        if module is not None:
            module = dict(child_table(unwrap(module)).items()).get(segment)
    return ".".join(kept)


def named_modules(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Every unwrapped module, once for each name that it has. The model's own name is empty."""

    def visit(
        name: str, wrapped: nn.Module, ancestors: tuple[int, ...]
    ) -> Iterator[tuple[str, nn.Module]]:
        module = unwrap(wrapped)
        if id(module) in ancestors:
            return
        yield name, module
        for key, child in child_table(module).items():
            if child is not None:
                yield from visit(_join(name, key), child, (*ancestors, id(module)))

    return visit("", model, ())


def held_parameters(model: object) -> list[Held]:
    """The model's parameters in torch's order, each once. Refuses uninitialised lazy ones."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a model (an nn.Module), got {describe(model)}")
    found: dict[int, Held] = {}
    shards: dict[int, Tensor] = {}
    under_fsdp = False
    for path, module in named_modules(model):
        under_fsdp = under_fsdp or is_fsdp(module)
        shards |= sharded_originals(module)
        for key, value in parameter_table(module).items():
            if value is not None:
                tensor = shards.get(id(value), value)
                managed = under_fsdp and is_sharded(tensor)
                held = found.setdefault(id(tensor), Held(tensor, managed))
                held.names.append(_join(path, key))
                held.places.append((module, key))
    if lazy := [held.name for held in found.values() if nn.parameter.is_lazy(held.tensor)]:
        raise mismatch(
            f"{model_name(model)} has lazy parameters that are not initialised",
            [f"{name} has no shape yet" for name in lazy],
            "Run one batch through the model first.",
        )
    return list(found.values())


def model_name(model: nn.Module) -> str:
    return type(unwrap(model)).__name__


def describe(value: object) -> str:
    """What came in place of what was expected, for a message."""
    if isinstance(value, type):
        return f"the class {value.__name__}"
    return "None" if value is None else type(value).__name__


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
