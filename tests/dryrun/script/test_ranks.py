"""Jobs with several ranks. `make test-ranks` also runs each program on real gloo processes."""

import inspect
import os
import subprocess
import sys
import textwrap

import pytest
from torch import distributed

import shapesafe as ss
from shapesafe.dryrun.script.ranks.collectives import Collectives
from shapesafe.dryrun.script.ranks.objects import ObjectCollectives
from tests.dryrun.script.rank_programs import FAILING, HEAD, PASSING, SHARDED, UNDECIDED

BEHIND_MAKE = pytest.mark.skipif(
    not os.environ.get("SHAPESAFE_ALL_RANKS"), reason="make test-ranks"
)
pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="ranks are forks")


@pytest.mark.parametrize("name", FAILING)
def test_a_job_that_would_hang_fails(run, name):
    assert run(FAILING[name], head=HEAD, ranks=2).status == "failed"


@pytest.mark.parametrize("name", PASSING)
def test_a_right_job_passes(run, name):
    assert run(PASSING[name], head=HEAD, ranks=2).status == "passed"


@pytest.mark.parametrize("name", UNDECIDED)
def test_what_cannot_be_followed_is_inconclusive(run, name):
    assert run(UNDECIDED[name], head=HEAD, ranks=4).status == "inconclusive"


@pytest.mark.parametrize("name", SHARDED)
def test_sharded_models(run, name):
    run(SHARDED[name], head=HEAD, ranks=2)


def test_fsdp2_holds_its_shards_and_a_few_gathered_layers(run):
    text = """
    from torch.distributed.fsdp import fully_shard
    with torch.device("meta"):
        net = nn.Sequential(*(nn.Linear(8192, 8192, bias=False) for _ in range(16)))
    for part in *net, net:
        fully_shard(part)
    adam = torch.optim.Adam(net.to_empty(device=device).parameters())
    for _ in range(2):
        net(torch.ones(1, 8192, device=device)).sum().backward()
        adam.step()
    """
    report, layer = run(text, head=HEAD, ranks=64), 4 * 8192**2
    assert report.memory["parameters"] == pytest.approx(16 * layer / 64, rel=0.01)
    assert 2 * layer < report.peak_memory_bytes < 8 * layer


@BEHIND_MAKE
@pytest.mark.parametrize("ranks", [3, 512])
@pytest.mark.parametrize("name", PASSING)
def test_the_ranks_that_do_not_run_cause_no_error(forks, tmp_path, name, ranks):
    (tmp_path / "train.py").write_text(HEAD + textwrap.dedent(PASSING[name]))
    report = forks.dry_run(tmp_path, "train.py", ranks=ranks, allowance=300)
    assert report.status != "failed", report.findings


@BEHIND_MAKE
@pytest.mark.parametrize("name", [*FAILING, *PASSING])
def test_the_verdict_is_that_of_real_gloo_processes(tmp_path, name):
    (tmp_path / "train.py").write_text(HEAD + textwrap.dedent((FAILING | PASSING)[name]))
    command = [sys.executable, "-m", "tests.dryrun.script.gloo", str(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.stdout.split()[-1] == ("failed" if name in FAILING else "passed"), done.stderr


def test_a_cpu_tensor_is_refused_by_nccl_only(run):
    text = """
    dist.all_reduce(torch.ones(1), group=dist.new_group(backend="gloo"))
    assert dist.get_backend() == "nccl"
    dist.all_reduce(torch.ones(1))  # error: collective
    """
    run(text, head=HEAD, ranks=2)


def test_the_last_of_many_ranks_runs_on_the_last_gpu_of_its_machine(run):
    text = """
    assert (world, torch.cuda.device_count()) == (512, 8)
    for _ in range(100_000):
        step()
    if rank == 511:
        assert device.index == 7
        large = torch.empty(1 << 28, device=device)
        model(torch.ones(1, 5, device=device))  # error: shape
    """
    report = run(text, head=HEAD, ranks=512)
    assert report.findings[0].details[-1] == "on rank 511"
    assert report.steps_run + report.steps_skipped == 100_000
    assert report.rank_memory_bytes["0"] < 1 << 30 < report.rank_memory_bytes["511"]
    assert report.peak_memory_bytes == report.rank_memory_bytes["511"]


def test_one_rank_needs_no_option(run):
    text = """
    torch.distributed.init_process_group("nccl", "tcp://127.0.0.1:1", rank=0, world_size=1)
    model = nn.parallel.DistributedDataParallel(model, device_ids=[0])
    step()
    total = torch.tensor(3).cuda()
    torch.distributed.all_reduce(total)
    assert total == 3
    """
    assert run(text).status == "passed"


def test_a_script_for_torchrun_asks_for_the_option(run):
    report = run("torch.distributed.init_process_group('nccl')  # warning: inconclusive")
    assert "--ranks" in report.findings[0].message


def test_spawn_runs_the_ranks_and_then_the_parent(run):
    text = """
    import torch.distributed as dist
    def main(rank, world, is_wrong):
        dist.init_process_group("nccl", rank=rank, world_size=world)
        if rank == world - 1:
            torch.save(torch.ones(3), "last.pt")
        if is_wrong and rank == 0:
            dist.barrier()  # error: collective
    torch.multiprocessing.spawn(main, (4, False), nprocs=torch.cuda.device_count())
    assert torch.load("last.pt").sum() == 3 and not dist.is_initialized()
    torch.multiprocessing.spawn(main, (4, True), nprocs=4)
    """
    run(text, gpus=4)


@pytest.mark.parametrize("ranks", [0, -1, 1.5, "2", 10**6])
def test_a_bad_number_of_ranks_is_refused(ranks):
    with pytest.raises(ValueError, match="ranks must be a whole number"):
        ss.dry_run(__file__, ranks=ranks)


def test_two_ranks_on_one_gpu_fail(run):
    text = """
    torch.save(nn.Linear(4, 3).state_dict(), f"{rank}.pt")
    assert torch.load(f"{rank}.pt", map_location="cuda")["bias"].device == device
    DDP(nn.Linear(4, 3).to("cuda:0"))  # error: collective
    """
    run(text, head=HEAD, ranks=2)


@pytest.mark.parametrize("source", [Collectives, ObjectCollectives])
def test_each_collective_takes_torchs_arguments(source):
    for name, ours in vars(source).items():
        if name[0] != "_" and hasattr(distributed, name):
            parameters = inspect.signature(ours).parameters
            if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
                theirs = list(inspect.signature(getattr(distributed, name)).parameters)
                assert list(parameters)[1 : len(theirs) + 1] == theirs, name


def test_a_mesh_chooses_the_gpu(run):
    text = """
    import torch
    torch.distributed.init_process_group("nccl")
    torch.distributed.device_mesh.init_device_mesh("cuda", (2,))
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 3).cuda())
    """
    assert run(text, head="", ranks=2).status == "passed"
