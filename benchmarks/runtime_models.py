"""What the runtime checks cost a whole model, and the import of a whole package."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from beartype import beartype
from jaxtyping import Float, Int, jaxtyped
from torch import Tensor, nn
from torch.nn import functional as F

import shapesafe as ss

Stream = Float[Tensor, "batch seq width"]

FUNCTION = """
def f{0}(x: Float[Tensor, "b d"], w: Float[Tensor, "d k{0}"], scale: float = 1.0) -> Float[Tensor, "b k{0}"]:
    return x @ w * scale
"""  # noqa: E501
HOOKS = [
    "shapesafe.install_import_hook('many')",
    "jaxtyping.install_import_hook('many', 'beartype.beartype')",
]
IMPORT = """
import time, torch, jaxtyping, beartype, shapesafe
start = time.perf_counter()
{hook}
import many
imported = time.perf_counter()
for n in range(1000):
    getattr(getattr(many, f"m{{n // 50}}"), f"f{{n}}")(torch.ones(1, 1), torch.ones(1, 1))
print(imported - start, time.perf_counter() - start)
"""


def transformer(check):
    """4 layers of width 128, with `check` on every forward."""

    class Attention(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

        @check
        def forward(self, x: Stream) -> Stream:
            q, k, v = self.qkv(x).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            return self.out(mixed.transpose(1, 2).flatten(2))

    class MLP(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

        @check
        def forward(self, x: Stream) -> Stream:
            return self.down(F.gelu(self.up(x)))

    class Block(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.attention, self.mlp = Attention(width), MLP(width)
            self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)

        @check
        def forward(self, x: Stream) -> Stream:
            x = x + self.attention(self.first(x))
            return x + self.mlp(self.second(x))

    class Model(nn.Module):
        def __init__(self, width=128):
            super().__init__()
            self.embed, self.head = nn.Embedding(256, width), nn.Linear(width, 256)
            self.blocks = nn.Sequential(*(Block(width) for _ in range(4)))

        @check
        def forward(self, tokens: Int[Tensor, "batch seq"]) -> Float[Tensor, "batch seq 256"]:
            return self.head(self.blocks(self.embed(tokens)))

    return Model()


def forward_pass():
    torch.set_num_threads(1)
    models = {
        "unchecked": transformer(lambda function: function),
        "shapesafe": transformer(ss.checked),
        "jaxtyping": transformer(jaxtyped(typechecker=beartype)),
    }
    for model in models.values():  # the same weights, so that none has better luck with caches
        model.load_state_dict(models["unchecked"].state_dict(), assign=True)
    tokens, times = torch.randint(256, (1, 64)), {name: [] for name in models}
    with torch.no_grad():
        for turn in range(900):
            names = list(models)
            for name in names[turn % 3 :] + names[: turn % 3]:
                start = time.perf_counter()
                models[name](tokens)
                times[name].append(time.perf_counter() - start)
    print(f"forward pass: unchecked {statistics.median(times['unchecked']) * 1e3:.2f} ms")
    for name, target in (("shapesafe", " (target: 3%)"), ("jaxtyping", "")):
        ratios = [a / b for a, b in zip(times[name], times["unchecked"], strict=True)]
        print(f"  {name} {statistics.median(ratios) - 1:+.1%}{target}")


def importing():
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "many")
        package.mkdir()
        header = "from jaxtyping import Float\nfrom torch import Tensor\n"
        for module in range(20):
            functions = (FUNCTION.format(module * 50 + index) for index in range(50))
            (package / f"m{module}.py").write_text(header + "".join(functions))
        (package / "__init__.py").write_text("".join(f"from . import m{n}\n" for n in range(20)))
        for state in ("without bytecode", "with bytecode"):
            ours, theirs = (seconds_under(hook, folder) for hook in HOOKS)
            print(
                f"1,000 functions {state}: shapesafe {ours[0]:.2f} s, jaxtyping {theirs[0]:.2f} s"
            )
            print(f"  import: {ours[0] / theirs[0]:.2f} of jaxtyping (target: < 1)")
            print(f"  import and a first call of each: {ours[1] / theirs[1]:.2f} of jaxtyping")


def seconds_under(hook, folder):
    command = [sys.executable, "-E", "-c", IMPORT.format(hook=hook)]
    return [float(word) for word in subprocess.check_output(command, cwd=folder).split()]


if __name__ == "__main__":
    forward_pass()
    importing()
