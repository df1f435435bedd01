"""What one checked call costs, beside jaxtyping with beartype, dltype, and only looking."""

import time
import timeit
from typing import Annotated

import dltype
import torch
from beartype import beartype
from jaxtyping import Float, jaxtyped
from torch import Tensor

import shapesafe as ss

ROUNDS = 40


def function_with(hints):
    def function(x, y, z, result, n=0):
        return result

    function.__annotations__ = hints
    return function


def floor(x, y, z, result, n=0):
    x.shape, x.dtype, x.device, y.shape, y.dtype, y.device  # noqa: B018
    z.shape, z.dtype, z.device, result.shape, result.dtype, result.device  # noqa: B018
    return result


def contenders(shapes, dim):
    """The same signature for each checker. The peers have no `Dim`, and get their nearest form."""
    names = dict(zip(["x", "y", "z", "return"], shapes, strict=True))
    ours = {name: Float[Tensor, shape] for name, shape in names.items()}
    theirs = {name: Float[Tensor, shape.replace("n", "{n}")] for name, shape in names.items()}
    dl = {name: Annotated[Tensor, dltype.FloatTensor[shape]] for name, shape in names.items()}
    return {
        "bare": function_with({}),
        "floor": floor,
        "shapesafe": ss.checked(function_with(ours | ({"n": ss.Dim} if dim else {}))),
        "jaxtyping": jaxtyped(typechecker=beartype)(function_with(theirs)),
        "dltype": dltype.dltyped()(function_with(dl)),
    }


def overheads(shapes, sizes, dim=False):
    """Microseconds added to a call: the best of many short, interleaved rounds."""
    x, y, z, result = (torch.zeros(size) for size in sizes)
    timers = {}
    for name, function in contenders(shapes, dim).items():
        function(x, y, z, result, 16)
        names = {"f": function, "x": x, "y": y, "z": z, "result": result}
        timers[name] = timeit.Timer(
            "f(x, y, z, result, 16)", globals=names, timer=time.perf_counter
        )
    best = dict.fromkeys(timers, float("inf"))
    for _ in range(ROUNDS):
        for name, timer in timers.items():
            calls = 100 if name in ("jaxtyping", "dltype") else 3000
            best[name] = min(best[name], timer.timeit(calls) / calls * 1e6)
    return {name: cost - best["bare"] for name, cost in best.items() if name != "bare"}


def main():
    plain = [(4, 8, 16), (16, 32), (32,), (4, 8, 32)]
    cases = {
        "plain": (25, overheads(["b t d", "d k", "k", "b t k"], plain)),
        "variadic": (15, overheads(["*b d", "d k", "k", "*b k"], plain)),
        "symbolic": (15, overheads(["b t d", "d d*2", "d+d", "b t d*2"], plain)),
        "Dim": (15, overheads(["b t n", "n k", "k", "b t k"], plain, dim=True)),
    }
    for name, (target, cost) in cases.items():
        print(f"{name}: " + ", ".join(f"{who} {value:.2f} µs" for who, value in cost.items()))
        peer = min(cost["jaxtyping"], cost["dltype"])
        print(f"  1/{peer / cost['shapesafe']:.0f} of the faster peer (target: 1/{target})")
        if name == "plain":
            print(f"  1/{cost['jaxtyping'] / cost['shapesafe']:.0f} of jaxtyping (target: 1/20)")
            print(f"  {cost['shapesafe'] / cost['floor']:.2f} times the floor (target: 2)")


if __name__ == "__main__":
    main()
