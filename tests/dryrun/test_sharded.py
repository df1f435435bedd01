"""Preflight of a model under FSDP2, as one of four ranks whose process group talks to nobody."""

import pytest
import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import shapesafe as ss
from shapesafe.dryrun.model.isolation import child
from shapesafe.torch_compat.ranks import fake_backend
from tests.machine import let_fsdp_run_on_the_cpu

ROWS = torch.ones(2, 8)


@pytest.fixture(scope="module")
def mesh():
    let_fsdp_run_on_the_cpu()
    distributed.init_process_group(**fake_backend(), rank=0, world_size=4)
    yield init_device_mesh("cpu", (4,))
    distributed.destroy_process_group()


def layers():
    return nn.Sequential(nn.Linear(8, 1024), nn.ReLU(), nn.Linear(1024, 1024))


def sharded(mesh, **options):
    model = layers()
    fully_shard(model[0], mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


@pytest.mark.parametrize("can_fork", [True, False])
def test_it_passes_at_any_time_and_still_trains(mesh, monkeypatch, can_fork):
    if not can_fork:
        monkeypatch.setattr(child, "can_fork", lambda: False)
    model = sharded(mesh)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        assert ss.preflight(model, ROWS, optimizer=optimizer).status == "passed"
        loss = model(ROWS).sum()
        assert ss.preflight(model, ROWS, optimizer=optimizer).status == "passed"
        loss.backward()
        optimizer.step()
    assert model[2].weight.grad.to_local().shape == (256, 1024)


def test_a_wrong_width_is_found(mesh):
    with pytest.raises(ss.PreflightError, match=r"\[shape\]"):
        ss.preflight(sharded(mesh), ROWS, loss=lambda model, x: model(x).view(2, 256).sum())


def test_the_policy_casts_as_for_real(mesh):
    model = sharded(mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))

    def loss(model, x, dtype):
        return (model(x) @ torch.ones(1024, dtype=dtype)).sum()

    assert ss.preflight(model, ROWS, torch.bfloat16, loss=loss).status == "passed"
    with pytest.raises(ss.PreflightError, match=r"\[dtype\]"):
        ss.preflight(model, ROWS, torch.float32, loss=loss)
    assert loss(model, ROWS, torch.bfloat16).dtype == torch.bfloat16


def test_memory_is_this_ranks_share(mesh):
    whole, share = (ss.preflight(m, ROWS, optimizer=ss.Adam()) for m in (layers(), sharded(mesh)))
    assert share.memory.optimizer == pytest.approx(whole.memory.optimizer / 4, rel=0.01)
    with pytest.raises(ValueError, match="--ranks"):
        ss.preflight(sharded(mesh), ROWS, gpu_memory="8GiB")


def test_what_needs_the_shards_is_inconclusive(mesh):
    def loss(model, x):
        return model(x).sum() + model[0].weight.norm().full_tensor()

    split = parallelize_module(layers(), mesh, {"2": ColwiseParallel()})
    for report in ss.preflight(sharded(mesh), ROWS, loss=loss), ss.preflight(split, ROWS):
        assert report.status == "inconclusive"
        assert "--ranks" in report.findings[0].message
