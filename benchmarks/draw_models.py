"""Draw published models at random, and print rows for score_zoo.py with their real shapes.

The libraries must be importable. Each model runs on the meta device, or on the CPU if it is small.
One that runs on neither, with the inputs tried here, is passed over.
"""

import argparse
import inspect
import json
import pkgutil
import random
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

BATCH = 7
MOST_PARAMETERS = 60_000_000
Row = dict[str, Any]


def image(imports: str, model: str, *sizes: int, call: str = "model(x)") -> Row:
    rest = " ".join(map(str, sizes[1:]))
    inputs = {"input": f"batch {sizes[0]} {rest}", "bad_input": f"batch {sizes[0] + 1} {rest}"}
    return {"imports": imports, "model": model, "call": call, **inputs}


def from_timm(rng: random.Random) -> Iterator[Row]:
    """First a family and then one of its models, as a few families have most of the names."""
    import timm

    while True:
        if names := timm.list_models(module=rng.choice(timm.list_modules())):
            name = rng.choice(names)
            options = rng.choice(["", ", num_classes=10"])
            sizes = getattr(timm.get_pretrained_cfg(name), "input_size", (3, 224, 224))
            yield image("import timm", f"timm.create_model({name!r}{options})", *sizes)


def from_torchvision(rng: random.Random) -> Iterator[Row]:
    import torchvision

    while True:
        name = rng.choice(torchvision.models.list_models(torchvision.models))
        model = rng.choice([f"models.{name}(num_classes=10)", f"models.get_model({name!r})"])
        yield image("from torchvision import models", model, 3, 224, 224)


def from_transformers(rng: random.Random) -> Iterator[Row]:
    from transformers.models.auto import configuration_auto, modeling_auto

    tasks = ("CAUSAL_LM", "MASKED_LM", "SEQUENCE_CLASSIFICATION", "IMAGE_CLASSIFICATION")
    while True:
        task = rng.choice(tasks)
        kind, name = rng.choice(
            [*getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES").items()]
        )
        config = configuration_auto.CONFIG_MAPPING_NAMES[kind]
        if isinstance(name, str):
            imports, model = f"from transformers import {config}, {name}", f"{name}({config}())"
            row = image(imports, model, 3, 224, 224, call="model(x).logits")
            text = {"input": "batch 16", "bad_input": "batch 16 3", "dtype": "Int64"}
            yield row if task.startswith("IMAGE") else row | text


def from_vit_pytorch(rng: random.Random) -> Iterator[Row]:
    import vit_pytorch

    known = {"image_size": 64, "patch_size": 8, "num_classes": 10, "dim": 96, "depth": 2}
    known |= {"heads": 4, "mlp_dim": 128}
    while True:
        name = f"vit_pytorch.{rng.choice([*pkgutil.iter_modules(vit_pytorch.__path__)]).name}"
        with suppress(Exception):
            members = inspect.getmembers(__import__(name, fromlist=["*"]), inspect.isclass)
            own = (pair for pair in members if pair[1].__module__ == name)
            title, cls = rng.choice(
                [p for p in own if "num_classes" in inspect.signature(p[1]).parameters]
            )
            given = (f"{k}={v}" for k, v in known.items() if k in inspect.signature(cls).parameters)
            yield image(f"from {name} import {title}", f"{title}({', '.join(given)})", 3, 64, 64)


def from_pytorchcv(rng: random.Random) -> Iterator[Row]:
    from pytorchcv.model_provider import _models

    families = sorted({build.__module__ for build in _models.values()})
    while True:
        family = rng.choice(families)
        build = rng.choice([one for one in _models.values() if one.__module__ == family])
        side = 32 if "cifar" in build.__name__ or "svhn" in build.__name__ else 224
        yield image(f"from {family} import {build.__name__}", f"{build.__name__}()", 3, side, side)


def output_shape(row: Row) -> list[int | str]:
    scope: dict[str, Any] = {}
    exec(row["imports"], scope)

    def run(device: str) -> list[int | str]:
        sizes = [BATCH, *map(int, row["input"].split()[1:])]
        with torch.device(device), torch.no_grad():
            scope["model"] = eval(row["model"], scope)
            scope["x"] = torch.ones(sizes, dtype=torch.int64 if "dtype" in row else torch.float32)
            first, *rest = eval(row["call"], scope).shape
        return ["batch" if first == BATCH else first, *rest]

    try:
        return run("meta")
    except (RuntimeError, NotImplementedError):
        if (
            "model" in scope
            and sum(p.numel() for p in scope["model"].parameters()) < MOST_PARAMETERS
        ):
            return run("cpu")
        raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--each", type=int, default=12, help="models from each library")
    parser.add_argument("--unlike", type=Path, nargs="*", default=[], help="earlier draws")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    seen = {json.loads(line)["model"] for path in args.unlike for line in path.open()}
    for source in (
        from_timm,
        from_torchvision,
        from_transformers,
        from_vit_pytorch,
        from_pytorchcv,
    ):
        rows, left = source(random.Random(args.seed)), args.each
        for _, row in zip(range(20 * args.each), rows, strict=False):
            if left and row["model"] not in seen:
                seen.add(row["model"])
                with suppress(Exception):
                    print(json.dumps(row | {"output": output_shape(row)}), flush=True)
                    left -= 1


if __name__ == "__main__":
    main()
