"""What each of two processes runs for test_distributed.py, which checks the results."""

import contextlib
import copy
import inspect
import io
import os
import sys
import traceback
import warnings
from pathlib import Path

import pytest
import torch
from torch import Tensor, nn
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import (
    DataLoader,
    Dataset,
    DistributedSampler,
    Subset,
    TensorDataset,
    get_worker_info,
)

import shapesafe as ss
from shapesafe import Dim, Float
from tests.machine import let_fsdp_run_on_the_cpu
from tests.training import matrix
from tests.training.matrix_data import Graphs
from tests.training.models import (
    assert_identical,
    batches,
    examples,
    fit,
    mse,
    mse_and_mae,
    noisy_model,
    on,
    plain_model,
)
from tests.training.sources import SOURCES
from tests.training.test_progress import Terminal
from tests.training.test_resume import Crash, at_step, crash, experiment

IS_FIRST_FSDP2 = torch.__version__ < "2.7"
SHARDS_INTEGERS = torch.__version__ >= "2.12"
RANK = int(os.environ.get("RANK", 0))


@ss.checked
class Branching(nn.Module):
    """Has a method for the loss to call, and a layer that is never used."""

    def __init__(self, features: Dim) -> None:
        super().__init__()
        self.body, self.spare = plain_model(), nn.Linear(features, 1)

    def forward(self, x: Float[Tensor, "batch features"]) -> Float[Tensor, "batch 1"]:
        return self.body(x)

    def twice(self, x):
        return self(x) + self(-x)


def unfreezing():
    def unfreeze(run):
        run.model.requires_grad_()
        run.optimizer.rebind(run.model)

    model = plain_model()
    model[0].requires_grad_(False)
    return {"model": model, "callbacks": [on(epoch_end=unfreeze)]}


# The same script in one process and in two. Each gives the options for `fit`.
SAME_SCRIPT = {
    "tensors": lambda: {"data": examples(21), "batch_size": 5, "preflight": True},
    "loader": lambda: {"data": DataLoader(TensorDataset(*examples()), 7, shuffle=True)},
    "list": lambda: {"data": batches(21), "clip_norm": 0.2},
    "stream": lambda: {"data": iter(batches(21)), "epochs": 1},
    "accumulate": lambda: {"data": batches(21, 3), "accumulate": 3},
    "lbfgs": lambda: {"data": examples(21), "optimizer": ss.LBFGS(max_iter=3)},
    "penalty": lambda: {"data": batches(21), "loss": ss.penalize(mse, "*.weight", l1=0.1, l2=0.1)},
    "methods": lambda: {"model": Branching(4), "loss": lambda m, x, y: mse(m.twice, x, y)},
    "unfreezing": unfreezing,
    "regularized": lambda: {
        "callbacks": [
            ss.Constraint("*.weight", ss.max_norm(0.3)),
            ss.EarlyStopping(min_delta=9, restore_best=True),
        ]
    },
}
UNDER_FSDP = ["tensors", "list", "accumulate", "penalty", "regularized"]


def same_script(name, **changes):
    options = {"loss": mse_and_mae, "epochs": 2, "validation": batches(13, 4)}
    options |= {"optimizer": ss.SGD(lr=0.1, momentum=0.9, weight_decay=0.1)}
    return outcome(fit(**options | SAME_SCRIPT[name]() | changes))


def whole(tensors):
    return {
        name: tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
        for name, tensor in tensors.items()
    }


def outcome(run):
    model = getattr(run.model, "module", run.model)
    return {"weights": whole(model.state_dict()), "history": run.history, "step": run.step}


def sharded(model):
    fully_shard(model[0])
    return fully_shard(model)


