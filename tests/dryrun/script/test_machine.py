import pytest

from tests.machine import needs_no_gpu


def test_the_script_and_its_libraries_see_cuda(run, tmp_path):
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "asking.py").write_text("from torch.cuda import is_available\nSEES = is_available()")
    run(
        """
        sys.path.append("site-packages")
        import asking
        assert asking.SEES and torch.cuda.device_count() == 2
        assert torch.cuda.get_device_properties(0).total_memory > torch.cuda.memory_allocated() > 0
        torch.cuda.manual_seed_all(0)
        start, scaler = torch.cuda.Event(enable_timing=True), torch.amp.GradScaler()
        compiled = torch.compile(nn.DataParallel(model))
        with torch.cuda.stream(torch.cuda.Stream()), torch.autocast("cuda"):
            start.record()
            out = compiled(X.pin_memory().to("cuda", non_blocking=True))
        assert out.shape == (1003, 3) and out.dtype == torch.float16 and scaler.is_enabled()
        scaler.scale(out.float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert [*compiled.state_dict()][0] == "_orig_mod.module.weight"
        X.to("cuda:2")  # error: device
        """,
        gpus=2,
    )


def test_a_compiled_model_of_the_users_is_checked_as_it_is_written(run):
    run("""
        class Net(nn.Module):
            def forward(self, x):
                return model(x)  # error: shape
        net = torch.compile(Net())
        torch.compile(step)()
        net(X.cuda())
        net(X.cuda().T)
    """)


def test_a_kernel_with_no_fake_implementation_is_named(run):
    report = run("""
        @torch.library.custom_op("extension::fused_norm", mutates_args=())
        def fused_norm(x: torch.Tensor) -> torch.Tensor:
            raise NotImplementedError
        fused_norm(model(X.cuda()))  # warning: inconclusive
    """)
    assert "fused_norm" in report.findings[0].message


@needs_no_gpu
def test_the_terminal_and_the_driver_answer(run):
    run("""
        import subprocess
        rows, columns = os.popen("stty size").read().split()
        assert os.get_terminal_size().columns == int(columns)
        query = ["nvidia-smi", "--query-gpu=index,memory.free", "--format=csv,noheader,nounits"]
        index, free = map(int, subprocess.check_output(query, text=True).split(","))
        torch.cuda.set_device(index)
        assert free > 1000  # warning: inconclusive
    """)


def test_with_device_cpu_there_is_no_gpu(run):
    head = "import torch\nassert not torch.cuda.is_available()\n"
    run("torch.nn.Linear(2, 2).cuda()  # error: device", head=head, device="cpu")


def test_a_huge_model_and_huge_tensors_cost_nothing(run):
    report = run("""
        big = nn.Sequential(*[nn.Linear(1 << 16, 1 << 16, bias=False) for _ in range(16)]).cuda()
        big(torch.randn(1 << 20, 1 << 16)[:2].cuda())
        nn.Linear(np.int64(3), np.int64(4))
        torch.save(big.state_dict(), "big.pt")
        assert os.path.getsize("big.pt") < 1 << 16
        big.load_state_dict(torch.load("big.pt"))
    """)
    assert report.peak_memory_bytes > 1 << 38


def test_inference_mode_lazy_layers_threads_and_plain_leaves(run):
    run("""
        from concurrent.futures import ThreadPoolExecutor
        with torch.inference_mode():
            model(X.to(device="cuda", dtype=torch.float32))[:, :2].reshape(-1).to("cpu")
        lazy = nn.Sequential(nn.LazyLinear(5), nn.LazyBatchNorm1d()).cuda()
        lazy(ThreadPoolExecutor().submit(lambda: X.cuda()).result()).sum().backward()
        x = X.clone().requires_grad_()
        model(x.cuda()).sum().backward()
        assert x.grad.shape == X.shape and not x.grad.is_cuda
        torch.jit.trace(model, X.cuda()).save("traced.pt")
        torch.jit.load("traced.pt")(X[:, :2].cuda())  # error: shape
    """)


@pytest.mark.parametrize(
    "text",
    [
        "F.mse_loss(model(X.cuda())[:, :1], X[:, 0].cuda())  # warning: broadcast",
        """
        from jaxtyping import Float
        def head(x: Float[torch.Tensor, "batch 5"]): return x
        head(model(X.cuda()))  # error: shape
        """,
        """
        torch.save(model.state_dict(), "m.pt")
        nn.Linear(4, 5).load_state_dict(torch.load("m.pt"))  # error: parameters
        """,
        """
        net = nn.Linear(4, 3)
        adam = torch.optim.Adam(net.parameters())
        net(X).sum().backward()
        adam.step()
        net.cuda()(X.cuda()).sum().backward()
        adam.step()  # error: device
        """,
        """
        net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 9)).cuda()
        adam = torch.optim.Adam(net.parameters())
        net[1] = nn.Linear(4, 3).cuda()
        net(X.cuda()).sum().backward()
        adam.step()  # warning: parameters
        """,
        """
        teacher, spare = nn.Linear(4, 4).cuda(), nn.Linear(4, 4).cuda()
        adam = torch.optim.Adam([*model.parameters(), *spare.parameters()])
        model(teacher(X.cuda())).sum().backward()
        adam.step()
        """,
    ],
    ids=["broadcast", "annotation", "state dict", "state device", "new head", "idle by design"],
)
def test_checks(run, text):
    run(text)


