"""A checked model works, and is still checked, wherever torch takes it."""

import copy
import gc
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import Tensor, nn, ones
from torch._dynamo.testing import CompileCounter
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import shapesafe as ss
from shapesafe import CPU, Dim, DTypeVar, Float, Grad, TensorTypeError, checked
from tests.machine import LOOPBACK

Vector = Float[Tensor, "n"]


@dataclass
class Output:
    logits: Float[Tensor, "batch classes"]


def model_class(decorate=checked):
    """A class whose methods have never been called."""

    @decorate
    class Model(nn.Module):
        def __init__(self, features: Dim = 4, classes: Dim = 3) -> None:
            super().__init__()
            self.layer = nn.Linear(features, classes)

        def forward(
            self,
            x: Float[Tensor, "batch features", CPU, DTypeVar("t")],
            mask: Float[Tensor, "#batch 1"] | None = None,
        ) -> Float[Tensor, "batch classes", Grad, DTypeVar("t")]:
            parts = self.split(x, x.shape[0], [1, 2])
            return self.wrap(self.either(parts[0] + parts[1]), x[:1]).logits

        @torch.enable_grad()
        def split(
            self, x: Float[Tensor, "*lead features"], rows: Dim, options: list[int]
        ) -> list[Float[Tensor, "*lead features+0"]]:
            return [x, x * rows]

        def either(
            self, x: Float[Tensor, "features"] | Float[Tensor, "b features"]
        ) -> Float[Tensor, "... {self.layer.in_features}"]:
            return x.relu()

        def wrap(self, x: Float[Tensor, "*#all"], y: Float[Tensor, "*#all"]) -> Output:
            return Output(self.layer(x + y))

    return Model


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("called_before", [False, True])
def test_compile_has_no_break_and_no_more_compilations_than_unchecked(dynamic, called_before):
    counts = []
    for decorate in (lambda cls: cls, checked):
        model, counter = model_class(decorate)(), CompileCounter()
        if called_before:
            model(ones(2, 4))
        compiled = torch.compile(model, fullgraph=True, dynamic=dynamic, backend=counter)
        for batch in (5, 5, 6, 5):
            x = torch.randn(batch, 4)
            assert torch.equal(compiled(x), model(x))
        counts.append(counter.frame_count)
    assert counts[0] == counts[1]
    with pytest.raises(Exception, match=r"Model\.forward: x "):
        compiled(ones(2, 5))


def test_numbers_powers_and_numpy_cost_no_recompilation():
    @checked
    def function(x: Vector, y: Float[np.ndarray, "2"], step: int = 0) -> Float[Tensor, "n**2"]:
        return torch.outer(x, x).flatten()

    for dynamic, sizes in ((True, (3, 4, 5)), (False, (3, 3, 3))):
        counter = CompileCounter()
        compiled = torch.compile(function, fullgraph=True, dynamic=dynamic, backend=counter)
        for step, size in enumerate(sizes):
            assert len(compiled(ones(size), np.ones(2), step)) == size**2
        assert counter.frame_count == 1


def test_a_wrong_input_without_fullgraph_is_our_own_error():
    compiled = torch.compile(model_class()(), backend="eager")
    assert compiled(ones(2, 4)).shape == (2, 3)
    with pytest.raises(TensorTypeError, match=r"Model\.forward: x "):
        compiled(ones(2, 5))


def test_many_compiled_functions_do_not_share_the_recompile_limit():
    for size in range(2, 14):

        @checked
        def function(x: Float[Tensor, f"{size}"]):
            return x + 1

        assert (
            torch.compile(function, fullgraph=True, backend="eager")(ones(size)).sum() == 2 * size
        )


def test_check_generators_and_nested_functions_inside_compiled_code():
    @checked
    def halves(x: Vector):
        yield from (x / 2, x / 2)

    def function(x):
        @checked
        def inner(y: Vector) -> Vector:
            return y + 1

        ss.check(x, Float[Tensor, "n", CPU, DTypeVar("t")], n=3)
        return inner(ss.check(sum(halves(x)), Vector))

    compiled = torch.compile(function, fullgraph=True, backend="eager")
    assert compiled(ones(3)).tolist() == [2, 2, 2]
    with pytest.raises(Exception, match="value "):
        compiled(ones(4))