def failure(**options):
    try:
        fit(**options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def resumed(path, make):
    expected = outcome(experiment(make, seed=RANK))
    with contextlib.suppress(Crash):
        experiment(make, RANK, [at_step(7, crash)], checkpoint=path)
    return outcome(experiment(make, seed=9, checkpoint=path)), expected


def resumed_after_one_ran_out(path):
    def run(**options):
        return fit(data=iter(batches(20, 4)[4:] if RANK else batches(20, 4)[:4]), **options)

    run(steps=2, checkpoint=path)
    return outcome(run(steps=4, checkpoint=path)), outcome(run(steps=4))


def rows_seen(**options):
    seen = []
    record = on(batch_begin=lambda run: seen.extend(run.batch[0][:, 0].tolist()))
    fit(callbacks=[record], **options)
    return seen


def own_data():
    """Rank 0 has three batches and rank 1 has two."""
    return outcome(fit(data=batches(22, 5)[RANK::2], validation=batches(22, 5)[RANK::2]))


def printed():
    with (
        contextlib.redirect_stderr(terminal := Terminal()),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        fit()
    return terminal.getvalue()


def sharded_steps():
    """Parameter tuples, `run_step` and `checked` on shards, against the same model whole."""
    reference = Branching(4)
    model = copy.deepcopy(reference)
    # On the CPU, torch 2.6 takes a second gathering for a write to the weights.
    fully_shard(model.body, reshard_after_forward=not IS_FIRST_FSDP2)
    fully_shard(model)
    params = ss.flatten_parameters(model)
    assert params.signature == ss.flatten_parameters(reference).signature
    ss.update_parameters(model, ss.to_dependent(params).map(lambda p: p * 2))
    ss.update_parameters(
        reference, ss.to_dependent(ss.flatten_parameters(reference)).map(lambda p: p * 2)
    )
    states = [ss.init_optimizer(ss.AdamW(lr=0.1), each) for each in (model, reference)]
    for x, y in batches(20, 4):
        ss.run_step(model, states[0], mse(model, x[RANK::2], y[RANK::2]))
        ss.run_step(reference, states[1], mse(reference, x, y))
    torch.testing.assert_close(whole(model.state_dict()), reference.state_dict())
    with pytest.raises(ss.TensorTypeError, match="features"):
        model(torch.zeros(2, 5))
    return "passed"


def sharded_files(folder):
    """Shards to a file, a whole model's file to shards, and torch's own checkpoint calls."""
    run = fit(sharded(plain_model()), ss.Adam())
    ss.save_checkpoint(folder / "sharded", run.model, run.optimizer)
    weights, moments = get_state_dict(run.model, run.optimizer.torch_optimizer)
    dcp.save({"model": weights, "optimizer": moments}, checkpoint_id=folder / "dcp")

    ours, theirs = sharded(plain_model(seed=1)), sharded(plain_model(seed=2))
    states = [ss.init_optimizer(ss.Adam(), model) for model in (ours, theirs)]
    ss.load_checkpoint(folder / "sharded", ours, states[0])
    weights, moments = get_state_dict(theirs, states[1].torch_optimizer)
    dcp.load({"model": weights, "optimizer": moments}, checkpoint_id=folder / "dcp")
    set_state_dict(
        theirs, states[1].torch_optimizer, model_state_dict=weights, optim_state_dict=moments
    )
    expected = outcome(fit(run.model, run.optimizer))["weights"]
    for model, state in zip((ours, theirs), states, strict=True):
        assert_identical(outcome(fit(model, state))["weights"], expected)
    return expected


def wrapped_file(folder):
    ss.save_checkpoint(folder / "wrapped", DistributedDataParallel(noisy_model()))
    model = noisy_model(seed=1)
    ss.load_checkpoint(folder / "wrapped", DistributedDataParallel(model))
    return model.state_dict()


def odd_buffers():
    """One that DDP is told to ignore, and one that has gaps in memory."""
    model = plain_model()
    model.register_buffer("own", torch.tensor(RANK))
    model.register_buffer("strided", torch.zeros(6)[::2])
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ["own"])
    drift = on(batch_end=lambda run: model.strided.fill_(RANK + 1))
    fit(DistributedDataParallel(model), steps=1, callbacks=[drift])
    shared = model.strided.tolist()
    names = inspect.signature(DistributedDataParallel).parameters
    name = "forward_sync_buffers" if "forward_sync_buffers" in names else "broadcast_buffers"
    fit(DistributedDataParallel(model, **{name: False}), steps=1, callbacks=[drift])
    return model.own.item(), shared, model.strided.tolist()


def look_alike_shares():
    """Each process has 24 of 48 examples, in batches that have one `repr`."""
    seen = []

    def loss(model, graphs):
        seen.extend(graphs.x[:, 0].tolist())
        return mse(model, graphs.x, graphs.y)

    shares = Subset(TensorDataset(*examples(48)), range(RANK, 48, 2))
    fit(loss=loss, data=DataLoader(shares, 8, collate_fn=Graphs))
    return seen


def time_first(**options):
    """Time and batch are both common to inputs and targets. Returns the rows seen, and weights."""
    torch.manual_seed(0)
    x, y, model, seen = torch.randn(6, 4, 3), torch.randn(6, 4, 2), nn.GRU(3, 2), []

    def loss(model, x, y):
        seen.append(list(x.shape))
        return (model(x)[0] - y).square().mean()

    with warnings.catch_warnings(record=True, action="always") as caught:
        fit(model, ss.SGD(lr=1), loss=loss, data=[(x, y)], **options)
    return seen, [str(each.message) for each in caught], model.state_dict()


class Seeds(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, row):
        return torch.tensor([torch.rand(()), get_worker_info().seed % 1000, 0, 0]), torch.ones(1)


def draws():
    """What each process's workers draw, and what a stream does that the script seeds by rank."""
    seen = []
    record = [on(batch_begin=lambda run: seen.append(run.batch[0][0, :2].tolist()))]
    sampler = DistributedSampler(Seeds())
    fit(data=DataLoader(Seeds(), sampler=sampler, num_workers=1), callbacks=record)
    stream = ((torch.rand(2, 4), torch.ones(2, 1)) for _ in range(1))
    fit(plain_model(seed=RANK), data=stream, shard_data=False, callbacks=record)
    return seen


def tensor_parallel(with_fsdp):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import parallel

    mesh, model = init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp", "tp")), plain_model()
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, mesh["tp"], plan)
    return failure(model=fully_shard(model, mesh=mesh["dp"]) if with_fsdp else model)


