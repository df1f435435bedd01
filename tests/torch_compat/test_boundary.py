"""Only torch_compat/ touches torch's private names or asks for its version."""

import ast
from functools import cache
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import shapesafe

PACKAGE = Path(shapesafe.__file__).parent
# The static side never holds an object of torch's.
ELSEWHERE = {"torch_compat", "spec", "static", "mypy"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


@cache
def private_members():
    """The private attributes of the objects that users hand us."""
    model, loader = nn.LSTM(1, 1), DataLoader([0])
    optimizer = torch.optim.LBFGS(model.parameters())
    samples = [
        model,
        optimizer,
        loader,
        iter(loader),
        torch.optim.lr_scheduler.StepLR(optimizer, 1),
    ]
    samples += [torch.ones(1), model.bias_ih_l0.sum().grad_fn, torch.ops.aten.add.Tensor]
    samples += [
        torch.amp.GradScaler("cpu"),
        nn.parallel.DistributedDataParallel,
        torch.UntypedStorage,
    ]
    return {name for sample in samples for name in dir(sample) if is_private(name)}


def root_of(node):
    while isinstance(node, ast.Attribute):
        node = node.value
    return getattr(node, "id", None)


def private_uses(source):
    nodes = list(ast.walk(ast.parse(source)))
    from_torch = set()
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            path = [*(getattr(node, "module", None) or "").split("."), *alias.name.split(".")]
            if next(filter(None, path)) == "torch":
                from_torch.add(alias.asname or alias.name.partition(".")[0])
                if any(map(is_private, path)):
                    yield node
    for node in nodes:
        match node:
            case ast.Attribute(owner, name):
                pass
            case ast.Call(_, [owner, ast.Constant(str(name)), *_]):  # as `getattr` takes them
                pass
            case _:
                continue
        if root_of(owner) in from_torch:
            if is_private(name) or name == "__version__":
                yield node
        elif name in private_members() and getattr(owner, "id", None) not in ("self", "cls"):
            yield node


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "from torch.utils import _pytree",
        "from torch._C import Graph",
        "import torch as t; t.utils._pytree.tree_map",
        "from torch import nn; patch(nn.Module, '_apply')",
        "import torch; torch.__version__",
        "self.model._modules",
        "getattr(tensor, '_version')",
    ],
)
def test_a_private_use_is_recognised(source):
    assert len(list(private_uses(source))) == 1


def test_the_rest_of_the_package_has_none():
    files = [f for f in PACKAGE.rglob("*.py") if f.relative_to(PACKAGE).parts[0] not in ELSEWHERE]
    assert len(files) > 100
    assert [
        f"{file.relative_to(PACKAGE)}:{node.lineno}: {ast.unparse(node)}"
        for file in files
        for node in private_uses(file.read_text("utf-8"))
    ] == []
