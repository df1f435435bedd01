"""Ordinary ways of writing a model do not switch the static checker off."""

import textwrap

import pytest

from tests.static.harness import analyse, mismatches, write

IMPORTS = """\
from dataclasses import dataclass
import torch
from jaxtyping import Float
from torch import Tensor, nn
"""
BLOCKS = """
    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.layer = nn.Linear(inputs, outputs)

        def forward(self, x):
            return self.layer(x)  # error: shape, expects 16 features, got 32

    class Net(nn.Module):
        def __init__(self, width, classes=4):
            super().__init__()
            self.rest = nn.ModuleList([Block(4, 4) for _ in range(40)])
            self.a = Block(8, width)
            self.b = Block(16, classes)

        def forward(self, x: Float[Tensor, "batch 8"]):
            return self.b(self.a(x))
"""
SCRIPTS = {
    "top level": "net = Net(32)",
    "function": "def main(args):\n    net = Net(32, args.classes)",
    "trainer": "class Trainer:\n    def __init__(self, args):\n        self.net = Net(32)",
}
MODELS = {
    "method that wraps a layer": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.a, self.b = nn.Linear(8, 16), nn.Linear(32, 4)

            def speed_up(self):
                self.b = torch.compile(self.b)

            def forward(self, x: Float[Tensor, "batch 8"]):
                return self.b(self.a(x))  # error: shape
    """,
    "method that replaces a layer": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.a, self.b = nn.Linear(8, 16), nn.Linear(32, 4)

            def set_classes(self, classes):
                self.b = nn.Linear(16, classes)

            def forward(self, x: Float[Tensor, "batch 8"]):
                return self.b(self.a(x))  # warning: shape, until a method replaces self.b
    """,
    "option at its other value": """
        class Net(nn.Module):
            def __init__(self, wide: bool = False):
                super().__init__()
                self.a, self.b = nn.Linear(8, 32 if wide else 16), nn.Linear(16, 4)

            def forward(self, x: Float[Tensor, "batch 8"]):
                return self.b(self.a(x))  # warning: shape, fails with wide=True

        Net()
    """,
    "option of a config": """
        @dataclass
        class Config:
            narrow: bool = True

        class Net(nn.Module):
            def __init__(self, config: Config):
                super().__init__()
                self.a, self.b = nn.Linear(8, 16 if config.narrow else 32), nn.Linear(16, 4)

            def forward(self, x: Float[Tensor, "batch 8"]):
                return self.b(self.a(x))  # warning: shape, config.narrow
    """,
    "forgotten transpose of the keys": """
        def attend(x: Float[Tensor, "batch seq 32"]):
            batch, seq, _ = x.shape
            q = x.view(batch, seq, 4, 8).transpose(1, 2)
            k = x.view(batch, seq, 4, 8)
            return nn.functional.scaled_dot_product_attention(q, k, q)  # warning: shape, seq == 4
    """,
    "forgotten transpose after a layer": """
        class Attention(nn.Module):
            def __init__(self, heads: int):
                super().__init__()
                self.heads, self.project = heads, nn.Linear(32, 8 * heads)

            def forward(self, x: Float[Tensor, "batch seq 32"]):
                k = self.project(x).unflatten(-1, (self.heads, 8))
                return k.transpose(1, 2) @ k.mT  # warning: shape, only when heads == seq
    """,
    "means over different axes": """
        def pool(x: Float[Tensor, "batch seq 32"]):
            return x.mean(1) + x.mean(2)  # warning: shape, only when seq == 32
    """,
    "types in and after a loop of any length": """
        def grow(x: Float[Tensor, "b t"], n: int):
            for _ in range(n):
                y = x + 1  # type is float[b, t] | unknown
                x = elsewhere(x)
            return x  # type is unknown

        grow(torch.ones(2, 3), 0)
    """,
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_it_is_found(tmp_path, model):
    assert mismatches(write(tmp_path, {"net.py": IMPORTS + textwrap.dedent(model)})[0]) == []


def write_project(folder, script):
    net = IMPORTS + textwrap.dedent(BLOCKS)
    return write(folder, {"train.py": f"from net import Net\n{script}", "net.py": net})


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_a_model_that_a_plain_script_builds_is_checked(tmp_path, script):
    main, *others = write_project(tmp_path, script)
    assert mismatches(main, others) == []


def test_a_finding_in_a_shared_block_names_the_lines_that_built_both_sides(tmp_path):
    main, *others = write_project(tmp_path, "Net(32)")
    (finding,) = analyse(main, others).findings
    assert finding.details[1:5] == (
        "self.layer = nn.Linear(16, 4), line 9",
        "built by line 19: Block(16, classes)",
        "the layer before it: nn.Linear(8, 32), line 9",
        "built by line 18: Block(8, width)",
    )
