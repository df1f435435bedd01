"""Where CUDA is stricter or more lenient than the CPU, and what modules do when they are moved."""

import importlib.resources
import io
import itertools

import pytest
import torch
from torch import distributed, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import shapesafe as ss
from shapesafe.dryrun.session import Session
from shapesafe.torch_compat.native_functions import device_checked_operators
from tests.dryrun.correct import CASES, ROWS, SEQUENCES, Net

pytestmark = pytest.mark.usefixtures("unforked")

CPU_GENERATOR = torch.Generator()


def net(function):
    return Net(function, fc=nn.Linear(8, 8), rnn=nn.GRU(8, 8, 2, batch_first=True))


def using(function):
    """A model whose every layer is used, whatever `function` does."""
    return net(lambda m, x: m.rnn(m.fc(x))[0].sum() + function(m, x).sum())


def penalty(function, x):
    x = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)  # here
    return gradient.square()


def attend(x):
    return F.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None])


def within(context, function):
    def run(m, x):
        with context():
            return function(m, x)

    return run


def state_of(x):
    return x[:, :2].clone().transpose(0, 1)


# fmt: off
ONLY_ON_CUDA = [
    ("generator", lambda m, x: torch.randn(8, generator=CPU_GENERATOR, device=x.device)),  # here
    ("generator", lambda m, x: torch.empty_like(x).normal_(0, 1, generator=CPU_GENERATOR)),  # here
    ("generator", lambda m, x: x[0].abs().multinomial(1, generator=CPU_GENERATOR)),  # here
    ("one device", lambda m, x: torch.logaddexp(x, torch.tensor(0.0))),  # here
    ("one device", lambda m, x: x.clamp(min=torch.tensor(0.0))),  # here
    ("train mode", lambda m, x: (m.rnn.eval()(x)[0], m.rnn.train())[0]),  # here
    ("contiguous", lambda m, x: m.rnn(x, state_of(x))[0]),  # here
    ("second derivative", lambda m, x: penalty(lambda x: m.rnn(x)[0], x)),
]
# fmt: on


@pytest.mark.parametrize(("words", "function"), ONLY_ON_CUDA)
def test_what_only_cuda_refuses(only_finding, words, function):
    using(function)(SEQUENCES).backward()
    assert ss.preflight(using(function), SEQUENCES).problems() == ""
    finding = only_finding(using(function), SEQUENCES, device="cuda")
    assert finding.severity == "error"
    assert words in finding.message


def without_cudnn():
    return torch.backends.cudnn.flags(enabled=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: torch.randn(8, generator=torch.Generator(x.device), device=x.device),
        lambda m, x: torch.randn(8, generator=CPU_GENERATOR).to(x.device),
        lambda m, x: torch.maximum(x, torch.tensor(0.0)) * torch.tensor(2.0),
        lambda m, x: m.rnn(x, state_of(x).contiguous())[0],
        lambda m, x: torch.ones(8).pin_memory().cuda(),
        within(without_cudnn, lambda m, x: penalty(lambda x: m.rnn(x, state_of(x))[0], x)),
        within(lambda: sdpa_kernel(SDPBackend.MATH), lambda m, x: penalty(attend, x)),
        lambda m, x: penalty(attend, x.double()),
    ],
)
def test_their_remedies_pass(function):
    assert ss.preflight(using(function), SEQUENCES, device="cuda").problems() == ""


def test_fused_attention_has_no_second_derivative(report_of):
    model = using(lambda m, x: penalty(attend, m.fc(x)))
    assert report_of(model, SEQUENCES, device="cuda").status == "failed"


def test_only_memory_of_the_cpu_can_be_pinned(only_finding):
    model = using(lambda m, x: x.pin_memory())  # here
    assert only_finding(model, SEQUENCES, device="cuda").code == "device"


def test_a_bare_cuda_is_the_current_gpu(only_finding):
    model = using(lambda m, x: x + torch.ones(8).cuda())  # here
    assert "set_device(1)" in only_finding(model, SEQUENCES, device="cuda:1").details[-1]

    def build():
        torch.cuda.set_device(1)
        return model

    assert ss.preflight(build, SEQUENCES, device="cuda:1").problems() == ""


def test_the_operators_that_check_devices_are_those_in_torchs_list():
    yaml = pytest.importorskip("yaml")
    file = importlib.resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    entries = {e["func"].partition("(")[0]: e for e in yaml.load(file.read_bytes(), loader)}

    def keys(entry):
        return ", ".join(entries.get(entry.get("structured_delegate"), entry).get("dispatch", ()))

    assert device_checked_operators() == {
        name
        for name, entry in entries.items()
        if entry.get("device_check") != "NoCheck" and "CUDA" in keys(entry).split(", ")
    }


