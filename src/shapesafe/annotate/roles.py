"""The customary word for an axis, from the layout of its tensor. Only readers depend on it."""

import ast
import re
from collections.abc import Sequence
from typing import Final

from shapesafe.annotate.forms import TensorForm
from shapesafe.annotate.groups import is_batch_size
from shapesafe.annotate.spelling import dtype_class

WIDTHS: Final = frozenset({"features", "channels", "classes", "heads", "head_dim"})
"""The roles of axes whose size is usually a setting."""

_OF_ATTENTION: Final = re.compile(
    r"^(x?[qkv]|quer(y|ies)|keys?|values?|scores?)$|att[en]|rot[ae]|rope"
)
_OF_GRAPH: Final = re.compile(r"^adj|^edge_")
_OF_CLASSES: Final = re.compile(r"logit|prob|^pred|^outputs?$")
_LAYOUTS: Final = {
    1: ("features",),
    2: ("seq", "features"),
    3: ("channels", "height", "width"),
    4: ("channels", "depth", "height", "width"),
}


def role_of(tensor: TensorForm, place: int, names: Sequence[str], function: ast.FunctionDef) -> str:
    """`names` are those that the tensor's axes have so far; a number counts as one."""
    if tensor.axes[0].is_variadic:
        return "features"
    samples = next((index for index, name in enumerate(names) if is_batch_size(name)), None)
    if samples is None:
        is_image = len(names) == 3 and max(map(_largest, tensor.axes[0].extents.values())) <= 4
        samples = -1 if is_image and names[0] else 0
    if tensor.owner == "edge_index":
        return "edges" if place else "ends"
    if place == samples or tensor.owner.startswith("adj"):
        return "nodes" if is_on_graph(function) else "n"
    others = [index for index in range(len(names)) if index != samples]
    layout = _layout(tensor, [names[index] for index in others], function.name)
    return layout[others.index(place)] if layout else "size"


def is_on_graph(function: ast.FunctionDef) -> bool:
    parameters = (node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg))
    return any(map(_OF_GRAPH.search, parameters))


def _layout(tensor: TensorForm, names: Sequence[str], function: str) -> Sequence[str] | None:
    is_float = dtype_class(tensor.dtypes) in ("Float", "Complex")
    is_mask = "mask" in tensor.owner and not is_float
    match names:
        case [_] if not is_float:
            return ("seq",)
        case [_] if _OF_CLASSES.search(tensor.owner):
            return ("classes",)
        case [_, _] if not (is_float or is_mask):
            return "height", "width"
        case [channels, ""] if channels and not is_mask and channels not in ("seq", "1"):
            return "channels", "length"
        case [_, _] if is_mask:
            return "seq", "seq"
        case [_, _, _] if is_mask:
            return "heads", "seq", "seq"
        case [_, _, _] if _OF_ATTENTION.search(tensor.owner) or _OF_ATTENTION.search(function):
            return "heads", "seq", "head_dim"
    return _LAYOUTS.get(len(names))


def _largest(extent: int | tuple[int, ...]) -> int:
    return extent if isinstance(extent, int) else max(extent, default=0)
