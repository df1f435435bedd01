"""The likely fix for a mismatch, where trying it shows that the value would then fit."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import torch

from shapesafe.runtime.bindings import Bindings, Mismatch
from shapesafe.runtime.dims import ORIGIN
from shapesafe.runtime.hints import TensorHint
from shapesafe.runtime.shapes import match_shape
from shapesafe.spec.errors import AnnotationError
from shapesafe.spec.shapes import Named, Shape

_CASTS = {"float": torch.float32, "long": torch.int64, "bool": torch.bool, "half": torch.float16}


def advise(mismatch: Mismatch) -> str | None:
    hint, value, name = mismatch.hint, mismatch.value, mismatch.path
    if not isinstance(hint, TensorHint) or mismatch.bindings is None:
        return None
    if not isinstance(value, torch.Tensor):
        is_numpy = type(value).__module__ == "numpy"
        return f"convert it with torch.as_tensor({name})" if is_numpy else None
    if mismatch.code == "shape" and not value.is_nested:
        shape = hint.tensor_type.shape
        return _reshaping(shape, list(value.shape), name, mismatch.bindings) or _rebinding(mismatch)
    if mismatch.code == "dtype":
        return _casting(hint, value, mismatch)
    if mismatch.code == "device":
        return f"move it with {name}.to({str(mismatch.facts[1])!r})"
    if mismatch.code == "grad":
        if value.requires_grad:
            return f"cut it from the graph with {name}.detach()"
        return "look for a detach(), .data or torch.no_grad() on its way, or call requires_grad_()"
    return None


def _casting(hint: TensorHint, value: torch.Tensor, mismatch: Mismatch) -> str | None:
    wanted = mismatch.facts[1]
    options = {wanted} if isinstance(wanted, torch.dtype) else hint.dtypes or set()
    casts = [f"{method}()" for method, dtype in _CASTS.items() if dtype in options]
    casts += [f"to({dtype})" for dtype in options if len(options) == 1]
    if not casts:
        return None
    advice = f"convert it with {mismatch.path}.{casts[0]}"
    if value.dtype == torch.float64:
        return f"NumPy makes float64 unless told otherwise; {advice}"
    return advice


def _reshaping(shape: Shape, sizes: list[Any], name: str, bindings: Bindings) -> str | None:
    def fits(candidate: Sequence[Any]) -> bool:
        trial = bindings.blank()
        for key, value in bindings.values.items():
            if not bindings.origins[key].endswith(f" of {name}"):
                trial.bind(key, value, "")
        try:
            return match_shape(shape, candidate, name, trial) is None
        except AnnotationError:
            return False

    first = shape.before[0] if shape.before else None
    if isinstance(first, Named) and not shape.admits_rank(len(sizes)):
        if fits([1, *sizes]):
            return f"the {first.name} axis seems to be missing; add it with {name}.unsqueeze(0)"
        if fits([bindings.values.get(first.name, 1), *sizes]):
            return f"the {first.name} axis seems to be missing"
    if fits([*sizes, 1]):
        return f"add an axis of size 1 with {name}.unsqueeze(-1)"
    for axis, size in reversed(list(enumerate(sizes))):
        if size == 1 and fits(sizes[:axis] + sizes[axis + 1 :]):
            return f"drop the axis of size 1 with {name}.squeeze({axis})"
    if len(sizes) == 4 and fits([sizes[axis] for axis in (0, 3, 1, 2)]):
        return f"the channels seem to be last; transpose them with {name}.permute(0, 3, 1, 2)"
    for a, b in combinations(range(len(sizes)), 2):
        swapped = list(sizes)
        swapped[a], swapped[b] = sizes[b], sizes[a]
        if fits(swapped):
            return f"axes {a} and {b} seem to be transposed; try {name}.transpose({a}, {b})"
    if len(sizes) > 2 and fits([sizes[0], torch.Size(sizes[1:]).numel()]):
        return f"flatten it with {name}.flatten(1)"
    return None


def _rebinding(mismatch: Mismatch) -> str | None:
    bindings = mismatch.bindings
    if bindings is None or not bindings.in_result or len(mismatch.facts) != 4:
        return None
    size, axis = mismatch.facts[0], str(mismatch.facts[2]).removesuffix(" = ")
    if bindings.origins.get(axis) != ORIGIN:
        return None
    return f"if a layer was replaced on purpose, call set_dims(model, {axis}={size})"
