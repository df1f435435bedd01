"""Calls a function again with other sizes and settings, to learn which of its axes follow which.

One run cannot tell: a batch of 64 and a width of 64 look alike, and so do a size that the code
fixes and one that this script happens to use. Each probe that works is one more observed call.
"""

import ast
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain, combinations, islice
from typing import Any, Final, TypeAlias

import torch
from torch import Tensor, nn

from shapesafe.dryrun.script.recording.calls import (
    Calls,
    CallTypes,
    Function,
    Invocation,
    mapped,
    snapshot,
)
from shapesafe.dryrun.script.recording.reach import Reach
from shapesafe.dryrun.script.recording.records import RESULT
from shapesafe.dryrun.script.recording.settings import NamedSizes, Setting
from shapesafe.dryrun.script.recording.values import SeenTensor, is_walked, tensor_type
from shapesafe.dryrun.script.tensors.session import ScriptSession

_OPERATORS: Final = 200_000
"""For all the probes of one call."""
_OPERATORS_PER_PROBE: Final = 20
"""Charged on top, so that probes of code with few operators end too."""
_MOST_GROUPS: Final = 16
_SMALL_BATCHES: Final = (5, 7, 11)
_HALVES: Final = (torch.float16, torch.bfloat16)

_Axis: TypeAlias = tuple[int, int]
"""Which of the tensors among the arguments, and which of its axes."""
_Sizes: TypeAlias = dict[_Axis, int]


@dataclass(frozen=True)
class ProbeResult:
    """A probe that worked."""

    calls: list[tuple[Function, CallTypes]]
    """Those of the user's functions that it made; the last is the probed one."""
    settings: dict[str, int]

    @property
    def sizes(self) -> set[int]:
        values = dict(self.calls[-1][1].values).values()
        return {size for value in values for one in value.tensors() for size in one.shape if size}

    @property
    def leading_size(self) -> int | None:
        tensors = dict(self.calls[-1][1].values)[RESULT].tensors()
        return next((tensor.shape[0] for tensor in tensors if tensor.shape), None)


