"""torch's commonest complaints, in the words that the static checker has for the same fault."""

import math
import re
from collections.abc import Sequence
from typing import Final

from shapesafe.dryrun.fake.errors import Refusal
from shapesafe.dryrun.fake.shape_rules import wrong_dim

_PRODUCTS: Final = frozenset({"matmul", "__matmul__", "mm", "bmm"})
# `first` and `second` are the shapes of the call's tensors, and numbers are the pattern's groups.
_TEMPLATES: Final = {
    r"running_mean should contain (\d+) elements not (\d+)": "expects {1} channels, got {0}",
    r"weight of shape \[(\d+)\] and input of shape \[\d+, (\d+)": "expects {0} channels, got {1}",
    r"must be equal to input_size. Expected (\d+), got (\d+)": "expects {0} features, got {1}",
    r"Expected hidden\S* size \((.*)\), got (.*)": "expects a state of shape [{0}], got {1}",
    r"Expected (\d)D \(unbatched\) or (\d)D": "expects an input with {0} or {1} axes, got {first}",
    r"shape '(.*)' is invalid for input of size (\d+)": (
        "cannot arrange {first} as {0}: it has {1} elements"
    ),
    r"stack expects each tensor to be equal size, but got (.*) at entry \d+ and (.*) at": (
        "needs tensors of the same shape, got {0} and {1}"
    ),
    r"^fails: permute.* len\(dims\) = (\d+)": "needs a tensor with {0} axes, got {first}",
    r"index (-?\d+) is out of bounds for dimension \d+ with size (\d+)": (
        "got index {0} for an axis of size {1}"
    ),
    r"The expanded size.*Target sizes: (.*)\.  Tensor sizes: (.*)": "cannot expand {1} to {0}",
    r"Expected input batch_size \((\d+)\) to match target": (
        "expects {0} targets for scores of shape {first}, got {second}"
    ),
    r"Expected target size (\[.*?\]), got (\[.*?\])": (
        "expects targets of shape {0}, got {1}; it takes axis 1 of its input for the classes"
    ),
    r"Target size \(torch.Size\((.*?)\)\) must be the same as input size \(torch.Size\((.*?)\)\)": (
        "expects a target of shape {1}, got {0}"
    ),
}


def reworded(
    complaint: str, error: BaseException, function: object, shapes: Sequence[tuple[int, ...]]
) -> str:
    """`complaint` follows the name of what was called: `fails: ...` if the words are torch's."""
    first, second, *_ = [*map(list, shapes), "this input", "another number"]
    is_product = getattr(function, "__name__", "") in _PRODUCTS and len(shapes) == 2
    if isinstance(error, Refusal) and not error.quoted:
        if not (is_product and error.mismatch and error.mismatch.unit == "features"):
            return complaint
        expected, got, _ = error.mismatch
        return f"cannot multiply {first} by {second}: the inner sizes are {got} and {expected}"
    if dim := re.search(r"out of range \(.*\[-(\d+), \d+\], but got (-?\d+)\)", complaint):
        is_about_first = shapes and len(shapes[0]) == int(dim[1])
        return wrong_dim(int(dim[2]), shapes[0]) if is_about_first else complaint
    for pattern, template in _TEMPLATES.items():
        if match := re.search(pattern, complaint):
            # Within a layer or a composite function, torch may speak of some other tensor.
            is_direct = function is not None and _is_about(shapes, template, match)
            if is_direct or "{first}" not in template:
                return template.format(*match.groups(), first=first, second=second)
    return complaint


def _is_about(shapes: Sequence[tuple[int, ...]], template: str, match: re.Match[str]) -> bool:
    return bool(shapes) and ("elements" not in template or math.prod(shapes[0]) == int(match[2]))
