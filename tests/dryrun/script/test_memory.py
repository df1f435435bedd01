import re

import pytest

MIB = 1 << 20
BLOCK = """\
def block(mebibytes):
    return torch.empty(mebibytes << 18, device="cuda")
"""


def only(report):
    (finding,) = report.findings
    return finding


def step_of(report):
    return int(re.search(r"at about step ([\d,]+)", only(report).message)[1].replace(",", ""))


def test_the_error_is_at_the_line_that_runs_out_and_names_what_holds_the_memory(run):
    report = run(
        """
        blocks = [nn.Sequential(nn.Linear(1024, 1024), nn.GELU()) for _ in range(12)]
        net = nn.Sequential(*blocks).cuda()
        net(torch.ones(64, 1024, device="cuda")).sum().backward()
        net(torch.ones(1 << 16, 1024, device="cuda"))  # error: memory
        """,
        gpu_memory="4GiB",
    )
    kinds, *sources = only(report).details
    assert "parameters 48.0 MiB, gradients 48.0 MiB, activations 4." in kinds
    assert [source.partition(" from ")[2].partition(",")[0] for source in sources[:2]] == [
        "model[*].0 (Linear",
        "model[*].1 (GELU",
    ]


def test_a_model_that_does_not_fit_fails_where_it_is_moved(run):
    report = run(
        """
        net = nn.Sequential(*[nn.Linear(1 << 15, 1 << 15) for _ in range(8)])
        net.cuda()  # error: memory
        """,
        gpu_model="t4",
    )
    assert only(report).details[0].startswith("parameters 1")


def test_near_the_limit_it_is_a_warning_and_the_gpu_answers_as_its_model(run):
    report = run(
        """
        assert torch.cuda.get_device_name() == "Tesla T4"
        assert torch.cuda.get_device_capability() == (7, 5)
        assert not torch.cuda.is_bf16_supported(including_emulation=False)
        torch.empty(12 << 28, device="cuda")
        assert torch.cuda.memory_reserved() > 12 << 30 > torch.cuda.memory_allocated()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        assert torch.cuda.max_memory_reserved() == 2 << 20
        torch.empty(15 << 28, device="cuda")  # warning: memory
        """,
        gpu_model="T4",
    )
    assert report.status == "passed"


def test_the_cache_is_given_back_before_the_memory_runs_out(run):
    text = BLOCK + "for size in 1000, 2000, 3000: block(size)"
    assert run(text).reserved_memory_bytes == 6002 * MIB
    assert run(text, gpu_memory="4GiB").reserved_memory_bytes == 3002 * MIB


def test_a_function_with_a_loop_frees_its_tensors_when_it_returns(run):
    report = run(
        """
        def forward():
            x = torch.empty(100 << 18, device="cuda")
            for _ in range(2):
                x.add_(1)
        for _ in range(5):
            forward()
        """
    )
    assert report.peak_memory_bytes // MIB == 100


def test_gaps_in_segments_alone_give_a_warning(run):
    report = run(
        """
        torch.empty(3000 << 18, device="cuda")
        pin = torch.empty(12 << 18, device="cuda")
        torch.empty(3100 << 18, device="cuda")  # warning: memory
        """,
        gpu_memory="4GiB",
    )
    assert "gaps in the allocator's segments 2.9 GiB" in only(report).details[0]


@pytest.mark.parametrize("allowance", [300, 10**9], ids=["skipping", "in full"])
def test_outputs_that_are_kept_run_out_at_their_step(run, allowance):
    report = run(
        """
        kept = {}
        for i in range(10_000):
            step()
            kept[i] = torch.empty(64 << 18, device="cuda")  # error: memory
        """,
        gpu_memory="4GiB",
        allowance=allowance,
    )
    assert step_of(report) == pytest.approx((4096 - 300 - 64) // 64, abs=1)
    assert "grows by 64.0 MiB with each step" in "".join(only(report).details)


@pytest.mark.parametrize("keep", ["total += loss", "losses.append(loss)"])
def test_a_graph_that_is_kept_grows_across_skipped_iterations(run, keep):
    report = run(
        f"""
        total, losses = 0, []
        for i in range(100_000):
            loss = model(torch.empty(1 << 18, 4, device="cuda")).sum()  # error: memory
            {keep}
        """,
        gpu_memory="4GiB",
    )
    iteration = re.search(r"when: iteration (\d+) of the loop", only(report).details[-1])
    assert int(iteration[1]) == pytest.approx((4096 - 300 - 32) / 4, abs=2)


@pytest.mark.parametrize(
    "keep",
    [
        "total += step()",
        "kept.append(data[i % 8]); step()",
        "window.append(data + 1); step()",
        "ring[i % 12] = data + 1; step()",
        "kept.append(data + 1); step()\n    if len(kept) > 12: kept.pop(0)",
        "total += model(data.view(-1, 4) + 1).sum()\n"
        "    if i % 12 == 11: total.backward(); total = 0",
    ],
    ids=["freed graph", "views", "deque", "ring", "queue", "accumulation"],
)
def test_what_stays_bounded_is_not_taken_to_grow(run, keep):
    run(
        "import collections\n"
        "data, total = torch.empty(8, 16 << 18, device='cuda'), 0\n"
        "kept, window, ring = [], collections.deque(maxlen=12), [None] * 12\n"
        f"for i in range(100_000):\n    {keep}\n",
        gpu_memory="4GiB",
    )


def test_a_model_that_is_dropped_gives_its_memory_back(run):
    run(
        """
        for fold in range(5):
            net = nn.Sequential(nn.Linear(1 << 14, 1 << 13)).cuda()
            sgd = torch.optim.SGD(net.parameters())
            net(torch.ones(1, 1 << 14, device="cuda")).sum().backward()
            sgd.step()
        """,
        gpu_memory="3GiB",
    )


@pytest.mark.parametrize("start", [1 << 20, 4000])
def test_a_script_that_catches_the_error_finds_a_size(run, start):
    report = run(
        f"""
        size = {start}
        while True:
            try:
                first = torch.empty(size << 18, device="cuda")
                del first
                break
            except torch.cuda.OutOfMemoryError as error:
                assert "CUDA out of memory" in str(error)
                size = size // 3 if size > 12_000 else 1000
        step()
        batch = [torch.empty(size << 18, device="cuda") for _ in range(2)]"""
        # At 4000 MiB the real run would have caught the error, and gone on with less.
        + "  # warning: memory" * (start == 4000),
        gpu_memory="4GiB",
    )
    assert report.status == "passed"


def test_a_script_that_skips_every_batch_gets_a_warning(run):
    run(
        """
        for i in range(3):
            try:
                torch.empty(1 << 40, device="cuda")  # warning: memory
            except RuntimeError:
                continue
        """,
        gpu_memory="4GiB",
    )


@pytest.mark.parametrize(
    "text",
    [
        "rows = scores[scores > 0]\nrows[:, None] * rows",
        "n = int((scores > 0).sum().item()) + 1\ntorch.empty(n, 1 << 32, device='cuda')",
        "torch.compile(model)\nscores[:, None] * scores",
        "nn.DataParallel(model)\nscores[:, None] * scores",
    ],
    ids=["mask", "integer", "compile", "parallel"],
)
def test_a_figure_that_may_be_far_too_high_gives_no_error(run, text):
    start = "scores = model(torch.ones(1 << 17, 4).cuda())[:, 0].detach()\n"
    report = run(f"{start}{text}  # warning: memory", gpu_memory="4GiB", gpus=2)
    assert "not certain" in only(report).message
