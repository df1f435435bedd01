"""The allocator, the kernels that CUDA picks, and `gpu_memory` of preflight."""

import random
from itertools import pairwise

import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint

import shapesafe as ss
from shapesafe import Float
from shapesafe.cli import main
from shapesafe.dryrun.fake.allocator import GRANULE, CachingAllocator
from shapesafe.dryrun.fake.devices import stand_in
from shapesafe.dryrun.gpus import MIB, MODELS, choose_gpu
from shapesafe.dryrun.session import Session


@pytest.mark.parametrize(
    ("size", "chunk", "segment"),
    [
        (512, 512, 2 * MIB),
        (MIB, MIB, 2 * MIB),
        (MIB + 512, MIB + 512, 20 * MIB),
        (10 * MIB, 10 * MIB, 10 * MIB),
        (10 * MIB + 512, 10 * MIB + 512, 12 * MIB),
        (11 * MIB, 12 * MIB, 12 * MIB),
    ],
)
def test_a_request_gets_torchs_segment_and_is_split_from_it(size, chunk, segment):
    allocator = CachingAllocator()
    assert (allocator.allocate(size).size, allocator.reserved) == (chunk, segment)


def test_the_smallest_free_chunk_that_fits_is_taken():
    allocator = CachingAllocator()
    chunks = [allocator.allocate(size * MIB) for size in (40, 20, 30)]
    for chunk in chunks:
        allocator.free(chunk)
    assert allocator.allocate(25 * MIB).address == chunks[2].address


def test_chunks_never_overlap_and_all_segments_come_back():
    draw, allocator, live = random.Random(0), CachingAllocator(), []
    for _ in range(3000):
        if live and draw.random() < 0.45:
            allocator.free(live.pop(draw.randrange(len(live))))
        else:
            live.append(allocator.allocate(GRANULE * int(2 ** draw.uniform(0, 17))))
    live.sort(key=lambda chunk: chunk.address)
    assert all(a.address + a.size <= b.address for a, b in pairwise(live))
    allocator.empty_cache()
    assert allocator.reserved >= sum(chunk.size for chunk in live)
    for chunk in live:
        allocator.free(chunk)
    allocator.empty_cache()
    assert allocator.reserved == 0


def holds_scores(gpu="H100", dtype=torch.float32, width=64, groups=8, mask=None):
    with Session(stand_in(torch.device("cuda")), gpu_model=MODELS[gpu]) as session:
        q, k = (
            torch.empty(1, heads, 4096, width, dtype=dtype, device="cuda", requires_grad=True)
            for heads in (8, groups)
        )
        mask = mask and mask(torch.empty(4096, 4096, device="cuda", dtype=dtype))
        result = F.scaled_dot_product_attention(q, k, k, mask, enable_gqa=groups != 8)
        result.sum().backward()
        assert (result.shape, k.grad.shape) == (q.shape, k.shape)
    return session.ledger.peak > 8 * 4096**2 * 4


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, False),
        ({"groups": 2}, torch.__version__ < "2.14"),
        ({"groups": 2, "dtype": torch.bfloat16}, False),
        ({"groups": 2, "dtype": torch.bfloat16, "mask": Tensor.contiguous}, False),
        ({"mask": Tensor.contiguous}, False),
        ({"mask": Tensor.t}, True),
        ({"width": 50}, True),
        ({"width": 50, "dtype": torch.float16}, False),
        ({"gpu": "T4", "dtype": torch.float16}, False),
        ({"gpu": "T4", "dtype": torch.bfloat16}, True),
    ],
)
def test_attention_holds_its_scores_where_no_fused_kernel_takes_it(options, expected):
    assert holds_scores(**options) == expected


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_saves_what_it_saves_for_real(reentrant):
    def loss(model, x):
        x = model[0](x)
        for block in model[1:]:
            x = checkpoint(block, x, use_reentrant=reentrant)
        return x.sum()

    blocks = (nn.Sequential(nn.Linear(8, 256), nn.GELU(), nn.Linear(256, 8)) for _ in range(8))
    model, x = nn.Sequential(nn.Linear(8, 8), *blocks), torch.ones(1024, 8)
    report = ss.preflight(model, x, loss=loss)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        loss(model, x).backward()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = torch.tensor([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())])
    real = int(changes.cumsum(0).max()) + sum(t.nbytes for t in [x, *model.parameters()])
    assert report.peak_memory_bytes == pytest.approx(real, rel=0.05)


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 1 << 20), nn.Linear(1 << 20, 8)

    def forward(self, x: Float[Tensor, "batch 8"]) -> Float[Tensor, "batch 8"]:
        return self.down(self.up(x))


def test_torchs_adam_copies_the_parameters_in_its_step_on_cuda():
    model = nn.Linear(2048, 2048, bias=False)

    def workspaces(**options):
        optimizer = torch.optim.Adam([*model.parameters()], **options)
        batch = torch.ones(1, 2048)
        return ss.preflight(model, batch, optimizer=optimizer, device="cuda").memory.workspaces

    assert (workspaces(foreach=False), workspaces(weight_decay=0.1)) == (64 * MIB, 96 * MIB)


def test_preflight_holds_a_step_against_the_gpu():
    batch = torch.ones(1024, 8)
    assert ss.preflight(Wide, batch, gpu_memory="16GiB").findings == []
    (warning,) = ss.preflight(Wide, batch, gpu_memory=9 << 30).findings
    assert (warning.severity, warning.code) == ("warning", "memory")
    with pytest.raises(ss.PreflightError, match=r"self\.up runs out of GPU memory") as caught:
        ss.preflight(Wide, batch, gpu_memory="2GB")
    assert "4.0 GiB in 1 tensor from up (Linear" in str(caught.value)


def test_a_size_of_preflights_own_choice_gives_no_error():
    class Outer(Wide):
        def forward(self, x: Float[Tensor, "batch 8"]) -> Tensor:
            return self.up(x)[:, :, None] * self.up.bias

    (finding,) = (f for f in ss.preflight(Outer, gpu_memory="1GiB").findings if f.code == "memory")
    assert finding.severity == "warning" and "preflight chose the size of batch" in finding.message


def test_the_command_takes_the_memory(capsys):
    command = ["preflight", f"{__name__}:Wide", "--size", "batch=1024", "--gpu-memory"]
    assert main([*command, "2GiB"]) == 1
    assert "[memory]" in capsys.readouterr().out
    assert main([*command, "lots"]) == 2


@pytest.mark.parametrize("size", ["24GiB", "24 gb", "24G", "24576MiB", 24 << 30, 24.0 * 2**30])
def test_a_size_is_read_as_gpus_are_sold(size):
    assert choose_gpu("a100_40gb", size).memory == 24 << 30


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *(({"gpu_memory": bad}, "such as 24GiB") for bad in (24, "24", "-1GiB", "", float("nan"))),
        ({"gpu_model": "A100"}, "A100-40GB and A100-80GB"),
        ({"gpu_model": "H1000"}, "Use one of"),
        ({"gpu_model": "T4", "device": "cpu"}, "no GPU"),
    ],
)
def test_an_unusable_gpu_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        ss.dry_run(__file__, **options)
