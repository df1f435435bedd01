"""Programs for several ranks, which run on NCCL in a dry run and on gloo for real."""

HEAD = """\
import datetime, os, time
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
cuda = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if cuda else torch.device("cpu")
if cuda:
    torch.cuda.set_device(device)
meeting = dict(init_method=f"file://{os.getcwd()}/store", timeout=datetime.timedelta(seconds=15))
dist.init_process_group("nccl" if cuda else "gloo", rank=rank, world_size=world, **meeting)
model = DDP(nn.Linear(4, 3).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def step(x=torch.ones(2, 4)):
    loss = model(x.to(device)).sum()
    loss.backward()
    optimizer.step()
    return loss.detach()
class Stream(IterableDataset):
    def __init__(self, length):
        self.length = length
    def __iter__(self):
        return (torch.ones(4) for _ in range(self.length))
"""

FAILING = {
    "a late reduce on the first rank only": """
    for i in range(1, 400):
        loss = step()
        if rank == 0 and i % 300 == 0:
            dist.all_reduce(loss)  # error: collective
    """,
    "a barrier on the last rank only": """
    step()
    if rank == world - 1:
        dist.barrier()  # error: collective
    """,
    "a barrier in the first rank's branch for the best model": """
    best = 1e9
    for epoch in range(3):
        loss = step().item()
        if rank == 0 and loss < best:
            best = loss
            dist.barrier()  # error: collective
    """,
    "a gather of different sizes": """
    mine = torch.ones(5 + rank, device=device)
    dist.all_gather([torch.empty_like(mine) for _ in range(world)], mine)  # error: collective
    """,
    "one batch fewer in every epoch": """
    loader = DataLoader(torch.ones(41, 4)[rank::world])
    for epoch in range(30):
        for x in loader:
            model(x.to(device)).sum().backward()  # error: collective
    """,
    "a stream with one batch fewer": """
    for x in DataLoader(Stream(200 - rank)):
        model(x.to(device)).sum().backward()  # error: collective
    """,
    "a parameter without a gradient": """
    body = nn.Linear(4, 3)
    body.head = nn.Linear(3, 1)
    wrapped = DDP(body.to(device))
    for _ in range(2):
        wrapped(torch.ones(2, 4, device=device)).sum().backward()  # error: collective
    """,
    "a crash that a finally hides behind a barrier": """
    try:
        if rank == 0:
            open("missing/best.pt", "w")  # error: crash
        step()
    finally:
        dist.barrier()
    """,
}

PASSING = {
    "ranks that log at different steps": """
    history = []
    for epoch in range(20):
        for i in range(60):
            loss = step()
            if i % 25 == 7:
                dist.all_reduce(loss)
            if rank == 0 and i % 10 == 0:
                history.append(loss.item())
        if rank == 0:
            with torch.no_grad():
                for x in torch.ones(50, 2, 4):
                    model.module(x.to(device))
        dist.barrier()
    """,
    "uneven loaders that a count of steps ends": """
    loader, steps = DataLoader(torch.ones(20 + rank % 2, 4)), 0
    for epoch in range(100):
        for x in loader:
            step(x)
            steps += 1
            if steps == 130:
                break
        if steps == 130:
            break
    dist.barrier()
    """,
    "uneven loaders within a join": """
    with model.join():
        for x in DataLoader(Stream(50 + rank % 2 * 9)):
            step(x)
    dist.barrier()
    """,
    "early stopping that the first rank broadcasts": """
    best, waited = 1e9, 0
    for epoch in range(40):
        loss, stop = step().item(), torch.zeros(1, device=device)
        if rank == 0:
            if loss < best:
                best, waited = loss, 0
            else:
                waited += 1
            stop += waited > 2
        dist.broadcast(stop, 0)
        if stop.item():
            break
    """,
    "values, objects and files pass between ranks": """
    count = torch.tensor([rank + 1], device=device)
    dist.all_reduce(count, async_op=True).wait()
    assert count.item() == world * (world + 1) // 2
    mine = torch.full((2,), rank, device=device)
    parts, whole = [torch.empty_like(mine) for _ in range(world)], mine.new_empty(2 * world)
    dist.all_gather(parts, mine)
    dist.all_gather_into_tensor(whole, mine)
    assert parts[-1][0] == whole[-1] == world - 1 and whole[0] == 0
    dist.all_to_all_single(whole, torch.arange(2 * world, device=device) + rank)
    assert whole[0] == 2 * rank and whole[-1] == 2 * rank + world
    dist.scatter(mine, [part + 7 for part in parts] if rank == 0 else None)
    assert mine[0] == rank + 7
    names, everyone = [f"run{rank}"], [None] * world
    dist.broadcast_object_list(names)
    dist.all_gather_object(everyone, {"rank": rank})
    if rank == 0:
        torch.save(model.state_dict(), names[0])
    dist.barrier()
    model.load_state_dict(torch.load(names[0], map_location=device))
    assert [each["rank"] for each in everyone] == list(range(world))
    """,
    "accumulation, checkpointing, buffers and unused parameters that DDP is told of": """
    from torch.utils.checkpoint import checkpoint
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        def forward(self, x):
            return checkpoint(self.norm, self.first(x), use_reentrant=True)
    body = nn.Linear(4, 3)
    body.head = nn.Linear(3, 1)
    for net in DDP(Net().to(device)), DDP(body.to(device), find_unused_parameters=True):
        for _ in range(2):
            with net.no_sync():
                for _ in range(1 + rank % 2):
                    net.module(torch.ones(2, 4, device=device)).sum().backward()
            net(torch.ones(2, 4, device=device)).sum().backward()
    """,
}