class Probe:
    def __init__(self, sample: Invocation, calls: Calls, session: ScriptSession) -> None:
        self._sample, self._calls, self._session = sample, calls, session
        self._construction, self._module = sample.construction, sample.module
        found = [pair for value in sample.arguments.values() for pair in _tensors_in(value, None)]
        self._tensors, self._lists = [pair[0] for pair in found], [pair[1] for pair in found]
        self._sizes = {
            (number, axis): size or 0
            for number, tensor in enumerate(self._tensors)
            for axis, size in enumerate(tensor.shape)
        }
        self._free: set[_Axis] = set()
        self._end = session.operators + _OPERATORS
        self.settings = settings_of(sample)
        self.outcomes: list[ProbeResult] = []

    def explore(self) -> bool:
        """Fill `outcomes`. Returns whether a size that never changed is fixed by the code."""
        is_sure = self.settings.is_complete
        rebuilt = self._build()
        if (base := self._call(rebuilt, {}) if rebuilt is not None else None) is not None:
            self._module = rebuilt
        elif (base := self._call(self._module, {})) is None:
            return False
        else:
            self._construction, is_sure = None, is_sure and self._module is None
        self._base = base
        self.outcomes.append(base)
        for axis in sorted(self._sizes, key=lambda axis: axis[::-1]):
            self._vary_axis(axis)
        self._vary_modes()
        varied = [self._vary_setting(setting) for setting in self.settings.found]
        return is_sure and all(varied) and not self._is_spent()

    def fixed_sizes(self) -> set[int]:
        """Of several tensors, an axis that could not change may be tied to another's size."""
        sizes = self._base.sizes
        pinned = {axis: size for axis, size in self._sizes.items() if axis not in self._free}
        is_tied = len({number for (number, _), size in pinned.items() if size > 1}) > 1
        return sizes & {1} if is_tied else sizes

    def _vary_axis(self, axis: _Axis) -> None:
        size, is_new = self._sizes[axis], axis not in self._free
        alike = [other for other in self._sizes if self._sizes[other] == size and other != axis]
        alike.sort(key=lambda other: other[1] != axis[1])
        # One annotation covers a list's items, and has one name for their batch.
        home = None if axis[1] else self._lists[axis[0]]
        items = [one for one in alike if home and not one[1] and self._lists[one[0]] == home]
        alike = [other for other in alike if other not in items]
        # A size that no other axis has, so that from here on this axis cannot be taken for one.
        choices = [
            n for n in (2 * size, 3 * size, 5 * size, 7 * size) if n not in self._sizes.values()
        ]
        for others in _groups(alike if is_new else []):
            group = (axis, *items, *others)
            for new in filter(None, (*choices[:1], size // 2)):
                if outcome := self._try(dict.fromkeys(group, new)):
                    # An odd size tells `height` from `height // 2 * 2`.
                    self._try(dict.fromkeys(group, new + 1))
                    self._settle(group, new, outcome)
                    return

    def _settle(self, group: tuple[_Axis, ...], size: int, outcome: ProbeResult) -> None:
        """Go on with a size that worked. Integers have values, so a small batch is quicker."""
        small = next((n for n in _SMALL_BATCHES if n not in outcome.sizes), size)
        is_leading = group[0] == (0, 0) and small < size
        if is_leading and (quicker := self._try(dict.fromkeys(group, small))):
            size, outcome = small, quicker
        self._sizes |= dict.fromkeys(group, size)
        self._free.update(group)
        self._base = outcome

    def _vary_modes(self) -> None:
        """Take the paths that the script may not have: eval mode, and no optional argument."""
        if self._module is not None:
            self._module.train(not self._module.training)
            self._keep(self._call(self._module, {}))
            self._module.train(not self._module.training)
        arguments = self._sample.arguments
        optional = [n for n in _optional(self._sample.parameters) if arguments.get(n) is not None]
        for names in dict.fromkeys([*combinations(optional, 1), tuple(optional)]):
            if names:
                self._keep(self._call(self._module, {}, omitted=names))

    def _vary_setting(self, setting: Setting) -> bool:
        """Returns whether some arguments fitted another value."""
        value = setting.value
        is_size = type(value) is int and value > 0
        pinned = [axis for axis in self._sizes if is_size and axis not in self._free]
        multiples = [axis for axis in pinned if _are_in_ratio(self._sizes[axis], value)]
        multiples.sort(key=lambda axis: self._sizes[axis] != value)
        is_argument = setting.variables is self._sample.arguments
        for new in _other_values(value):
            with suppress(Exception), setting.changed_to(new):
                keeps_module = is_argument or self._construction is None
                module = self._module if keeps_module else self._build()
                for group in _groups(multiples) if keeps_module or module is not None else ():
                    sizes = {axis: int(self._sizes[axis] * new // value) for axis in group}
                    outcome = self._call(module, sizes, (), {setting.name: new} if is_size else {})
                    # A setting of 1 may be how many results each sample gives.
                    if outcome and (value == 1 or not self._garbles(outcome, sizes)):
                        self.outcomes.append(outcome)
                        return True
        return type(value) is float and not value

    def _try(self, sizes: _Sizes) -> ProbeResult | None:
        outcome = self._call(self._module, sizes)
        return None if outcome is None or self._garbles(outcome, sizes) else self._keep(outcome)

    def _garbles(self, outcome: ProbeResult, sizes: _Sizes) -> bool:
        """`x.view(-1, 784)` takes a wrong size too, and makes another batch size of it."""
        batch = self._base.leading_size
        if (first := next(iter(self._sizes), None)) is None or self._sizes[first] != batch:
            return False
        moved = [new for axis, new in sizes.items() if self._sizes[axis] == batch]
        return first not in sizes and outcome.leading_size not in (batch, *moved)

    def _keep(self, outcome: ProbeResult | None) -> ProbeResult | None:
        self.outcomes += [outcome] if outcome else []
        return outcome

    def _is_spent(self) -> bool:
        return self._session.operators >= self._end

    def _build(self) -> nn.Module | None:
        """A new module like the sample's, in its place and its mode."""
        construction, original = self._construction, self._sample.module
        if construction is None or original is None or self._is_spent():
            return None
        with self._attempt():
            module = object.__new__(type(original))
            construction(module, snapshot(construction.arguments))
            held = map(tensor_type, chain(original.parameters(), original.buffers()))
            if first := next((t for t in held if t and t.dtype.is_floating_point), None):
                module.to(first.device, first.dtype)
            return module.train(original.training)
        return None

    def _call(
        self,
        module: nn.Module | None,
        sizes: _Sizes,
        omitted: Iterable[str] = (),
        changed: dict[str, Any] | None = None,
    ) -> ProbeResult | None:
        if self._is_spent():
            return None
        sizes, numbers = self._sizes | sizes, iter(range(len(self._tensors)))
        weights = map(tensor_type, module.parameters() if module is not None else ())
        precision = next((one.dtype for one in weights if one and one.dtype in _HALVES), None)

        def made(value: Any) -> Any:
            if type(value) is not SeenTensor:
                return mapped(value, made) if is_walked(value) else value
            number = next(numbers)
            return _tensor(value, [sizes[number, n] for n in range(len(value.shape))], precision)

        with self._attempt():
            arguments = made(self._sample.arguments) | dict.fromkeys(omitted)
            calls = self._calls.diverted = []
            self._sample(module, arguments)
            return ProbeResult(calls, self.settings.numbers() | (changed or {}))
        return None

    def _attempt(self) -> ExitStack:
        """Any failure only means that the code does not allow these sizes."""
        self._end -= _OPERATORS_PER_PROBE
        self._session.most_operators, self._calls.diverted = self._end, []
        stack = ExitStack()
        stack.enter_context(suppress(BaseException))
        return stack


def settings_of(call: Invocation) -> NamedSizes:
    calls = [call, *[call.construction] * (call.construction is not None)]
    cls = None if call.module is None else type(call.module)
    settings = NamedSizes(Reach((one.function for one in calls if one), cls))
    for one in reversed(calls):
        settings.add_arguments(one.arguments if one else {})
    settings.add_globals()
    cells = call.function.__code__.co_freevars
    settings.is_complete &= set(cells) <= {"__class__"}
    return settings


def _tensors_in(value: Any, home: int | None) -> Iterator[tuple[SeenTensor, int | None]]:
    """Each with the `id` of the list or dict that it is in."""
    if type(value) is SeenTensor:
        yield value, home
    elif is_walked(value):
        for item in value.values() if type(value) is dict else value:
            yield from _tensors_in(item, home if type(value) is tuple else id(value))


def _tensor(like: SeenTensor, shape: list[int], precision: torch.dtype | None) -> Tensor:
    """Of ones, which are valid as indexes, lengths and masks. There is no autocast here."""
    dtype = (precision or torch.float32) if like.dtype in _HALVES else like.dtype
    if not dtype.is_floating_point:
        return torch.ones(shape, dtype=dtype).to(like.device)
    if like.layout != torch.strided:
        indexes = torch.zeros(len(shape), 1, dtype=torch.int64)
        return torch.sparse_coo_tensor(indexes, torch.ones(1, dtype=dtype), shape).to(like.device)
    return torch.empty(shape, dtype=dtype, device=like.device, requires_grad=True).clone()


def _groups(axes: list[_Axis]) -> Iterator[tuple[_Axis, ...]]:
    """Subsets, the smallest first. Where they are too many, the leading parts of the list."""
    subsets = chain.from_iterable(combinations(axes, count) for count in range(len(axes) + 1))
    tried = list(islice(subsets, _MOST_GROUPS))
    yield from dict.fromkeys([*tried, *(tuple(axes[: n + 1]) for n in range(len(axes)))])


def _are_in_ratio(size: int, value: float) -> bool:
    return size % value == 0 or (size > 1 and value % size == 0)


def _other_values(value: float) -> list[float]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, float):
        return [value / 2, value * 2] if value else []
    return [value * 2, *[value // 2] * (value > 1)] if value > 0 else [1]


def _optional(spec: ast.arguments) -> Iterator[str]:
    """The parameters whose default is None."""
    positional = zip([*spec.posonlyargs, *spec.args][::-1], spec.defaults[::-1], strict=False)
    for parameter, default in (*positional, *zip(spec.kwonlyargs, spec.kw_defaults, strict=True)):
        if isinstance(default, ast.Constant) and default.value is None:
            yield parameter.arg
