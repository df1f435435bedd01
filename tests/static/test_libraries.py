"""A sample of the sweeps over reported bugs, published models and whole libraries."""

import __future__

import ast
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from benchmarks.library_sweep import sweep
from benchmarks.score_zoo import program_for
from shapesafe.static.reporting.types import types_by_line
from tests.static.harness import analyse, write

ROOT = Path(__file__).parents[2]
CASES = ROOT / "benchmarks" / "cases"
LIBRARIES = ROOT / "build" / "libraries"
ZOO = [json.loads(line) for line in (CASES / "zoo.jsonl").read_text().splitlines()]
needs_libraries = pytest.mark.skipif(not LIBRARIES.is_dir(), reason="`make test` installs them")


@pytest.mark.parametrize("case", sorted(CASES.glob("bugs/*/")), ids=lambda case: case.name)
def test_a_reported_bug_is_found_on_its_line_and_its_twin_is_clean(case):
    lines = json.loads((case / "case.json").read_text())["lines"]
    assert {finding.line for finding in analyse(case / "bug.py").findings} & set(lines)
    assert analyse(case / "fixed.py").findings == []


@needs_libraries
@pytest.mark.parametrize("row", ZOO, ids=lambda row: row["model"].partition("(")[0])
def test_a_published_model_has_its_shape_and_rejects_a_bad_input(tmp_path, row):
    programs = {f"{kind}.py": program_for(row, kind) for kind in ("input", "bad_input")}
    good, bad = (
        analyse(path, search_path=[LIBRARIES]).findings for path in write(tmp_path, programs)
    )
    assert [finding.revealed and list(finding.revealed.shape) for finding in good] == [
        row["output"]
    ]
    assert "error" in [finding.severity for finding in bad]


@needs_libraries
def test_models_by_name(tmp_path):
    program = """
        import timm, torch, torchvision, transformers as hf
        from torchvision import models
        x, ids = torch.rand(2, 3, 224, 224), torch.ones(2, 5, dtype=torch.long)
        a = timm.create_model("resnet10t", pretrained=True, num_classes=7)(x)
        b = timm.create_model("convnext_tiny.fb_in22k")(x)
        c = models.resnet18(weights=models.ResNet18_Weights.DEFAULT)(x)
        d = models.__dict__["alexnet"](pretrained=True)(x)
        e = models.get_model("squeezenet1_1", num_classes=3)(x)
        gpt = hf.GPT2Config(n_layer=1, hidden_size=24, n_head=2, vocab_size=11)
        f = hf.AutoModelForCausalLM.from_config(gpt)(ids).logits
        bert = hf.BertConfig(num_hidden_layers=1, num_labels=4)
        g = hf.BertForSequenceClassification(bert)(input_ids=ids)[0]
        h = hf.BertModel.from_pretrained("some/name")(ids)[0]
        timm.create_model("resnet10t", in_chans=1)(x)
    """
    analysis = analyse(write(tmp_path, {"train.py": program})[0], search_path=[LIBRARIES])
    types = types_by_line(analysis.types)
    shapes = [
        "".join(types.get(line, "").partition("[")[1:]) for line in (5, 6, 7, 8, 9, 11, 13, 14)
    ]
    assert shapes == [
        "[2, 7]",
        "[2, 21841]",
        "[2, 1000]",
        "[2, 1000]",
        "[2, 3]",
        "[2, 5, 11]",
        "[2, 4]",
        "",
    ]
    assert [(finding.line, finding.severity) for finding in analysis.findings] == [(15, "error")]


@needs_libraries
def test_an_activation_is_known_when_nothing_else_has_been_read(tmp_path):
    program = """
        import torch
        from transformers.activations import ACT2FN
        reveal_type(ACT2FN["silu"](torch.ones(3)))
    """
    (note,) = analyse(write(tmp_path, {"train.py": program})[0], search_path=[LIBRARIES]).findings
    assert note.message == "type is float32[3]"


@needs_libraries
@pytest.mark.parametrize(
    ("library", "step"),
    [("timm", 20), ("torchvision", 10), ("transformer_lens", 30), ("transformers", 300)],
)
def test_a_library_gets_no_false_alarm(library, step):
    problems, summary = sweep(LIBRARIES, library, step)
    assert problems == []
    assert "; 0 of" not in summary


def function_from(file, name):
    """One function of a library, whose package as a whole cannot be imported here."""
    nodes = ast.walk(ast.parse((LIBRARIES / file).read_text(encoding="utf-8")))
    (node,) = [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == name]
    node.decorator_list = []
    namespace = {"torch": torch, "nn": nn, "F": nn.functional}
    flags = __future__.annotations.compiler_flag
    exec(compile(ast.Module([node], []), file, "exec", flags), namespace)
    return namespace[name]


@needs_libraries
def test_the_fault_found_in_timm_is_real():
    attend = function_from("timm/models/mobilevit.py", "_forward_cross_attn")
    layer = SimpleNamespace(embed_dim=4, qkv_proj=nn.Conv2d(4, 9, 1))
    x = torch.ones(2, 4, 3, 3)
    with pytest.raises(RuntimeError, match="convolution"):
        attend(layer, x, x)
    findings = analyse(LIBRARIES / "timm/models/mobilevit.py").findings
    assert [(finding.line, finding.severity) for finding in findings] == [(377, "error")]
