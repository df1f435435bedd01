"""Run as two gloo processes by test_distributed.py, each given its rank and a shared file."""

import copy
import os
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import shapesafe as ss
from tests.machine import let_fsdp_run_on_the_cpu
from tests.optim.reference import assert_same_weights
from tests.params.models import MLP

X = torch.linspace(-1, 1, 32).view(8, 4).sin()
OPTIONS = ss.AdamW(lr=0.05)


def loss(model, x):
    return model(x).square().mean()


def alone():
    """A model and a reference with the same weights, which trains on the whole batch."""
    torch.manual_seed(0)
    model = MLP()
    model.spare = nn.Parameter(torch.ones(2))
    reference = copy.deepcopy(model)
    return model, reference, ss.init_optimizer(OPTIONS, reference)


def replicated(x):
    model, reference, reference_state = alone()
    ddp = DistributedDataParallel(model, find_unused_parameters=True)
    state = ss.init_optimizer(OPTIONS, ddp, [ss.Group("head.*")])
    assert state.signature == reference_state.signature
    steps = [
        lambda: ss.run_step(ddp, state, loss(ddp, x)),
        lambda: ss.apply_gradients(ddp, state, ss.value_and_grad(loss)(ddp, x)[1]),
        lambda: ss.apply_gradients(ddp, state, ss.grad(loss(ddp, x), ddp)),
        lambda: ss.run_step(ddp, state, ss.call_with(ddp, ss.to_dependent(ddp), x).square().mean()),
        lambda: state.backward_step(lambda model: loss(model, x)),
    ]
    for step in steps:
        step()
        ss.run_step(reference, reference_state, loss(reference, X))
        assert_same_weights(model, reference)
    torch.testing.assert_close(ss.jacrev(loss)(ddp, X), ss.jacrev(loss)(reference, X))


def line_search(x):
    """Each process must see the same loss, or they would take different steps, or hang."""
    model, reference, _ = alone()
    del model.spare, reference.spare
    ddp, options = (
        DistributedDataParallel(model),
        ss.LBFGS(max_iter=4, line_search_fn="strong_wolfe"),
    )
    ss.run_step(ddp, ss.init_optimizer(options, ddp), lambda model: loss(model, x))
    ss.run_step(reference, ss.init_optimizer(options, reference), lambda model: loss(model, X))
    assert_same_weights(model, reference)


def sharded(x):
    model, reference, reference_state = alone()
    too_early = ss.init_optimizer(OPTIONS, model)
    mesh = init_device_mesh("cpu", (2,))
    fully_shard(model.body, mesh=mesh)
    fully_shard(model, mesh=mesh)
    with pytest.raises(ss.ParameterMismatchError, match=r"body\.weight was sharded"):
        too_early.check()
    state = too_early.rebind(model)
    assert state.signature == reference_state.signature

    state.backward_step(loss(model, x), clip_value=0.05, clip_norm=0.1)
    reference_state.backward_step(loss(reference, X), clip_value=0.05, clip_norm=0.1)
    ss.run_step(model, state, loss(model, x))
    ss.apply_gradients(model, state, ss.grad(loss(model, x), model).map(lambda g: g * 1))
    ss.apply_gradients(model, state, ss.value_and_grad(loss)(model, x)[1])
    for _ in range(3):
        ss.run_step(reference, reference_state, loss(reference, X))
    for each in (model, reference):
        ss.update_parameters(each, ss.to_parameter(ss.to_dependent(each).map(lambda t: t / 2)))
    whole = [parameter.full_tensor() for parameter in ss.flatten_parameters(model)]
    torch.testing.assert_close(whole, list(reference.parameters()))

    # After a forward pass alone, the model goes on computing with its gathered copies.
    with torch.no_grad():
        model(x)
        ss.update_parameters(model, ss.flatten_parameters(model).map(torch.zeros_like))
        assert not model(x).any()

    with pytest.raises(ss.ParameterMismatchError, match="expected a sharded tensor"):
        ss.update_parameters(model, whole)
    with pytest.raises(ss.ParameterMismatchError, match="not possible under FSDP"):
        ss.call_with(model, ss.flatten_parameters(model), x)
    with pytest.raises(ValueError, match="sharded"):
        ss.init_optimizer(ss.LBFGS(), model)


def main(rank, store):
    let_fsdp_run_on_the_cpu()
    dist.init_process_group(
        "gloo", f"file://{store}", timedelta(seconds=120), world_size=2, rank=rank
    )
    for scenario in (replicated, line_search, sharded):
        scenario(X.chunk(2)[rank])
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
    # A gloo thread that frees a tensor while Python shuts down aborts the process.
    os._exit(0)