def fsdp1():
    return failure(model=FullyShardedDataParallel(plain_model(), device_id=torch.device("cpu")))


def ddp_over_a_subgroup():
    group, _ = torch.distributed.new_subgroups(1)
    return failure(model=DistributedDataParallel(plain_model(), process_group=group))


def own_parameter(folder, model, name):
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, [name])
    return failure(model=DistributedDataParallel(model), checkpoint=folder / "own parameter")


def unfrozen_under_ddp():
    options = unfreezing()
    return same_script(
        "unfreezing", **options | {"model": DistributedDataParallel(options["model"])}
    )


def heads(wrap, accumulate):
    """Each batch goes through one of two heads, and the other gives a target without gradients."""
    model = nn.ModuleList([wrap(plain_model(seed)) for seed in (0, 1)])

    def loss(model, x, y, head):
        with torch.no_grad():
            target = y + model[1 - head](x)
        return mse(model[head], x, target)

    data = [(*batch, at % 2) for at, batch in enumerate(batches(36, 6))]
    run = fit(model, loss=loss, data=data, accumulate=accumulate)
    return {str(at): each.detach() for at, each in enumerate(run.model.parameters())}


def sharded_bytes(folder):
    def make(value):
        model = plain_model()
        model.codes = nn.ParameterList([nn.Parameter(value.byte(), requires_grad=False)])
        return sharded(model)

    ss.save_checkpoint(folder / "bytes", make(torch.arange(5)))
    ss.load_checkpoint(folder / "bytes", model := make(torch.zeros(5)))
    return whole(model.state_dict())["codes.0"].tolist()