class Select(nn.Module):
    @checked
    def pair(self, x: Float[Tensor, "#n"], y: Vector) -> Vector:
        return y * 2

    def forward(self, x):
        return self.pair(x[x > 0], x[x > -1])


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_sizes_that_depend_on_data_are_no_alarm():
    compiled = torch.compile(Select(), fullgraph=True, backend="eager")
    assert compiled(ones(3)).tolist() == [2, 2, 2]
    assert torch.export.export(Select(), (ones(3),)).module()(ones(3)).tolist() == [2, 2, 2]


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_a_dynamic_batch(strict):
    model, dynamic = model_class()(), {"x": {0: torch.export.Dim("batch", min=2)}}
    program = torch.export.export(model, (ones(5, 4),), dynamic_shapes=dynamic, strict=strict)
    assert torch.equal(program.module()(ones(7, 4)), model(ones(7, 4)))
    with pytest.raises(Exception, match=r"Model\.forward: x "):
        torch.export.export(model, (ones(5, 6),), strict=strict)


def under_autocast(model, x):
    with torch.autocast("cpu"):
        return model(x)


@pytest.mark.parametrize(
    "run",
    [
        lambda model, x: torch.func.vmap(model)(x.expand(2, -1, -1)),
        lambda model, x: torch.func.grad(lambda x: model(x).sum())(x),
        lambda model, x: torch.autograd.grad(checkpoint(model, x, use_reentrant=False).sum(), x)[0],
        lambda model, x: checkpoint(model, x, use_reentrant=True).sum().backward() or x.grad,
        lambda model, x: copy.deepcopy(model)(x),
        under_autocast,
    ],
    ids=["vmap", "grad", "checkpoint", "reentrant", "deepcopy", "autocast"],
)
def test_transforms(run):
    gc.collect()  # In torch 2.6, a checkpoint that raised stays active until it is collected.
    model, plain = model_class()(), model_class(lambda cls: cls)()
    plain.load_state_dict(model.state_dict())
    results = [run(each, ones(2, 4, requires_grad=True)) for each in (model, plain)]
    assert torch.equal(*results)
    with pytest.raises(TensorTypeError, match="features = 4"):
        run(model, ones(2, 5, requires_grad=True))


@pytest.fixture
def process_group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()
    gc.collect()  # a forked worker that collected the group would abort


def test_distributed_data_parallel(process_group):
    model = nn.parallel.DistributedDataParallel(model_class()())
    model(ones(2, 4)).sum().backward()
    model.module.layer = nn.Linear(4, 5)
    ss.set_dims(model, classes=5)
    assert model(ones(2, 4)).shape == (2, 5)
    with pytest.raises(TensorTypeError, match="features = 4"):
        model(ones(2, 5))


@checked
def collate(samples: list[Vector]) -> Float[Tensor, "batch n"]:
    return torch.stack(samples)


@pytest.mark.parametrize("start", [None, "spawn"])
def test_data_loader_workers(start):
    data = [ones(3), ones(3), ones(3), ones(4)]
    batches = iter(
        DataLoader(data, 2, num_workers=1, collate_fn=collate, multiprocessing_context=start)
    )
    assert next(batches).shape == (2, 3)
    with pytest.raises(TensorTypeError, match=r"samples\[1\] has size 4"):
        next(batches)


def test_torch_may_rebuild_a_checked_record_with_other_contents():
    @checked
    class Sample(NamedTuple):
        x: Vector
        label: int

    batch = next(iter(DataLoader([Sample(ones(3), 0)] * 2, 2)))
    assert batch.x.shape == (2, 3)
    assert torch.vmap(lambda sample: sample.x.sum())(batch).tolist() == [3, 3]


def halve(x):
    return x / 2


@checked
class Scriptable(nn.Module):
    def forward(self, x: "Tensor") -> "Tensor":
        return halve(x)


@pytest.mark.filterwarnings("ignore")
def test_tools_that_look_names_up_in_a_functions_globals():
    @checked
    def operator(x: "Tensor", k: int = 2) -> "Tensor":
        return halve(x)

    assert "Tensor x" in torch.library.infer_schema(operator, mutates_args=())
    assert torch.jit.script(operator)(ones(1)) == torch.jit.script(Scriptable())(ones(1)) == 0.5


@pytest.mark.filterwarnings("ignore")
def test_the_older_tracers():
    @checked
    def scale(x: Vector, by: int) -> Vector:
        return x * by

    def function(x):
        return scale(x, x.shape[0])

    for traced in (torch.fx.symbolic_trace(function), torch.jit.trace(function, ones(2))):
        assert traced(ones(3)).tolist() == [3, 3, 3]