def test_train_saves_and_resumes(run):
    run("""
        import shapesafe as ss
        for steps in 2, 4:
            done = ss.train(
                model, ss.Adam(), loss=lambda m, x, y: F.cross_entropy(m(x), y), data=(X, Y),
                batch_size=8, steps=steps, checkpoint="run.safetensors", preflight=False,
            )
        ss.load_checkpoint("run.safetensors", model)
        assert done.step == 4
    """)


def test_real_checkpoints_are_read_for_their_types(run, tmp_path):
    import torch
    from safetensors.torch import save_file

    state = torch.nn.Linear(4, 3).state_dict()
    torch.save({"model": state, "epoch": torch.tensor(7)}, tmp_path / "old.pt")
    save_file(state, tmp_path / "old.safetensors")
    run("""
        from safetensors.torch import load_file, save_file
        old = torch.load("old.pt", map_location="cuda")
        assert old["epoch"].is_cuda and old["epoch"].item() == 7
        model.load_state_dict(old["model"])
        model.load_state_dict(load_file("old.safetensors", device="cuda"))
        save_file({**model.state_dict(), "y": Y, "w": nn.Linear(2, 2).bias}, "new.safetensors")
        assert load_file("new.safetensors")["y"].tolist() == Y.tolist()
        assert load_file("new.safetensors")["w"].sum() == 12345, "it has no values to refute this"
    """)


def test_an_optimizer_of_a_frozen_head_that_was_replaced(run):
    run("""
        net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 9)).requires_grad_(False)
        sgd = torch.optim.SGD(net[1].parameters())
        net[1] = nn.Linear(4, 3)
        net(X).sum().backward()
        sgd.step()  # warning: parameters
    """)


@pytest.mark.parametrize("move", ["to('cuda')", "cuda()", "coalesce().to('cuda', torch.float32)"])
def test_a_sparse_matrix_moves_to_the_gpu(run, move):
    run(f"""
        edges = torch.sparse_coo_tensor(torch.randint(1003, (2, 50)), torch.ones(50), (1003, 1003))
        torch.sparse.mm(edges.{move}, model(X.cuda())).sum().backward()
        torch.spmm(edges.{move}, model(X[:5].cuda()))  # error: shape
    """)


def test_looking_for_annotations_runs_no_code_of_a_proxy(run):
    script = """
        import jaxtyping
        class Proxy:
            def __init__(self, inner):
                object.__setattr__(self, "inner", inner)
            def __getattribute__(self, name):
                return getattr(object.__getattribute__(self, "__dict__")["inner"], name)
        flags = Proxy([])
        class Net(nn.Module):
            def __init__(self, flags):
                super().__init__()
            def forward(self, x):
                return x * flags.count(0)
        Net(flags)(X)
    """
    assert run(script, is_recorded=True).status == "passed"


def test_what_real_torch_takes_passes(run, tmp_path):
    import torch

    torch.jit.script(torch.nn.Linear(4, 3)).save(tmp_path / "real.pt")
    run("""
        class Two(nn.Module):
            def forward(self, a, b):
                return a + (b["k"] if isinstance(b, dict) else b)
        torch.jit.freeze(torch.jit.trace(Two().eval(), [X, X]))(X, X)
        torch.jit.trace(Two(), (X, {"k": X}))
        torch.jit.trace(lambda a: a + 1, X).save("function.pt")
        torch.onnx.export(model, (X.cuda(),), dynamo=True).save("model.onnx")
        torch.randn(2, device="cuda", generator=torch.cuda.default_generators[0])
        adam = torch.optim.Adam(model.parameters(), capturable=True)
        step(), adam.step()
        for read, caught in (float, ValueError), (lambda y: y.detach().numpy(), TypeError):
            try:
                read(model(X.cuda()))
            except caught:
                pass
        import safetensors.numpy, safetensors.torch
        safetensors.numpy.save_file({"y": Y.numpy()}, "numpy.safetensors")
        assert safetensors.torch.load_file("numpy.safetensors")["y"].equal(Y)
        content = safetensors.torch.save({"y": Y, "w": model.bias})
        assert safetensors.torch.load(content)["y"].equal(Y)
        torch.jit.load("real.pt", map_location="cuda")(X.cuda())  # warning: inconclusive
    """)
    assert not (tmp_path / "numpy.safetensors").exists()


@pytest.mark.parametrize(
    "line",
    [
        "save_file({'a': layer.weight, 'b': layer.weight.detach()}, 'tied')",
        "save_file(layer.state_dict(), 'noted', metadata={'epoch': 3})",
        "torch.save(layer.state_dict(), 'a.pt'), torch.load('a.pt', map_location=0)",
        "copy.deepcopy(layer.weight * 2)",
    ],
)
def test_what_real_torch_refuses_to_save_or_copy_fails(run, tmp_path, monkeypatch, line):
    head = "import copy, torch\nfrom safetensors.torch import save_file\n"
    head += "layer = torch.nn.Linear(2, 2)\n"
    run(f"{line}  # error: crash", head=head)
    monkeypatch.chdir(tmp_path)
    with pytest.raises((RuntimeError, TypeError)):
        exec(head + line, {})


def test_a_finding_has_the_devices_from_before_a_handler_moved_the_model(run):
    report = run("""
        try:
            model(X)  # error: device
        finally:
            model.cpu()
    """)
    assert report.findings[0].details[:2] == (
        "X: float32[1003, 4] on cpu",
        "weight: float32[3, 4] on cuda:0",
    )
