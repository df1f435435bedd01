"""Names a function's axes as a person would: after a setting, a variable, or the axis's role."""

import ast
import itertools
import keyword
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final

from shapesafe.annotate.forms import Extent, TensorForm
from shapesafe.annotate.groups import AxisGroup, group_axes, is_batch_size
from shapesafe.annotate.roles import SPATIAL, WIDTHS, Roles
from shapesafe.dryrun.script.recording.records import RESULT, FunctionCalls

_WORD: Final = re.compile(r"[^\W\d]\w*")


@dataclass
class Vocabulary:
    """The names that the modules' axes have got, for the functions that work on their tensors."""

    sizes: defaultdict[str, set[Extent]] = field(default_factory=lambda: defaultdict(set))


class Naming:
    def __init__(
        self,
        function: FunctionCalls,
        node: ast.FunctionDef,
        tensors: Sequence[TensorForm],
        vocabulary: Vocabulary,
        roles: Roles,
    ) -> None:
        self._roles = roles
        self._function, self._node, self._vocabulary = function, node, vocabulary
        self._groups = group_axes(function, tensors)
        self._taken: set[str] = set()
        self.arguments: set[str] = set()
        """The settings after which an axis was named."""

    def name_axes(self, reserved: Iterable[str]) -> None:
        """`reserved` are the names that annotations which are already there may bind."""
        for group in self._groups:
            group.name = self._annotated(group)
        self._taken = {*reserved, *(group.name for group in self._groups)}
        for group in self._unnamed():
            followed = self._settings_followed(group)
            if setting := min(followed, key=lambda name: _as_axis(name) in self._taken, default=""):
                self.arguments.add(setting)
                self._give(group, "batch" if is_batch_size(setting) else _as_axis(setting))
        # A `Dim` binds its name for every method, so no other axis may take a setting's.
        settings = (name for call in self._function.calls for name in call.settings)
        self._taken |= {name for name in settings if name != "batch"}
        if (batch := self._batch()) is not None:
            self._give(batch, "batch")
        for describe in (self._unpacked, self._described):
            for group in self._unnamed():
                if word := describe(group):
                    self._give(group, word)
        for group in self._groups:
            for axis in group.axes:
                axis.text = "*" * group.is_variadic + group.name
            if self._function.is_of_module and group.members[0][0].owner != RESULT:
                self._vocabulary.sizes[group.name] |= self._real_sizes(group)

    def _unnamed(self) -> list[AxisGroup]:
        return [group for group in self._groups if not group.name]

    def _give(self, group: AxisGroup, name: str) -> None:
        tensor = group.members[0][0]
        prefixes = ["out"] * (tensor.owner == RESULT) + [tensor.variable.strip("_") or "other"]
        longer = [f"{prefix}_{name}" for prefix in prefixes]
        numbered = (f"{longer[-1]}{number}" for number in itertools.count(2))
        choices = itertools.chain([name], longer, numbered)
        group.name = next(choice for choice in choices if choice not in self._taken)
        self._taken.add(group.name)

    def _real_sizes(self, group: AxisGroup) -> set[Extent]:
        calls = self._function.calls
        return {extent for call, extent in group.extents.items() if not calls[call].is_probe}

    def _annotated(self, group: AxisGroup) -> str:
        """Its name in an annotation that is already there."""
        hints = {
            arg.arg: arg.annotation for arg in ast.walk(self._node.args) if type(arg) is ast.arg
        }
        for tensor, place in group.members:
            match self._node.returns if tensor.owner == RESULT else hints.get(tensor.owner):
                case ast.Subscript(slice=ast.Tuple([_, ast.Constant(str(shape)), *_])):
                    words = shape.split()
                    is_plain = len(words) == len(tensor.axes) and not re.search(
                        r"\*\w|\.\.\.", shape
                    )
                    if is_plain and not group.is_variadic and _is_name(words[place]):
                        return words[place]
        return ""

    def _settings_followed(self, group: AxisGroup) -> Iterator[str]:
        calls, varies = self._function.calls, len(set(group.extents.values())) > 1
        for name in dict.fromkeys(n for call in group.extents for n in calls[call].settings):
            having = [call for call in group.extents if name in calls[call].settings]
            sizes = {calls[call].settings[name] for call in having}
            agrees = all(calls[call].settings[name] == group.extents[call] for call in having)
            if agrees and (len(sizes) > 1) == varies and _is_name(_as_axis(name)):
                yield name

    def _batch(self) -> AxisGroup | None:
        if any(is_batch_size(group.name) for group in self._groups):
            return None
        given = {size for name, size in self._function.sizes.items() if is_batch_size(name)}
        # A matrix that has an axis twice is not of separate samples.
        single = [g for g in self._unnamed() if len({t for t, _ in g.members}) == len(g.members)]
        for place in (0, 1):
            for group in (one for one in single if one.is_at(place)):
                sizes = self._real_sizes(group)
                is_known = not place and sizes <= self._vocabulary.sizes["batch"]
                if sizes and (is_known or max(sizes) in given):
                    return group
        is_usual = self._function.is_of_module and not self._roles.is_on_graph
        return next((g for g in single if g is self._groups[0] and g.is_at(0) and is_usual), None)

    def _unpacked(self, group: AxisGroup) -> str:
        words = (self._roles.variable_for(tensor, place) for tensor, place in group.members)
        return next((_as_axis(w) for w in words if _is_name(w) and not is_batch_size(w)), "")

    def _described(self, group: AxisGroup) -> str:
        if group.is_variadic:
            return "batch"
        tensor, place = group.members[0]
        names = {axis: group.name for group in self._groups for axis in group.axes}
        role = self._roles.of(tensor, place, [names.get(one, one.text) for one in tensor.axes])
        sizes = self._real_sizes(group)
        known = {} if self._function.is_of_module else dict(self._vocabulary.sizes)
        if role in WIDTHS:
            known |= {_as_axis(name): {size} for name, size in self._function.sizes.items()}
        if role not in SPATIAL:
            known = {name: sizes for name, sizes in known.items() if not name.endswith(SPATIAL)}
        fitting = [name for name, theirs in known.items() if sizes and sizes <= theirs - {1}]
        free = [n for n in fitting if n not in self._taken and _is_name(n) and not is_batch_size(n)]
        return role if role in fitting else next(iter(free), role)


def names_in(annotations: Iterable[ast.AST]) -> set[str]:
    """The words of the shape strings in these."""
    nodes = (node for annotation in annotations for node in ast.walk(annotation))
    parts = (part for node in nodes if isinstance(node, ast.Subscript) for part in ast.walk(node))
    texts = (part.value for part in parts if isinstance(part, ast.Constant))
    return {word for text in texts if isinstance(text, str) for word in _WORD.findall(text)}


def _as_axis(variable: str) -> str:
    return (variable.lower() if variable.isupper() else variable).strip("_")


def _is_name(word: str) -> bool:
    return word.isidentifier() and not (word.startswith("_") or keyword.iskeyword(word))
