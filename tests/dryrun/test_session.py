"""A session with no model and no loss: plain training code, as a script has it."""

import gc
import importlib
import sys
import weakref

import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shapesafe import Float
from shapesafe.dryrun.checks import all_checks
from shapesafe.dryrun.diagnosis import diagnose
from shapesafe.dryrun.environment import Patch
from shapesafe.dryrun.environment.imports import once_imported
from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.fake.devices import stand_in
from shapesafe.dryrun.session import Session

CUDA = stand_in(torch.device("cuda"))


def problems_of(script):
    """What the checks reported, and then what stopped the script."""
    with Session(CUDA) as session, session.listening(*all_checks(session)):
        try:
            script()
        except Exception as error:
            return [*session.reported, diagnose(error, session).problem]
    return list(session.reported)


def train(model, parameters=None):
    optimizer = torch.optim.SGD(parameters or model.parameters(), lr=0.1)
    model(torch.randn(5, 4)).sum().backward()
    optimizer.step()


def test_a_listener_hears_a_step_in_order():
    heard = []
    events = [name for name in vars(Listener) if name not in ("active", "function", "operator")]
    methods = {e: lambda self, *args, e=e: heard.append(e) for e in events if e[0] != "_"}
    with Session() as session, session.listening(type("Recorder", (Listener,), methods)()):
        model = nn.Linear(4, 1)
        train(model)
        model.bias.item()
    assert heard == [
        *("module_call", "module_return", "before_backward", "after_backward"),
        *("before_step", "after_step", "value_read"),
    ]


def test_a_driver_swaps_a_group_of_patches():
    truth = torch.cuda.device_count
    with Session(CUDA, patches={"cuda": [Patch.to(torch.cuda, "device_count", lambda: 7)]}):
        assert torch.cuda.device_count() == 7
    assert torch.cuda.device_count is truth


def test_a_row_that_fails_undoes_those_before_it():
    truth = torch.cuda.device_count
    rows = [Patch.to(torch.cuda, "device_count", None), Patch.to(torch.cuda, "missing", None)]
    with pytest.raises(AttributeError), Session(patches={"more": rows}):
        pass
    assert torch.cuda.device_count is truth


def test_a_session_keeps_no_model_alive():
    with Session() as session, session.listening(*all_checks(session)):
        model = nn.Sequential(nn.Linear(4, 1))
        train(model)
        model = weakref.ref(model)
        gc.collect()
        assert model() is None


class Listed(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.more = [nn.Linear(4, 4)]  # here

    def forward(self, x):
        return self.more[0](super().forward(x))


class Late(nn.Linear):
    def forward(self, x):
        return nn.Linear(4, 4)(super().forward(x))  # here


def unregistered():
    train(Listed())


def late():
    train(Late(4, 4))


def in_place():
    y = nn.Linear(4, 4)(torch.randn(5, 4)).sigmoid()
    y += 1  # here
    y.sum().backward()


def cut_off():
    y = nn.Linear(4, 4)(torch.randn(5, 4))
    y = y.detach()  # here
    y.sum().backward()


def broadcast():
    F.mse_loss(nn.Linear(4, 1)(torch.randn(5, 4)), torch.randn(5))  # here


def annotated():
    def double(x: Float[Tensor, "batch 3"]):
        return 2 * x

    double(torch.randn(5, 4))  # here


def freed_graph():
    y = nn.Linear(4, 4)(torch.randn(5, 4))
    y = y.exp()  # here
    for _ in range(2):
        y.sum().backward()


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize(
    ("script", "code"),
    [
        (unregistered, "parameters"),
        (late, "parameters"),
        (in_place, "grad"),
        (cut_off, "grad"),
        (freed_graph, "grad"),
        (broadcast, "broadcast"),
        (annotated, "shape"),
    ],
)
def test_each_check_serves_plain_code(script, code):
    (problem,) = problems_of(script)
    assert problem.code == code
    assert problem.site.source_line.rstrip().endswith("# here")


def test_an_unregistered_layer_that_the_optimizer_holds_is_trained():
    def script():
        model = Listed()
        train(model, [*model.parameters(), *model.more[0].parameters()])

    assert problems_of(script) == []


def test_modules_are_named_from_the_outermost_that_was_called():
    (problem,) = problems_of(lambda: train(nn.Sequential(nn.Linear(4, 3), nn.Linear(4, 1))))
    assert problem.module == "1"


def test_a_module_is_patched_when_it_is_imported(tmp_path, monkeypatch):
    (tmp_path / "late_library.py").write_text("answer = 1")
    monkeypatch.syspath_prepend(tmp_path)
    row = once_imported("late_library", lambda module: [Patch.to(module, "answer", 2)])
    for _ in range(2):
        with Session(patches={"late": [row]}):
            library = importlib.import_module("late_library")
            assert library.answer == 2
        assert library.answer == 1
    del sys.modules["late_library"]