def test_overlapping_writes_fail_exactly_where_torchs_do():
    views = ["x", "x.T", "x[1:]", "x[:-1]", "x[0]", "x[:, 0]", "x[:, 1:]", "x[:, :-1]", "x[0, 0]"]
    writes = ["a.add_(b)", "a.copy_(b)", "torch.neg(b, out=a)", "a.fill_(b)"]

    def overlaps(write, a, b):
        names = {"torch": torch, "x": torch.zeros(3, 3)}
        try:
            eval(write, names | {"a": eval(a, names), "b": eval(b, names)})
        except RuntimeError as error:
            return "clone()" in str(error)
        return False

    x = torch.zeros(3, 3)
    pairs = itertools.product(views, views)
    pairs = [(a, b) for a, b in pairs if eval(b, {"x": x}).shape in (eval(a, {"x": x}).shape, ())]
    cases = [(write, a, b) for write in writes for a, b in pairs]
    cases = [case for case in cases if "out=" not in case[0] or case[2] != "x[0, 0]"]
    real = [case for case in cases if overlaps(*case)]
    with Session():
        assert [case for case in cases if overlaps(*case)] == real != []


class MovesItsOwn(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        self.offset = torch.ones(8)

    def _apply(self, fn, recurse=True):
        self.offset = fn(self.offset)
        return super()._apply(fn, recurse)

    def forward(self, x):
        return super().forward(x) + self.offset


class NotesItsDevice(nn.Linear):
    device = torch.device("cpu")

    def to(self, device):
        self.device = device
        return super().to(device)

    def forward(self, x):
        return super().forward(x) + torch.ones(8, device=self.device)


@pytest.mark.parametrize(
    "build", [MovesItsOwn, lambda: nn.Sequential(MovesItsOwn()), lambda: NotesItsDevice(8, 8)]
)
def test_a_module_is_moved_as_it_says(build):
    model = build()
    assert ss.preflight(model, ROWS, device="cuda").problems() == ""
    assert ss.preflight(build, ROWS, device="cuda").problems() == ""
    assert model(ROWS).is_cpu


def test_so_is_one_that_the_loss_brings():
    metric = MovesItsOwn()
    options = {"loss": lambda model, x: metric(model(x)).sum(), "device": "cuda"}
    assert ss.preflight(nn.Linear(8, 8), ROWS, **options).problems() == ""


@pytest.mark.skipif(not distributed.is_available(), reason="needs process groups")
def test_synchronised_batch_norm_under_a_process_group(report_of):
    model = nn.Sequential(nn.Linear(8, 4), nn.SyncBatchNorm(4))
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        assert ss.preflight(model, ROWS, device="cuda").problems() == ""
        assert report_of(model, ROWS[:1], device="cuda").status == "failed"
        model[1] = nn.SyncBatchNorm(5)
        assert report_of(model, ROWS, device="cuda").status == "failed"
    finally:
        distributed.destroy_process_group()


def test_a_checkpoint_from_a_gpu_goes_back_there(monkeypatch):
    file, weights = io.BytesIO(), {"weight": torch.ones(8), "seed": torch.ones(1)}
    with monkeypatch.context() as patch:
        tags = {32: "cuda:0", 4: "cpu"}
        patch.setattr(torch.serialization, "location_tag", lambda storage: tags[storage.nbytes()])
        torch.save(weights, file)

    def build():
        loaded = torch.load(io.BytesIO(file.getvalue()))
        assert loaded["weight"].is_cuda and loaded["seed"].is_cpu
        return nn.Linear(8, 8)

    assert ss.preflight(build, ROWS, device="cuda").problems() == ""


def uses_cuda(self, x):
    torch.cuda.Stream().wait_stream(torch.cuda.current_stream())
    torch.cuda.empty_cache()
    assert torch.cuda.get_device_capability() == (9, 0)
    assert isinstance(x, torch.cuda.FloatTensor)
    with torch.random.fork_rng():
        return self.fc(x + torch.rand(8, generator=torch.Generator("cuda"), device="cuda"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="imitates a GPU")
@pytest.mark.parametrize("name", ["uses_cuda", "data_parallel", *list(CASES)[::8]])
def test_a_machine_that_reports_a_gpu_gives_the_same_verdict_and_never_starts_it(name, monkeypatch):
    def start():
        raise SystemError("CUDA was started")

    build, inputs = CASES.get(name, (lambda: Net(uses_cuda, fc=nn.Linear(8, 8)), [ROWS]))
    if name == "data_parallel":
        build = lambda: nn.DataParallel(nn.Linear(8, 8))  # noqa: E731
    Session.prepare()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", start)
    assert ss.preflight(build, *inputs, optimizer=ss.AdamW(), device="cuda").problems() == ""
    if name == "uses_cuda":
        starting = using(lambda m, x: torch.cuda.init())
        assert ss.preflight(starting, SEQUENCES, device="cuda").status == "inconclusive"
