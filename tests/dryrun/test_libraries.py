"""Objects and code of installed packages, which preflight trusts less than the user's."""

import importlib.util
import sys

import pytest
import torch
from torch import nn

import shapesafe as ss
from tests.dryrun.correct import ROWS, Net

SOURCE = """
import torch

class Store:
    pass

class Graph:
    def __init__(self, x):
        self.store = Store()
        self.store.x = x

class Scheduler:
    def __init__(self):
        self.rates = torch.ones(8)

    def scale(self, x):
        self.rates = self.last = self.rates.to(x.device)
        return x * self.rates

def ones():
    return torch.ones(8, device="cuda" if torch.cuda.is_available() else "cpu")
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    path = tmp_path / "site-packages" / "a_library.py"
    path.parent.mkdir()
    path.write_text(SOURCE)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, path.stem, module)
    spec.loader.exec_module(module)
    return module


def test_a_batch_object_is_moved_is_new_in_each_step_and_is_left_as_it_was(library):
    def forward(self, graph):
        graph.store.x = self.fc(graph.store.x)
        return graph.store.x

    graph = library.Graph(ROWS)
    assert ss.preflight(Net(forward, fc=nn.Linear(8, 3)), graph, device="cuda").problems() == ""
    assert graph.store.x is ROWS


@pytest.mark.parametrize("is_held", [False, True])
def test_no_fake_tensor_stays_in_an_object(library, is_held):
    model, scheduler = nn.Linear(8, 8), library.Scheduler()
    rates = scheduler.rates
    if is_held:
        model = Net(lambda self, x: self.scheduler.scale(self.fc(x)), fc=model, scheduler=scheduler)
    loss = None if is_held else lambda model, x: scheduler.scale(model(x)).sum()
    assert ss.preflight(model, ROWS, loss=loss, device="cuda").problems() == ""
    assert list(vars(scheduler)) == ["rates"]
    assert scheduler.rates is rates


@pytest.mark.skipif(torch.cuda.is_available(), reason="is about having no GPU")
def test_a_library_that_finds_no_gpu_causes_no_error(library):
    model = Net(lambda self, x: self.fc(x) + library.ones(), fc=nn.Linear(8, 8))
    assert ss.preflight(model, ROWS, device="cuda").status == "passed"
