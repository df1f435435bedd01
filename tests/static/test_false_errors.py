"""A program that runs gets no finding, whatever it changes behind the checker's back."""

import runpy
from pathlib import Path

import pytest

from tests.static.harness import analyse, mismatches, write

HEADER = """\
import contextlib, copy, json, types
import torch
from jaxtyping import Float
from torch import Tensor, nn
"""
SECTIONS = Path(__file__).with_name("correct_programs.txt").read_text()[3:].split("\n== ")
PROGRAMS = dict(section.split("\n", 1) for section in SECTIONS)
MISTAKE = "\ntorch.ones(2) + torch.ones(3)  # error: shape\n"


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_it_runs_and_only_a_later_mistake_is_found(tmp_path, program):
    (path,) = write(tmp_path, {"program.py": HEADER + program})
    runpy.run_path(str(path))
    path.write_text(HEADER + program + MISTAKE)
    assert mismatches(path) == []


@pytest.mark.parametrize(
    "code",
    [
        "torch.optim.SGD(layer.parameters()).param_groups[0]['lr'] = 0.1",
        "layer.load_state_dict(torch.load('weights.pt'))",
        "nn.utils.clip_grad_norm_(layer.parameters(), 1.0)",
        "torch.distributed.all_reduce(x)",
        "y = unknown_library.kernel(x, layer.weight)",
        "unknown_library.time(lambda: layer(torch.ones(4)))",
        "layer.register_forward_hook(look)",
    ],
)
def test_what_changes_no_type_hides_no_mistake(tmp_path, code):
    program = f"{HEADER}import unknown_library\ndef look(module, inputs, output): print(output)\n"
    program += f"layer, x = nn.Linear(4, 2), torch.ones(3, 8)\n{code}\nlayer(x)  # error: shape"
    assert mismatches(write(tmp_path, {"program.py": program})[0]) == []


@pytest.mark.parametrize(
    "settings",
    [
        "import torch\nWIDTH = 8\ntorch.set_default_dtype(torch.float64)",
        "WIDTH = 4\nexec(open('overrides.py').read())",
    ],
)
def test_an_import_may_change_defaults_and_its_own_globals(tmp_path, settings):
    cast = ".double()" * ("dtype" in settings)
    program = f"{HEADER}from settings import WIDTH\nnn.Linear(WIDTH, 2)(torch.ones(8){cast})"
    files = {"main.py": program, "settings.py": settings}
    assert analyse(write(tmp_path, files)[0]).findings == []


def test_what_needs_a_mode_that_no_caller_is_seen_to_set_is_a_warning(tmp_path):
    program = f"""{HEADER}
def project(x: Float[Tensor, "batch 4"]):
    x.half() @ torch.ones(4, 2, device=x.device)  # warning: dtype, under torch.autocast
    x.double() @ torch.ones(4, 2, device=x.device)  # error: dtype
"""
    assert mismatches(write(tmp_path, {"program.py": program})[0]) == []