def scenarios(folder):
    for name in SAME_SCRIPT:  # the first of these has `train` make the process group
        yield f"ddp {name}", lambda name=name: same_script(name)
    for name in UNDER_FSDP:
        yield f"fsdp {name}", lambda name=name: same_script(name, model=sharded(plain_model()))
    yield "other seeds", lambda: same_script("tensors", model=plain_model(seed=RANK), seed=RANK)
    yield (
        "own wrapper",
        lambda: same_script("accumulate", model=DistributedDataParallel(plain_model())),
    )
    yield "own data", own_data
    yield "rows", lambda: rows_seen(data=examples(20), batch_size=4)
    dataset = TensorDataset(*examples(20))
    yield (
        "sampler rows",
        lambda: rows_seen(
            data=DataLoader(dataset, 2, sampler=DistributedSampler(dataset)), epochs=2
        ),
    )
    yield "batch norm", lambda: outcome(fit(noisy_model(), data=batches(23), validation=batches()))
    yield "odd buffers", odd_buffers
    yield "one stops", lambda: fit(epochs=3, callbacks=[on(batch_end=ss.Run.stop)] * RANK).step
    yield "printed", printed
    yield "ddp resume", lambda: resumed(folder / "ddp", SOURCES["loader"])
    yield "fsdp resume", lambda: resumed(folder / "fsdp", lambda: {"model": sharded(noisy_model())})
    yield "own data resume", lambda: resumed(folder / "own", lambda: {"data": batches()[RANK::2]})
    yield "short stream resume", lambda: resumed_after_one_ran_out(folder / "short")
    yield "wrapped file", lambda: wrapped_file(folder)
    yield "sharded steps", sharded_steps
    yield "sharded files", lambda: sharded_files(folder)
    yield "look-alike shares", look_alike_shares
    yield "time first", time_first
    yield "time first declared", lambda: time_first(batch_dim=1)
    yield "draws", draws
    for count in 1, 2, 3:
        yield f"heads {count}", lambda count=count: heads(DistributedDataParallel, count)
    yield "unfrozen under ddp", unfrozen_under_ddp
    yield (
        "wrapper not called",
        lambda: same_script(
            "list",
            model=DistributedDataParallel(plain_model()),
            loss=lambda model, x, y: mse_and_mae(model.module, x, y),
        ),
    )
    if SHARDS_INTEGERS:
        yield "sharded bytes", lambda: sharded_bytes(folder)
    yield "matrix", lambda: list(matrix.failures(matrix.SAMPLE_OF_TWO, 2, folder, RANK))
    yield "tensor parallel", lambda: tensor_parallel(with_fsdp=False)
    yield "tensor parallel in fsdp", lambda: tensor_parallel(with_fsdp=True)
    yield "fsdp1", fsdp1
    yield "subgroup", ddp_over_a_subgroup
    yield "own parameter", lambda: own_parameter(folder, plain_model(), "2.bias")
    yield "own parameter of the root", lambda: own_parameter(folder, nn.Linear(4, 1), ".bias")
    yield "not the same", lambda: failure(data=batches()[RANK::2], shard_data=True)
    yield "other model", lambda: failure(model=plain_model(hidden=8 + RANK))
    yield "other epochs", lambda: failure(epochs=1 + RANK)
    yield "one is empty", lambda: failure(data=batches()[: 5 * RANK])
    yield "one is nan", lambda: failure(loss=lambda *args: mse(*args) / RANK)
    yield "unwritable", lambda: failure(checkpoint=folder / "ddp" / "below a file")
    yield (
        "one cannot write",
        lambda: failure(
            checkpoint=folder / "taken",
            callbacks=[on(epoch_end=lambda run: (folder / "taken").mkdir(exist_ok=True))],
        ),
    )


def main(folder):
    let_fsdp_run_on_the_cpu()
    warnings.simplefilter("error", UserWarning)
    warnings.filterwarnings("ignore", "TypedStorage is deprecated")  # in torch 2.6's own save
    warnings.filterwarnings("ignore", "DTensor random operators")  # torch 2.6 on the CPU
    results = {}
    for name, scenario in scenarios(folder):
        print(name, flush=True)  # shown if the launch fails or hangs
        try:
            results[name] = scenario()
        except Exception:
            results[name] = traceback.format_exc()
    torch.save(results, folder / f"results of {RANK}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # FSDP2's mesh keeps gloo's threads alive, and they may abort Python's own exit
