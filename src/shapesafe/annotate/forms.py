"""What a parameter or a result was in all of a function's calls, before its axes have names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from shapesafe.dryrun.script.recording.records import RESULT, Seen

Extent: TypeAlias = int | tuple[int, ...]
"""The size of an axis, or the sizes of a variadic one."""


@dataclass(eq=False)
class Axis:
    extents: dict[int, Extent]
    """By the number of each call that had this tensor."""
    is_variadic: bool = False
    is_irregular: bool = False
    """Whether it differs between the items of one list, or depends on a made-up value."""
    text: str = ""


@dataclass(eq=False)
class TensorForm:
    owner: str
    """The parameter, or `RESULT`."""
    dtypes: set[str]
    axes: list[Axis]
    variable: str
    """The parameter, or what the result is called in the `return`; it may be empty."""


@dataclass(eq=False)
class ContainerForm:
    kind: str
    items: list["Options"]
    """For a tuple, one for each place; otherwise one for all its items."""


Options: TypeAlias = list[TensorForm | ContainerForm | str]
"""The alternatives of a union. A string is a type with no tensor in it."""
_Column: TypeAlias = Sequence[tuple[int, Seen]]


def options_of(owner: str, column: _Column) -> Options:
    """`column` has the values at one place, each with the number of its call."""

    def having(kind: str) -> list[tuple[int, Seen]]:
        return [(call, value) for call, value in column if value.kind == kind]

    options: Options = [_tensor(owner, having("tensor"))] if having("tensor") else []
    for length in dict.fromkeys(len(value.items) for _, value in having("tuple")):
        tuples = [(call, one.items) for call, one in having("tuple") if len(one.items) == length]
        places = ([(call, items[n]) for call, items in tuples] for n in range(length))
        options.append(_container("tuple", [options_of(owner, place) for place in places]))
    for kind in ("list", "dict"):
        items = [(call, item) for call, value in having(kind) for item in value.items]
        options += [_container(kind, [options_of(owner, items)])] if having(kind) else []
    options += [value.name for _, value in having("plain")]
    options += ["object"] * bool(having("settings") or having("other"))
    return list(dict.fromkeys([*options, *["None"] * bool(having("none"))]))


def tensors_in(options: Options) -> Iterator[TensorForm]:
    for option in options:
        if isinstance(option, TensorForm):
            yield option
        elif isinstance(option, ContainerForm):
            yield from (tensor for item in option.items for tensor in tensors_in(item))


def _container(kind: str, items: list[Options]) -> ContainerForm | str:
    return ContainerForm(kind, items) if any(any(tensors_in(item)) for item in items) else kind


def _tensor(owner: str, column: _Column) -> TensorForm:
    ranks = {len(value.shape) for _, value in column}
    places: list[int | slice] = [*range(min(ranks))]
    if len(ranks) > 1:
        places = [slice(-1), -1] if min(ranks) else [slice(None)]
    axes = [_axis([(call, value.shape[at]) for call, value in column]) for at in places]
    return TensorForm(owner, {value.name for _, value in column}, axes, owner * (owner != RESULT))


def _axis(column: list[tuple[int, int | tuple[int | None, ...] | None]]) -> Axis:
    axis = Axis({}, is_variadic=isinstance(column[0][1], tuple))
    for call, seen in column:
        sizes = tuple(
            size for size in (seen if isinstance(seen, tuple) else [seen]) if size is not None
        )
        extent = sizes if axis.is_variadic else sum(sizes)
        is_made_up = seen != extent
        axis.is_irregular |= is_made_up or axis.extents.setdefault(call, extent) != extent
    return axis
