"""The table, the memory, the optimizers and the arguments."""

import functools
import inspect
import pickle

import pytest
import torch
from torch import distributed, nn
from torch.nn import functional as F
from torch.profiler import ProfilerActivity, profile

import shapesafe as ss
from shapesafe.dryrun import preflight_batch
from tests.dryrun.correct import LABELS, ROWS


def mlp(width=16):
    return nn.Sequential(nn.Linear(8, width), nn.ReLU(), nn.Linear(width, 4))


def loss(model, x, y, smoothing=0.0):
    return F.cross_entropy(model(x), y, label_smoothing=smoothing)


def test_the_table_names_axes_and_counts_parameters():
    lines = str(ss.preflight(mlp(), ROWS)).splitlines()
    assert [line.split() for line in lines[2:4]] == [
        ["(model)", "Sequential", "float32[batch,", "4]", "212"],
        ["0", "Linear", "float32[batch,", "16]", "144"],
    ]
    assert lines[-3].startswith("Peak memory")
    assert lines[-1] == "Preflight of Sequential on cpu at batch=4: passed"


def test_a_long_table_shows_repeated_blocks_once():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.ReLU()) for _ in range(40)))
    names = [line.split()[0] for line in ss.preflight(model, ROWS).overview().splitlines()[2:-2]]
    assert names == ["(model)", "0", "0.0", "0.1", "1..39"]


def test_a_notebook_gets_escaped_html(report_of):
    html = report_of(mlp(), ROWS, loss=lambda model, x: model(x) < x)._repr_html_()
    assert "<table>" in html
    assert "model(x) &lt; x" in html


def test_the_error_survives_pickling():
    with pytest.raises(ss.PreflightError) as info:
        ss.preflight(mlp(), ROWS.T)
    assert pickle.loads(pickle.dumps(info.value)).report == info.value.report


@pytest.mark.parametrize(
    ("options", "vectors"),
    [
        (ss.SGD(), 0),
        (ss.SGD(momentum=0.9), 1),
        (ss.Adam(), 2),
        (ss.AdamW(amsgrad=True), 3),
        (ss.Adagrad(), 1),
        (ss.RMSprop(centered=True), 2),
        (ss.LBFGS(history_size=10), 25),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_optimizer_steps_and_its_state_is_counted(options, vectors, device):
    report = ss.preflight(
        lambda: mlp(2**16), ROWS, LABELS, loss=loss, optimizer=options, device=device
    )
    memory = report.memory
    assert report.status == "passed"
    assert memory.parameters == pytest.approx(4 * 13 * 2**16, rel=0.01)
    assert memory.optimizer == pytest.approx(vectors * memory.parameters, rel=0.01)


def test_the_peak_is_that_of_the_real_allocator():
    model, x, y = mlp(2048), torch.ones(512, 8), torch.zeros(512).long()
    report = ss.preflight(model, x, y, loss=loss)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        loss(model, x, y).backward()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = torch.tensor([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())])
    real = int(changes.cumsum(0).max()) + sum(t.nbytes for t in [x, y, *model.parameters()])
    assert report.peak_memory_bytes == pytest.approx(real, rel=0.02)


def test_a_factory_allocates_nothing():
    report = ss.preflight(lambda: mlp(2**36), ROWS, optimizer=ss.Adam(), device="cuda")
    assert report.peak_memory_bytes > 10 * 2**40


def test_a_state_of_another_model_is_an_error(report_of):
    state = ss.init_optimizer(ss.Adam(), mlp(32))
    (finding,) = report_of(mlp(), ROWS, optimizer=state).findings
    assert (finding.severity, finding.code) == ("error", "parameters")
    assert "0.weight" in finding.message


class Criterion(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.CrossEntropyLoss(weight=torch.ones(4))

    def forward(self, model, x, y):
        return self.inner(model(x), y), {"note": 1}


@pytest.mark.parametrize(
    "function", [functools.partial(loss, smoothing=0.1), Criterion(), Criterion().forward]
)
def test_a_loss_may_be_any_callable(function):
    assert ss.preflight(mlp(), ROWS, LABELS, loss=function, device="cuda").findings == []


def test_wrappers_are_seen_through_and_nothing_is_sent(report_of):
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        model = torch.compile(nn.parallel.DistributedDataParallel(mlp()), backend="eager")
        state = ss.init_optimizer(ss.SGD(), model)
        report = ss.preflight(model, ROWS, LABELS, loss=loss, optimizer=state)
        assert [layer.name for layer in report.layers] == ["", "0", "1", "2"]
        assert "forward" not in vars(model._orig_mod)
    finally:
        distributed.destroy_process_group()


def test_a_rehearsal_is_one_run_in_the_present_modes():
    model = nn.Sequential(mlp(), nn.BatchNorm1d(4))
    one = ROWS[:1], LABELS[:1]
    assert preflight_batch(model, one, loss=loss, training=False).runs == 1
    with pytest.raises(ss.PreflightError, match="more than 1 value"):
        preflight_batch(model, one, loss=loss)
    model[1].eval()
    assert preflight_batch(model, one, loss=loss).status == "passed"


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((mlp(),), {}, "`input` of Sequential.forward has neither"),
        ((mlp(), ROWS), {"device": "gpu"}, "unknown device 'gpu'"),
        ((mlp(), ROWS), {"sizes": {"seq": 3}}, "no axis 'seq'"),
        ((mlp(), ROWS), {"sizes": {"batch": 0}}, "not a size"),
        ((mlp(), ROWS), {"autocast": torch.int8}, "autocast is"),
        ((mlp(), ROWS), {"optimizer": ss.Adam}, "optimizer takes options"),
        ((mlp(), ROWS), {"loss": nn.MSELoss()}, "lambda model, x, y"),
        ((mlp(), ROWS), {"loss": loss}, "cannot take 1 input"),
        ((nn.Linear, ROWS), {}, "cannot be called with no arguments"),
        ((lambda: None, ROWS), {}, "returned None"),
        ((ROWS,), {}, "not a Tensor"),
    ],
)
def test_bad_arguments_say_what_to_do(arguments, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        inspect.unwrap(ss.preflight)(*arguments, **options)
