"""Follows lines from one version of a text to another."""

from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from itertools import takewhile


def common_ends(old: Sequence[Hashable], new: Sequence[Hashable]) -> tuple[int, int]:
    """How many lines are the same at the start, and how many of the others at the end."""
    head = _common(old, new)
    return head, _common(old[head:][::-1], new[head:][::-1])


def unedited(old: Sequence[Hashable], new: Sequence[Hashable]) -> dict[int, int]:
    """By its old index, the new index of each line that was not edited."""
    head, tail = common_ends(old, new)
    middle = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    blocks = [
        (head + before, head + now, size) for before, now, size in middle.get_matching_blocks()
    ]
    blocks += [(0, 0, head), (len(old) - tail, len(new) - tail, tail)]
    return {before + n: now + n for before, now, size in blocks for n in range(size)}


def _common(old: Sequence[Hashable], new: Sequence[Hashable]) -> int:
    return sum(takewhile(bool, (one == other for one, other in zip(old, new, strict=False))))
