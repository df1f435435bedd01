"""The static matcher against jaxtyping, on random annotations and shapes."""

import random

import jaxtyping
import torch

AXES = ["a", "a", "b", "b", "#a", "#b", "_", "2", "#3"]
RUNS = ["*r", "*r", "#*r", "#*r", "..."]


def random_annotation(rng):
    axes = rng.choices(AXES, k=rng.randrange(3))
    if rng.random() < 0.5:
        axes.insert(rng.randint(0, len(axes)), rng.choice(RUNS))
    return " ".join(axes)


def random_shape(rng, annotation):
    rank = len(annotation.split()) + rng.choice([0, 0, 0, 0, 0, 1, -1])
    return tuple(rng.choices([1, 2, 2, 3], k=max(rank, 0)))


def jaxtyping_accepts(annotations, shapes):
    with jaxtyping.jaxtyped("context"):
        return all(
            isinstance(torch.zeros(shape), jaxtyping.Float[torch.Tensor, text])
            for text, shape in zip(annotations, shapes, strict=True)
        )


def test_a_stub_refuses_just_what_jaxtyping_refuses(check):
    rng, stub, program, refused = random.Random(0), [], ["import lib"], set()
    for case in range(800):
        annotations = [random_annotation(rng) for _ in range(rng.randint(1, 3))]
        shapes = [random_shape(rng, text) for text in annotations]
        hints = (f'x{i}: Float[Tensor, "{text}"]' for i, text in enumerate(annotations))
        stub.append(f"def f{case}({', '.join(hints)}) -> None: ...")
        arguments = ", ".join(f"torch.zeros({shape})" for shape in shapes)
        program.append(f"def case{case}() -> None: lib.f{case}({arguments})")
        if not jaxtyping_accepts(annotations, shapes):
            refused.add(case)
    findings = check("\n".join(program), {"lib.pyi": "\n".join(stub)})
    assert 200 < len(refused) < 600
    assert {f.line - 3 for f in findings if f.severity == "error"} == refused
