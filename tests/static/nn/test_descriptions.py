"""The layers in `stubs/torch/nn`, run as plain Python, against the layers that they describe."""

import builtins
import inspect
from functools import cache, partial
from types import ModuleType

import pytest
import torch
from torch import nn

from shapesafe.static.rules.nn import layer_helpers
from shapesafe.static.stubs.finder import StubFinder
from tests.static.nn.installed import NORMS_TAKE_BIAS, is_too_new
from tests.static.nn.layer_samples import LAYER_SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore")

CONTAINERS = {"Container", "DataParallel", "Module", "ModuleDict", "ModuleList", "Sequential"}
CONTAINERS |= {"ParameterDict", "ParameterList"}
FAST_PATH_FLAGS = {"activation_relu_or_gelu", "use_nested_tensor"}
LAYERS = [
    name
    for name, value in vars(nn).items()
    if isinstance(value, type) and issubclass(value, nn.Module) and name not in CONTAINERS
]


class Helpers:
    """`torch._shapesafe`: those that a constructor's result depends on; the rest do nothing."""

    per_axis = staticmethod(partial(layer_helpers.per_axis, None))
    as_shape = staticmethod(partial(layer_helpers.as_shape, None))
    recomputed = staticmethod(torch.clone)

    def __getattr__(self, name):
        return lambda *args, **kwargs: None


def import_in_stub(name, *args):
    if name == "torch._shapesafe":
        return Helpers()
    if name.startswith(("torch.nn.modules.", "torch.nn.utils")):
        return described(name)
    return __import__(name, *args)


@cache
def described(name):
    path, module = StubFinder().find(name), ModuleType(name)
    module.__builtins__ = {**vars(builtins), "__import__": import_in_stub}
    exec(compile(path.read_text(), path, "exec"), vars(module))
    return module


def parameters_of(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def build(text, package):
    """The layer that a sample calls."""
    ends = (i + 1 for i, char in enumerate(text) if char == ")")
    end = next(i for i in ends if text.count("(", 0, i) == text.count(")", 0, i))
    return eval(text[:end], {"nn": package, "torch": torch, "f": torch.zeros})


def tensors_of(named):
    return [
        (name, None if nn.parameter.is_lazy(t) else t.shape, t.dtype, t.requires_grad)
        for name, t in named
    ]


def options_of(layer):
    plain = (int, float, str, tuple, list, type(None))
    names = {name for name in vars(layer) if name[0] != "_"} - FAST_PATH_FLAGS
    return {name: value for name in names if isinstance(value := getattr(layer, name), plain)}


def test_every_layer_has_a_sample():
    sampled = {text.split(".")[1].split("(")[0] for text in LAYER_SAMPLES}
    assert set(LAYERS) - sampled == {"RNNBase", "RNNCellBase"}


@pytest.mark.parametrize("name", LAYERS)
def test_signatures_are_torchs(name):
    ours, theirs = getattr(described("torch.nn"), name), getattr(nn, name)
    if name not in ("RNN", "RNNBase"):  # torch takes `*args` apart by hand there
        newer = [] if NORMS_TAKE_BIAS else [("bias", inspect.Parameter.KEYWORD_ONLY, True)]
        shared = [each for each in parameters_of(ours.__init__) if each not in newer]
        assert shared == parameters_of(theirs.__init__)
        assert parameters_of(ours.forward) == parameters_of(theirs.forward)
    ancestors = {base.__name__ for base in ours.__mro__}
    assert {base.__name__ for base in theirs.__mro__ if base.__name__ in LAYERS} <= ancestors


@pytest.mark.parametrize("text", [text for text in LAYER_SAMPLES if not is_too_new(text)])
def test_parameters_buffers_and_options_are_torchs(text):
    ours, theirs = build(text, described("torch.nn")), build(text, nn)
    assert [n for n, _ in ours.named_modules()] == [n for n, _ in theirs.named_modules()]
    if "Lazy" in text:
        assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))
    else:
        assert tensors_of(ours.named_parameters()) == tensors_of(theirs.named_parameters())
        buffers = [tensors_of(m.named_buffers(remove_duplicate=False)) for m in (ours, theirs)]
        assert buffers[0] == buffers[1]
    assert options_of(ours) == options_of(theirs)


@pytest.mark.parametrize(
    "text",
    [
        "weight_norm(layer)",
        "weight_norm(layer, dim=None)",
        "weight_norm(layer, dim=2)",
        "remove_weight_norm(weight_norm(layer))",
        "spectral_norm(layer)",
        "parametrizations.weight_norm(layer)",
        "parametrizations.spectral_norm(layer)",
        "parametrizations.orthogonal(layer)",
    ],
)
def test_reparametrised_layers_have_torchs_parameters(text):
    stubs = vars(described("torch.nn.utils"))
    stubs = {**stubs, "parametrizations": described("torch.nn.utils.parametrizations")}
    ours, theirs = (
        eval(text, {**names, "layer": nn.Conv1d(2, 3, 4)}) for names in (stubs, vars(nn.utils))
    )
    assert tensors_of(ours.named_parameters()) == tensors_of(theirs.named_parameters())
    assert ours.weight.shape == theirs.weight.shape
    for name, buffer in theirs.named_buffers(recurse=False):
        assert getattr(ours, name).shape == buffer.shape
