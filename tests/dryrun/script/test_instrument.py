"""Instrumented code must mean what the original does."""

LANGUAGE = '''\
"""Docstring."""
from __future__ import annotations
import asyncio, dataclasses, enum

class Colour(enum.Enum):
    RED = 1 // 1

@dataclasses.dataclass
class Point:
    """Doc."""
    x: int = 5 % 3
    doubled = [abs(n) for n in range(2)]
    def __private(self): return self.x
    def get(self): return self.__private() + len(super().__repr__()[:0])

def counting():
    for n in range(3):
        while (yield n) is not None:
            pass

async def gather():
    return [await asyncio.sleep(0, n) for n in range(2)]

order = []
def seen(n):
    order.append(n)
    return n

assert not seen(1) < seen(0) < seen(2) and order == [1, 0]
table = {"a": [0, 0]}
table["a"][seen(1)] += 2
first, *rest = [*table["a"], 3 if order else 4]
for n in range(3):
    if n == 5: break
else:
    n = "else"
try:
    [1 / abs(k) for k in (1, 0)]
except ZeroDivisionError:
    pass
match rest:
    case [2, last] if last > 0:
        pass
assert (first, last, n, "%d" % 3, Point().get(), Point.__doc__) == (0, 3, "else", "3", 2, "Doc.")
assert list(counting()) == [0, 1, 2] and asyncio.run(gather()) == [0, 1] and len(Colour) == 1
assert __doc__ == "Docstring." and __name__ == "__main__" and "__shapesafe__" not in globals()
'''


def test_the_language_is_unchanged(run, forks, tmp_path):
    assert run(LANGUAGE, head="").status == "passed"
    assert forks.real_run(tmp_path, "train.py") is None


def test_loops_nested_past_pythons_limit_still_run(run):
    lines = [f"{'    ' * depth}for n{depth} in range(1):" for depth in range(15)]
    run("\n".join([*lines, f"{'    ' * 15}undefined  # error: crash"]), head="")


def test_recording_calls_leaves_the_language_unchanged_too(run):
    assert run(LANGUAGE, head="", is_recorded=True).status == "passed"