UNDECIDED = {
    "ranks that are steered apart": """
    def has_improved(loss):
        return True if loss.item() < 0.1 else False
    loss = step()
    if rank == 0:
        has_improved(loss)
    dist.all_reduce(loss)
    if has_improved(loss):
        dist.barrier()  # warning: inconclusive
    """,
    "a gather whose size follows from made-up values": """
    scores = model.module(torch.ones(9 + rank, 4, device=device))[:, 0].detach()
    mine = scores[scores > 0]
    dist.all_gather([torch.empty_like(mine) for _ in range(world)], mine)  # warning: inconclusive
    """,
    "the file of a rank that did not run": """
    torch.save(rank, f"part{rank}.pt")
    dist.barrier()
    [torch.load(f"part{each}.pt") for each in range(world)]  # warning: inconclusive
    """,
    "a send": """
    dist.send(torch.ones(1, device=device), rank ^ 1)  # warning: inconclusive
    """,
}

SHARDED = {
    "FSDP2 from the meta device to a checkpoint": """
    from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
    with torch.device("meta"):
        net = nn.Sequential(nn.Linear(4, 7), nn.Dropout(), nn.LayerNorm(7), nn.Linear(7, 3))
    for part in net[0], net:
        fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    net.to_empty(device=device)
    net[0].reset_parameters()
    assert net[0].weight.device == device and len(net[0].weight.to_local()) == 4 - rank
    adam = torch.optim.AdamW(net.parameters())
    for _ in range(1000):
        net(torch.ones(2, 4, device=device)).sum().backward()
        print(nn.utils.clip_grad_norm_(net.parameters(), 1.0).item())
        adam.step()
        adam.zero_grad()
    whole = get_model_state_dict(net, options=StateDictOptions(full_state_dict=True))
    assert whole["0.weight"].shape == (7, 4)
    if rank == 0:
        net[0].weight.full_tensor()  # error: collective
    """,
    "tensor parallelism": """
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh, parallel
    mesh = init_device_mesh("cuda", (world,))
    net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3)).to(device)
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    parallel.parallelize_module(net, mesh, plan)
    with torch.autocast("cuda", torch.bfloat16):
        scores = net(torch.ones(2, 4, device=device))
    scores.sum().backward()
    assert (scores.shape, scores.dtype, scores.device) == ((2, 3), torch.bfloat16, device)
    rows = distribute_tensor(torch.arange(8).view(4, 2), mesh, [Shard(0)])
    assert rows.sum().full_tensor() == 28
    assert rows.redistribute(mesh, [Shard(1)]).to_local().shape == (4, 1)
    net[0](torch.ones(2, 4, device=device)).view(2, 8)  # error: shape
    """,
}
