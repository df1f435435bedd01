"""The types that each assignment and `return` of the user's had."""

from collections.abc import Container, Iterable
from itertools import groupby
from typing import Any, Final

from shapesafe.dryrun.fake.layout import dtype_name
from shapesafe.dryrun.script.recording.values import SeenTensor, tensor_type
from shapesafe.spec.tensor_type import describe_tensor

_LOOKS: Final = 200
"""At each place. It bounds what recording costs, however long the run."""
_MOST_ITEMS: Final = 8

_Types = SeenTensor | tuple[SeenTensor | None, ...]


class Lines:
    def __init__(self, made_up_sizes: Container[int]) -> None:
        self.left: list[int] = []
        """How many more times each place is looked at."""
        self._types: list[dict[_Types, None]] = []
        self._made_up_sizes = made_up_sizes

    def add_place(self) -> int:
        self._types.append({})
        self.left.append(_LOOKS)
        return len(self.left) - 1

    def see(self, number: int, value: Any) -> Any:
        if self.left[number] > 0:
            self.left[number] -= 1
            if type(value) is tuple and len(value) <= _MOST_ITEMS:
                if any(items := tuple(tensor_type(item, self._made_up_sizes) for item in value)):
                    self._types[number][items] = None
            elif (tensor := tensor_type(value, self._made_up_sizes)) is not None:
                self._types[number][tensor] = None
        return value

    def text(self, number: int) -> str:
        """Such as `float32[64|20, 3..40]`; empty if the place never had a tensor."""
        seen = list(self._types[number])
        texts = _texts(one for one in seen if isinstance(one, SeenTensor))
        tuples = [one for one in seen if not isinstance(one, SeenTensor)]
        for length in dict.fromkeys(map(len, tuples)):
            columns = zip(*(one for one in tuples if len(one) == length), strict=True)
            items = (_either(_texts(filter(None, column))) or "_" for column in columns)
            texts.append(f"({', '.join(items)})")
        return _either(texts)


def _texts(types: Iterable[SeenTensor]) -> list[str]:
    """One for each rank."""
    texts = []
    for _, group in groupby(sorted(types, key=_rank), _rank):
        dtypes, shapes, devices, _ = zip(*group, strict=True)
        dtype = "|".join(dict.fromkeys(map(dtype_name, dtypes)))
        device = "|".join(dict.fromkeys(map(str, devices)))
        sizes = map(_size, zip(*shapes, strict=True))
        texts.append(describe_tensor(dtype, sizes, None if device == "cpu" else device))
    return texts


def _rank(tensor: SeenTensor) -> int:
    return len(tensor.shape)


def _size(seen: tuple[int | None, ...]) -> str:
    if None in seen:
        return "?"
    sizes = [size for size in dict.fromkeys(seen) if size is not None]
    return "|".join(map(str, sizes)) if len(sizes) <= 2 else f"{min(sizes)}..{max(sizes)}"


def _either(texts: list[str]) -> str:
    return " | ".join(texts if len(texts) <= 3 else [*texts[:2], "..."])
