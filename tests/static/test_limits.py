"""Code that would never end, or fill the memory, ends in unknown; the rest is still checked."""

import pytest

from shapesafe.static.rules import all_rules
from tests.static.harness import analyse, mismatches, write

NESTED_LOOPS = "".join(f"{' ' * depth}for i{depth} in range(n):\n" for depth in range(18))
NESTED_IFS = "".join(f"{' ' * depth}if n > {depth}:\n" for depth in range(90))
ENDLESS = {
    "recursion": "def f(x):\n    return f(f(x))\nx = f(x)",
    "mutual recursion": "def f(x): return g(x) + g(x)\ndef g(x): return f(x) + f(x)\nx = f(x)",
    "self-building class": "class A:\n    def __init__(self): self.a, self.b = A(), A()\nA()",
    "huge range": "for i in range(10**12):\n    x = torch.cat([x, x])",
    "nested ranges": "y = [[[i for i in range(999)] for _ in range(999)] for _ in range(999)]",
    "endless while": "i = 0\nwhile True:\n    i += 1",
    "nested loops": f"{NESTED_LOOPS}{' ' * 18}x = torch.cat([x, x]); n = n + 1",
    "nested branches": f"{NESTED_IFS}{' ' * 90}x = x[1:]",
    "many branches": "if n: x = x + 1\n" * 300,
    "long sum": "x = " + " + ".join(["x"] * 2000),
    "huge numbers": "y = 9**9**9, 1 << 10**12, 'a' * 10**12, [0] * 10**12, f'{1:999999999999}'",
    "squaring": "y = 3\nfor _ in range(99):\n    y = y * y",
    "doubling tuple": "y = ()\nfor _ in range(99): y = (y, y)\nz = y == y, {y: 1}, n(y)",
    "doubling text": "y = 'ab'\nfor _ in range(99):\n    y = y + y",
    "list in itself": "y = []\ny.append(y)\ntorch.tensor(y)\nimport copy\ncopy.deepcopy(y) == y",
    "module in itself": "y = torch.nn.Sequential()\ny.append(y)\ny(x)\ny.half()",
    "endless generator": "def f():\n    while True: yield 1\ny = list(f())",
    "import cycle": "from cycle import y\nx = x + y",
}


@pytest.mark.parametrize("code", ENDLESS.values(), ids=ENDLESS)
def test_it_ends_without_a_false_alarm(tmp_path, code):
    program = f"import torch\nfrom elsewhere import n\nx = torch.ones(2)\n{code}\n"
    program += "def later():\n    torch.ones(2) + torch.ones(3)  # error: shape\n"
    files = {
        "main.py": program,
        "cycle.py": "from other import y",
        "other.py": "from cycle import y",
    }
    assert mismatches(write(tmp_path, files)[0]) == []


def test_a_fault_of_ours_is_not_swallowed(tmp_path, monkeypatch):
    def broken(call, *args):
        raise TypeError("a fault in a rule")

    monkeypatch.setitem(all_rules(), "torch.ones", broken)
    program = "import torch\ntry:\n    torch.ones(2)\nexcept Exception:\n    pass"
    with pytest.raises(TypeError, match="a fault in a rule"):
        analyse(write(tmp_path, {"main.py": program})[0])


@pytest.mark.parametrize(
    "code",
    [
        "for i in rates:\n for j in rates:\n  for k in rates: x = x * k",
        "for i in torch.ones(60, 60, 60):\n for j in i:\n  for k in j: x = x * k",
        "y = [[[x * k for k in range(200)] for j in range(200)] for i in range(200)]",
    ],
)
def test_nested_loops_leave_budget_for_what_follows(tmp_path, code):
    program = f"import torch\nx, rates = torch.ones(2), [0.5] * 200\n{code}\n"
    program += "def same(x): return x\nsame(torch.ones(2)) + torch.ones(3)  # error: shape\n"
    assert mismatches(write(tmp_path, {"main.py": program})[0]) == []
