"""The customary word for an axis, from the code and its tensor's layout. Only readers need it."""

import ast
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Final

from shapesafe.annotate.forms import TensorForm
from shapesafe.annotate.groups import is_batch_size
from shapesafe.annotate.spelling import dtype_class

WIDTHS: Final = frozenset({"features", "channels", "classes", "heads", "head_dim"})
"""The roles of axes whose size is usually a setting."""
SPATIAL: Final = ("depth", "height", "width")

_OF_ATTENTION: Final = re.compile(r"^(x?[qkv]|quer(y|ies)|keys?|values?)$|att[en]|rot[ae]|rope")
_OF_ATTENTION_MAP: Final = re.compile(r"^(att(n|ention)?s?|(att\w+_)?scores?|att\w+_weights)$")
_OF_GRAPH: Final = re.compile(r"^adj|^edge_")
_OF_CLASSES: Final = re.compile(r"logit|prob|^pred|^outputs?$")
_OF_CHANNELS_LAST: Final = re.compile(r"Linear|Embedding|LayerNorm|LSTM|GRU|RNN|Attention")
_LAYOUTS: Final = {
    1: ("features",),
    2: ("seq", "features"),
    3: ("channels", "height", "width"),
    4: ("channels", "depth", "height", "width"),
}
_LETTERS: Final = {"t": "seq", "l": "seq", "s": "seq", "h": "heads"}
_LETTERS_OF_IMAGE: Final = {"t": "frames", "c": "channels", "h": "height", "w": "width"}


class Roles:
    """Within one function of a file."""

    def __init__(self, function: ast.FunctionDef, tree: ast.Module) -> None:
        self._function, self._is_channels_first = function, _has_only_convolutions(tree)
        parameters = (node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg))
        self.is_on_graph = any(map(_OF_GRAPH.search, parameters))

    def variable_for(self, tensor: TensorForm, place: int) -> str:
        """Return an axis's word in `batch, length, width = x.shape` or `length = x.size(1)`."""
        for statement in self._function.body:
            if not isinstance(statement, ast.Assign):
                continue
            [target, *_], value = statement.targets, ast.unparse(statement.value)
            words = [getattr(part, "id", "") for part in getattr(target, "elts", [target])]
            owner, rank = tensor.owner, len(tensor.axes)
            if owner in words:  # From here on it is another tensor.
                break
            if value in (f"{owner}.shape", f"{owner}.size()") and len(words) == rank > 1:
                letters = _LETTERS_OF_IMAGE if "w" in map(str.lower, words) else _LETTERS
                word = words[place]
                return word if len(word) > 2 else letters.get(word.lower(), "")
            ways = (f"{owner}.shape[{{}}]", f"{owner}.size({{}})")
            is_read = value in (way.format(at) for way in ways for at in (place, place - rank))
            if is_read and len(words[0]) > 2:
                return words[0]
        return ""

    def of(self, tensor: TensorForm, place: int, names: Sequence[str]) -> str:
        """`names` are those that the tensor's axes have so far; a number counts as one."""
        if tensor.axes[0].is_variadic:
            return "features"
        samples = next((index for index, name in enumerate(names) if is_batch_size(name)), None)
        if samples is None:
            is_image = len(names) == 3 and max(map(_largest, tensor.axes[0].extents.values())) <= 4
            samples = -1 if is_image and names[0] else 0
        if tensor.owner == "edge_index":
            return "edges" if place else "ends"
        if place == samples or tensor.variable.startswith("adj"):
            return "nodes" if self.is_on_graph else "n"
        others = [index for index in range(len(names)) if index != samples]
        layout = self._layout(tensor, [names[index] for index in others])
        return layout[others.index(place)] if layout else "size"

    def _layout(self, tensor: TensorForm, names: Sequence[str]) -> Sequence[str] | None:
        variable = tensor.variable
        is_float = dtype_class(tensor.dtypes) in ("Float", "Complex")
        is_mask = "mask" in variable and not is_float
        is_of_attention = any(map(_OF_ATTENTION.search, (variable, self._function.name)))
        match names:
            case [_] if not is_float:
                return ("seq",)
            case [_] if _OF_CLASSES.search(variable):
                return ("classes",)
            case [_, _] if is_mask:
                return "seq", "seq"
            case [_, _] if not is_float:
                return "height", "width"
            case [first, ""] if first and not first.endswith("seq") and first != "1":
                return "channels", "length"
            case [_, last] if last == "length" or self._is_channels_first:
                return "channels", "length"
            case [_, _, _] if is_mask or _OF_ATTENTION_MAP.search(variable):
                return "heads", "seq", "seq"
            case [first, second, _] if first.endswith("seq") or second.endswith("heads"):
                return "seq", "heads", "head_dim"
            case [_, _, _] if is_of_attention:
                return "heads", "seq", "head_dim"
        return _LAYOUTS.get(len(names))


@lru_cache(maxsize=1)
def _has_only_convolutions(tree: ast.Module) -> bool:
    layers = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    return "Conv1d" in layers and not any(map(_OF_CHANNELS_LAST.search, layers))


def _largest(extent: int | tuple[int, ...]) -> int:
    return extent if isinstance(extent, int) else max(extent, default=0)
